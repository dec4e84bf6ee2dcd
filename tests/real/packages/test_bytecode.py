import pytest

from tests.playbooks.test_playbooks import bytecode_kept_here

pytestmark = pytest.mark.real

PLAY = """
- hosts: all
  gather_facts: false
  tasks:
    - {ping: {}, delegate_to: declines, when: inventory_hostname == 'keeps'}
    - {ping: {}, vars: {ansible_host: "{{ hostvars.declines.ansible_host }}"}, when: inventory_hostname == 'keeps'}
    - {ping: {}, connection: local, vars: {ansible_python_interpreter: "{{ ansible_playbook_python }}"}}
    - {ping: {}, become: true, become_user: daemon}
    - {command: "true", async: 60, poll: 1, when: inventory_hostname == 'keeps'}
    - {shell: "find /dev/shm -maxdepth 1 -name '.encamp-*' ! -empty -printf '%u %m\\n'|sort -r", register: kept}
    - {set_fact: {"output__{{ inventory_hostname }}": "{{ kept.stdout_lines }}"}}
"""


def test_bytecode_is_kept_for_each_user_and_only_on_a_machine_that_will_be_removed(project, declare):
    project.write(PLAY, "app/Install.yml")
    project.write("encamp_keep_bytecode: '{{ 1 == 2 }}'", "app/group_vars/frugal.yml")
    project.write("encamp_keep_bytecode: '{{ 1 == 1 }}'", "app/group_vars/keen.yml")
    declare("""
        machines:
          keeps: {}
          declines: {groups: [frugal]}
          asks: {groups: [keen]}
          cramped: {podman: {shm_size: 8m}}
        configure: [package: app]
        outputs: {kept: "${configure.app.outputs}"}
    """)
    before = bytecode_kept_here()
    both = ["root 700", "daemon 700"]
    assert project.json("up")["outputs"]["kept"] == {"keeps": both, "declines": [], "asks": both, "cramped": []}
    assert bytecode_kept_here() == before
