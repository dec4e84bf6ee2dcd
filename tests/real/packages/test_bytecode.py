import pytest

from tests.lifecycle.test_playbooks import bytecode_kept_here

pytestmark = pytest.mark.real

PLAY = """
- hosts: all
  gather_facts: false
  tasks:
    - {ping: {}, delegate_to: declines, when: inventory_hostname == 'keeps'}
    - {ping: {}, connection: local, vars: {ansible_python_interpreter: "{{ ansible_playbook_python }}"}}
    - {ping: {}, become: true, become_user: daemon}
    - {command: "true", async: 60, poll: 1, when: inventory_hostname == 'keeps'}
    - {shell: "stat -c '%U %a' /tmp/.encamp-bytecode-*; true", register: kept}
    - {set_fact: {"output__{{ inventory_hostname }}": "{{ kept.stdout_lines }}"}}
"""


def test_bytecode_is_kept_for_each_user_and_only_on_a_machine_that_will_be_removed(project, declare):
    project.write(PLAY, "app/Install.yml")
    declare("""
        machines: {keeps: {}, declines: {vars: {encamp_keep_bytecode: false}}}
        configure: [package: app]
        outputs: {kept: "${configure.app.outputs}"}
    """)
    before = bytecode_kept_here()
    assert project.json("up")["outputs"]["kept"] == {"keeps": ["root 700", "daemon 700"], "declines": []}
    assert bytecode_kept_here() == before
