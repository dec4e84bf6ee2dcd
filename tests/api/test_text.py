"""Text on its way to the user: whole under any locale, and without secrets or terminal codes."""

import json
import shlex

import pytest
import yaml

import encamp
from encamp.text import Redactor, without_terminal_codes

SECRET = "pä\"ss'w\\ørd-ř"
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        ascii,
        shlex.quote,
        json.dumps,
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps(json.dumps(text, ensure_ascii=False)),
        lambda text: yaml.safe_dump(text, default_style="'", allow_unicode=True),
        lambda text: text.replace("ss", "\x1b[31mss\x1b[0m"),
    ],
)
def test_a_secret_is_hidden_however_it_is_printed(spell):
    assert Redactor([SECRET]).message(spell(SECRET)).strip("\"'\\\n") == "***"


def test_terminal_codes_go_and_the_words_stay():
    said = "\x1b[1;31mred\x1b[0m \x1b]0;title\x07\x1b]52;c;aGk=\x1b\\\x1bc\x9b2J\x07Zoë\ttab\r\n1%\r2%\x08"
    assert without_terminal_codes(said) == "red Zoë\ttab\n1% 2%"


def test_a_failed_task_shows_neither_its_terminal_codes_nor_a_secret(lab, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    task = {"name": "\x1b[2Jlook", "fail": {"msg": "\x1b]0;title\x07it is {{ token | to_json(ensure_ascii=False) }}"}}
    lab.write(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}]), "site.yml")
    step = {"playbook": "site.yml", "vars": {"token": "${secret.TOKEN}"}}
    with pytest.raises(encamp.OperationError) as raised:
        lab.up(json.dumps({"on_failure": "abort", "machines": {"box": {}}, "configure": [step]}))
    for said in (str(raised.value), lab.said()):
        assert 'it is "***"' in said
        assert "\x1b" not in said


def test_accents_arrive_whole_under_an_ascii_locale(lab):
    (lab.folder / "café.yaml").write_bytes(
        'machines: {db: {address: 192.0.2.10, ready: none, vars: {owner: "Zoë ${vars.name}"}}}'.encode()
    )
    printed = lab.run("up", "-f", "café.yaml", "--var", "name=Dvořák", env=ASCII_LOCALE, encoding="utf-8").stdout
    inventory = next(lab.home.glob("environments/*/inventory.yaml")).read_text("utf-8")
    assert "owner: Zoë Dvořák" in printed
    assert "owner: Zoë Dvořák" in inventory
