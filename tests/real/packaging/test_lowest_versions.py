"""Encamp works with the oldest release of each dependency that pyproject.toml allows."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT

pytestmark = [pytest.mark.real, pytest.mark.oldest_versions, pytest.mark.timeout(1800)]

# Between them they use every dependency that needs no service to answer it.
TELLING_TESTS = [
    "tests/api/test_api.py",
    "tests/cli/test_everyday.py",
    "tests/driver",
    "tests/providers",
    "tests/server/test_rest.py",
    "tests/spec/test_schema_and_docs.py",
    "tests/store",
]
IMPORT_EVERYTHING = """
import importlib, pkgutil, encamp
for module in pkgutil.walk_packages(encamp.__path__, "encamp."):
    # Importing the first two runs them, and the rest are loaded only by their own frameworks.
    if not module.name.endswith(("__main__", "migrations.env", "molecule.driver", "tmt.guest", "tmt.plugin")):
        importlib.import_module(module.name)
"""


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    return [
        f"{requirement.name}=={bound.version}"
        for requirement in map(Requirement, [*project["dependencies"], *extras])
        for bound in requirement.specifier
        if bound.operator == ">="
    ]


def test_the_lowest_allowed_versions_work(tmp_path):
    venv, constraints = tmp_path / "venv", tmp_path / "lowest.txt"
    constraints.write_text("\n".join(lowest_versions()))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", constraints, "--editable", f"{ROOT}[all,test]"], check=True)

    environ = {**os.environ, "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    environ.pop("PYTHONDONTWRITEBYTECODE", None)
    python = venv / "bin/python"
    subprocess.run([python, "-c", IMPORT_EVERYTHING], env=environ, check=True)
    pytest_options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "t"]
    subprocess.run([python, "-m", "pytest", *pytest_options, *TELLING_TESTS], cwd=ROOT, env=environ, check=True)
