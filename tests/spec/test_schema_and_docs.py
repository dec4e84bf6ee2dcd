import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from encamp.declarations import SECTIONS, Disk, Interface, Port, Rule, Ssh
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Header
from encamp.spec.schema import json_schema
from encamp.spec.steps import Step
from tests.spec.samples import FULL
from tests.spec.test_bad_input import SLIPS
from tests.support import ROOT

PAGE = (ROOT / "docs/file.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
TYPOS = [(right, wrong) for right, wrong, fix in SLIPS if "did you mean" in fix and right.endswith((":", ":\n"))]


def as_editors_read(text):
    return yaml.safe_load(text.replace(": yes", ': "yes"'))


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    return Draft202012Validator(json_schema(Catalog(tmp_path_factory.mktemp("state"))))


def test_encamp_schema_prints_a_valid_schema(project, validator):
    printed = json.loads(project.run("schema").stdout)
    Draft202012Validator.check_schema(printed)
    assert printed == validator.schema


def test_the_schema_accepts_sound_files(validator):
    files = [path.read_text() for path in ROOT.glob("examples/*/encamp.yaml")]
    for text in (FULL, "networks:\nconfigure:\ndefaults:\nmachines: {a: {groups: , ssh: }, b: }", *EXAMPLES, *files):
        validator.validate(as_editors_read(text))


@pytest.mark.parametrize(("right", "wrong"), [*TYPOS, ("type: podman", "type: podmn"), ("count: 2", "count: two")])
def test_the_schema_rejects_typos(validator, right, wrong):
    assert not validator.is_valid(as_editors_read(FULL.replace(right, wrong, 1)))


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_every_example_in_the_reference_compiles(folder, monkeypatch, number):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    folder.write("check.yml", "- hosts: all\n")
    blueprint = folder.blueprint(EXAMPLES[number])
    assert blueprint.options
    assert not blueprint.warnings


def test_the_reference_names_every_key():
    models = [Header, Step, Ssh, Interface, Disk, Port, Rule, *(model for _, model in SECTIONS.values())]
    keys = {field.alias or name for model in models for name, field in model.model_fields.items()}
    manual = "\n".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [key for key in keys if not re.search(rf"[`{{ .]{key}[`:]", manual)] == []
