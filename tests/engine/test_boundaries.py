"""The engine knows no kind by name, and nobody has to read its messages to decide something."""

import ast
from pathlib import Path

import pytest

from encamp import engine
from encamp.declarations import SECTIONS
from encamp.errors import EncampError, NoCapacityError, PermanentError
from encamp.service.wire import Error


def test_the_engine_names_no_kind_and_no_section_of_the_file():
    names = {*SECTIONS, *(kind for kind, *_ in SECTIONS.values()), "attachment", "cluster", "package", "playbook"}
    assert {"machine", "volumes"} <= names
    found = [
        f"{path.name}:{node.lineno}"
        for path in Path(engine.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.partition(".")[0] in names
    ]
    assert found == []


@pytest.mark.parametrize("cause", [PermanentError("403"), NoCapacityError("full")])
def test_a_failed_up_carries_its_advice_apart_from_its_causes_over_the_wire_too(lab, cause):
    lab.cloud.fail("create", "machine", cause)
    with pytest.raises(EncampError) as raised:
        lab.up("machines: {db: {}}")
    for error in (raised.value, Error.of(raised.value).exception()):
        assert error.advice == "Nothing is left. Mend the cause, then run `encamp up -e lab`."
        assert str(error) == f"machines.db: {cause}\n{error.advice}"
