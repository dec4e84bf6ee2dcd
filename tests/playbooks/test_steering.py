"""`encamp configure` and `up -v`, under real Ansible."""

import pytest

import encamp

PLAYBOOK = """
- hosts: all
  gather_facts: false
  tasks:
    - {name: Greet, debug: {msg: "hello {{ word }}"}}
    - {name: Never, debug: {}, when: false}
    - {name: Count, raw: echo x >> count, tags: [counting]}
"""
FILE = "machines: {box: {}}\nconfigure: [{playbook: site.yml, vars: {word: '${secret.WORD}'}}]"


def test_a_step_ends_with_its_recap_and_configure_steers_it(lab, monkeypatch):
    for environ in (lab.environ.update, lambda variables: monkeypatch.setenv(*variables.popitem())):
        environ({"WORD": "hunter-two"})
    lab.write(PLAYBOOK, "site.yml")
    with lab.up(FILE) as env:
        assert "configure.site recap box: ok=2 changed=1 skipped=1" in lab.said()
        assert not [event for event in lab.events if event.status == "output"]

        shown = lab.run("configure", "site", "--skip-tags", "counting").stdout
        assert '"msg": "hello ***"' in shown
        assert "skipping: [box]" in shown
        assert env.machines["box"].run("cat count").stdout == "x\n"

        with pytest.raises(encamp.OperationError, match=r"not idempotent.*\n  'Count' on box\nLeft as it is"):
            env.configure(idempotent=True)
        assert env.machines["box"].run("cat count").stdout == "x\n" * 3
        with pytest.raises(encamp.NotFoundError, match="did you mean 'site'"):
            env.configure("sight")
