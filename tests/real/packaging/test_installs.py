"""Encamp works as users install it: with only its declared dependencies, and away from its source."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, Project

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]


def install_and_use(requirement, base):
    venv = base / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # Compiling all of Ansible would take most of the time.
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", requirement], check=True)
    project = Project(base)
    environ = {name: value for name, value in project.environ.items() if name != "PYTHONPATH"}
    environ["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.defpath}"
    try:
        script = "encamp init && encamp up && encamp down"
        used = subprocess.run(script, shell=True, cwd=project.folder, env=environ, capture_output=True, text=True)
        assert used.returncode == 0, used.stderr
        assert f"ansible_python_interpreter: {venv}" in used.stdout
        assert list((project.home / "local").iterdir()) == []
    finally:
        project.clean_up()


def test_a_wheel_holds_all_that_it_needs(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    source = ROOT / "src"
    migrations = {str(path.relative_to(source)) for path in source.glob("encamp/store/migrations/**/*.py")}
    assert any("versions" in name for name in migrations)
    for_ansible = ("ansible.cfg", "ansible_collections/encamp/step/plugins/callback/events.py")
    assert {"encamp/py.typed", *migrations, *(f"encamp/playbooks/for_ansible/{name}" for name in for_ansible)} <= held
    install_and_use(wheel, tmp_path)


def test_the_last_commit_installs_from_git(tmp_path):
    install_and_use(f"git+{ROOT.as_uri()}", tmp_path)
