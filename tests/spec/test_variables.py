import itertools

import pytest
import yaml

from encamp.errors import InputError
from encamp.spec import references
from encamp.spec.manifest import Source
from encamp.spec.variables import Variables


def test_var_beats_what_was_remembered_which_beats_the_file(folder):
    path = folder.write("encamp.yaml", 'vars: {a: 1, b: 1, c: 1}\noutputs: {x: "${vars.a}${vars.b}${vars.c}"}')
    assert Source(path).manifest({"a": "3"}, {"a": "2", "b": "2"}).document["outputs"] == {"x": "321"}


def test_a_var_that_the_file_does_not_know_is_refused(folder):
    assert "did you mean 'release'?" in folder.problem("vars: {release: 1}\nmachines: {a: }", relase="2").message


def test_a_whole_reference_keeps_its_type_and_text_from_var_can_be_a_count(folder):
    graph = folder.graph('vars: {g: [x, y]}\nmachines: {a: {count: "${vars.n}", groups: "${vars.g}"}}', n="2")
    assert graph["machines.a-2"].profile["groups"] == ["a", "x", "y"]


def test_a_doubled_dollar_is_a_literal(folder):
    spec = folder.spec('machines: {a: {environment: {X: "$${HOME} $HOME $$ {x} $${vars.x"}}}')
    assert spec["environment"]["X"] == "${HOME} $HOME $$ {x} ${vars.x"


@pytest.mark.parametrize("space", ["env", "secret", "vars"])
def test_a_value_from_outside_is_never_read_as_a_reference(folder, monkeypatch, space):
    value = "${machines.b.address} ${env.HOME} ${index} $${x} ${"
    monkeypatch.setenv("V", value)
    text = f'vars: {{V: , via: "${{{space}.V}}"}}\nmachines: {{a: {{count: 1, environment: {{X: "<${{vars.via}}>"}}}}}}'
    assert folder.spec(text, "machines.a-1", V=value)["environment"]["X"] == f"<{value}>"


def test_a_key_stays_literal_when_its_mapping_becomes_text(folder):
    text = 'vars: {m: {"${vars.x}": 1}}\nmachines: {a: {environment: {X: "<${vars.m}"}}}'
    assert folder.spec(text)["environment"]["X"] == '<{"${vars.x}": 1}'


def test_values_side_by_side_never_join_into_a_reference():
    pieces = ["", "$", "$$", "{", "${", "${$", "$${", "{x}", "${$}", "}"]
    for a, b in itertools.product(pieces, repeat=2):
        filled = Variables({}, {"a": a, "b": b}, {}, []).fill("${vars.a}${vars.b}{x}")
        assert not list(references.found_in(filled)), (a, b)
        assert references.literal(filled) == f"{a}{b}{{x}}"


def test_structured_values_from_python_are_data_too(folder):
    node = folder.graph('machines: {a: {vars: "${vars.v}"}}', v={"x": ["${env.HOME}"], "p": folder.path})["machines.a"]
    assert references.literal(node.profile["vars"]) == {"x": ["${env.HOME}"], "p": str(folder.path)}


@pytest.mark.parametrize("user", ["-o ${x}", "a b"])
def test_a_value_that_looks_like_a_reference_is_still_checked(folder, user):
    assert "must be one word" in folder.problem('machines: {a: {user: "${vars.u}"}}', u=user).message


def test_a_variable_that_is_not_utf_8_is_refused(folder):
    assert "not UTF-8" in folder.problem('machines: {a: {vars: {x: "${vars.v}"}}}', v="\udcff").message


def test_a_reference_is_a_dependency(folder):
    graph = folder.graph('machines: {a: {environment: {X: "${machines.b.c.address}"}}, b.c: {}}')
    assert list(graph) == ["machines.b.c", "machines.a"]


SECRETS = ["Hunter2 'Zq9\"\\x", "Hunter2,Zq9", "Hunter2/../Zq9", "Hunter2:99999:80/Zq9", "${Hunter2}\nZq9"]
PLACES = [
    *(f"machines: {{a: {{{setting}}}}}" for setting in ("timeout: S", "ports: [S]", "ssh: {key: S}", "groups: S")),
    "machines: {a: {provider: S}}",
    "networks: {n: {provider: podman, cidr: S}}",
    "machines: {a: }\nconfigure:\n- playbook: site.yml\n  hosts:\n  - S",
    "machines: {a: }\nconfigure: [{playbook: S}]",
]


@pytest.mark.parametrize("place", PLACES)
def test_no_part_of_a_secret_appears_in_an_error(folder, monkeypatch, place):
    for secret, reference in itertools.product(SECRETS, ['"${secret.S}"', '"${vars.via}"']):
        monkeypatch.setenv("S", secret)
        problems = folder.problems('vars: {via: "${secret.S}"}\n' + place.replace("S", reference))
        said = " ".join(problem.message for problem in problems).lower()
        assert not [part for part in ("hunter2", "zq9", "99999") if part in said], said


def test_a_name_may_not_hold_a_secret(folder, monkeypatch):
    monkeypatch.setenv("S", "hunter2")
    with pytest.raises(InputError, match=r"encamp\.yaml:1: name: .* cannot hold a secret"):
        Source(folder.write("encamp.yaml", "name: ${secret.S}")).name({})


def test_nested_variables_leave_the_file_as_data_that_yaml_can_write(folder):
    graph = folder.graph("""
        machines: {a: {vars: {x: [1, {y: True}]}}}
        configure: [{playbook: site.yml, vars: {x: {y: [1, 2]}}}]
    """)
    assert yaml.safe_dump(graph["machines.a"].profile["vars"]) == "x:\n- 1\n- y: true\n"
    assert yaml.safe_dump(graph["configure.site"].spec["vars"]) == "x:\n  y:\n  - 1\n  - 2\n"
