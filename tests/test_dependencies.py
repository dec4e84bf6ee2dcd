"""What the source imports is declared, so that it does not arrive by the luck of another package's needs."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

# Each is part of a declared package's own interface, and that package chooses its version.
COMES_WITH = {"pydantic_core": "pydantic"}


def imported_packages():
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared_with_a_lowest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    requirements = map(Requirement, [*project["dependencies"], *extras])
    declared = {canonicalize_name(requirement.name) for requirement in requirements if requirement.specifier}
    distributions = packages_distributions()

    undeclared = set()
    for package in set(imported_packages()) - sys.stdlib_module_names - {"encamp"}:
        package = COMES_WITH.get(package, package)
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package]))):
            undeclared.add(package)
    assert undeclared == set()
