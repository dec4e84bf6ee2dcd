"""Ansible projects as people lay them out. Each runs on the machines `db`, `web-1` and `web-2`."""

from dataclasses import dataclass, field

VAULT_PASSWORD = "not-a-real-password"


@dataclass
class Layout:
    """A file's text that starts with `vault:` is encrypted, with `link:` a link, and with `#!` a program."""

    files: dict
    shows: list  # some of the values that web-1 must print, so that two empty runs are not taken for equal
    step: dict = field(default_factory=lambda: {"playbook": "site.yml"})
    folder: str = "project"  # the one with encamp.yaml, among `files`
    environment: dict = field(default_factory=dict)
    flags: tuple = ()  # what the step's settings are to ansible-playbook
    fits_a_server: bool = True  # it is all inside that folder


def say(value):
    return f'- debug: {{msg: "{value}"}}\n'


def play(*tasks, hosts="all", **keys):
    settings = "".join(f"  {key}: {value}\n" for key, value in keys.items())
    lines = "".join(f"  {line}\n" for task in tasks for line in task.splitlines())
    return f"- hosts: {hosts}\n  gather_facts: false\n{settings}  tasks:\n{lines or '    []'}\n"


WHERE = "- {raw: 'echo $ENCAMP_MACHINE', register: here}\n" + say("on {{ here.stdout | trim }}")
SHOUT = "class FilterModule:\n    def filters(self):\n        return {'shout': str.upper}\n"
MODULE = (
    "from ansible.module_utils.basic import AnsibleModule\nfrom ansible.module_utils.words import WORD\n"
    "AnsibleModule({}).exit_json(word=WORD)\n"
)

LAYOUTS = {
    "variables beside the playbook": Layout(
        {
            "project/site.yml": play(WHERE, say("{{ port }} {{ groups.db }} {{ group_names }} {{ given }}")),
            "project/group_vars/all.yml": "port: 1",
            "project/group_vars/db.yml": "port: 2",
            "project/group_vars/web/ports.yml": "port: 3",
            "project/host_vars/web-2.yml": "port: 4",
        },
        ["on web-1", "3 ['db'] ['web'] [1, 2]"],
        {"playbook": "site.yml", "vars": {"given": [1, 2]}},
        flags=("-e", '{"given": [1, 2]}'),
    ),
    "roles at the top and playbooks below": Layout(
        {
            "project/ansible.cfg": "[defaults]\nroles_path = ./roles ; ours\nhash_behaviour: merge\n",
            "project/playbooks/site.yml": "- import_playbook: parts/web.yml\n",
            "project/playbooks/parts/web.yml": play(hosts="web", roles="[server]"),
            "project/playbooks/parts/group_vars/all.yml": "limits: {files: 1}",
            "project/playbooks/parts/group_vars/web.yml": "limits: {procs: 2}",
            "project/roles/server/meta/main.yml": "dependencies: [base]",
            "project/roles/server/tasks/main.yml": say("{{ lookup('template', 'motd.j2') | trim }}")
            + "- {debug: {}, changed_when: true, notify: restart}\n",
            "project/roles/server/templates/motd.j2": "{{ limits | sort }} on {{ inventory_hostname }}",
            "project/roles/server/handlers/main.yml": "- {name: restart, debug: {msg: restarted}}",
            "project/roles/base/tasks/main.yml": say("base"),
        },
        ["base", "['files', 'procs'] on web-1", "restarted"],
        {"playbook": "playbooks/site.yml"},
    ),
    "a role from its own repository, by its folder's name": Layout(
        {
            "my-role/ansible.cfg": "[defaults]\nroles_path = ..\n",
            "my-role/tests/test.yml": play(roles="[my-role]"),
            "my-role/tasks/main.yml": '- include_tasks: "{{ group_names[0] }}.yml"',
            "my-role/tasks/web.yml": say("web {{ colour }}"),
            "my-role/tasks/db.yml": say("db"),
            "my-role/defaults/main.yml": "colour: red",
        },
        ["web red"],
        {"playbook": "tests/test.yml"},
        folder="my-role",
    ),
    "a role from its own repository, by a link": Layout(
        {
            "project/tests/test.yml": play(roles="[me.mine]"),
            "project/tests/roles/me.mine": "link:../..",
            "project/tasks/main.yml": say("{{ lookup('file', 'note') }}"),
            "project/files/note": "linked",
        },
        ["linked"],
        {"playbook": "tests/test.yml"},
    ),
    "a scenario deep inside a role": Layout(
        {
            "role/molecule/default/converge.yml": play('- include_role: {name: "{{ playbook_dir }}/../.."}'),
            "role/tasks/main.yml": "- include_vars: common.yml\n" + say("{{ word }}"),
            "role/vars/common.yml": "word: deep",
        },
        ["deep"],
        {"playbook": "converge.yml"},
        folder="role/molecule/default",
        fits_a_server=False,
    ),
    "roles and plays of a neighbouring folder": Layout(
        {
            "project/ansible.cfg": "[defaults]\nroles_path = ../shared/roles\n",
            "project/site.yml": "- import_playbook: ../shared/base.yml\n" + play(roles="[common]"),
            "shared/base.yml": play(say("{{ word }}"), vars_files="[settings.yml]"),
            "shared/settings.yml": "word: imported",
            "shared/roles/common/tasks/main.yml": say("shared"),
        },
        ["imported", "shared"],
        fits_a_server=False,
    ),
    "a vault whose password git ignores": Layout(
        {
            "project/.gitignore": ".vault_pass\nvendor/\n",
            "project/ansible.cfg": "[defaults]\nvault_password_file = .vault_pass\nroles_path = vendor/roles\n",
            "project/.vault_pass": VAULT_PASSWORD,
            "project/group_vars/all/vault.yml": "vault:token: abc",
            "project/vendor/roles/greet/tasks/main.yml": say("{{ token | upper }}"),  # else 2.22 masks it
            "project/site.yml": play(roles="[greet]"),
        },
        ["ABC"],
    ),
    "vault identities in the home folder": Layout(
        {
            "project/ansible.cfg": "[defaults]\nvault_identity_list = dev@~/.dev-vault\n",
            "home/.dev-vault": VAULT_PASSWORD,
            "project/secrets.yml": "vault:token: def",
            "project/site.yml": play(say("{{ token | upper }}"), vars_files="[secrets.yml]"),
        },
        ["DEF"],
    ),
    "relative paths in variables": Layout(
        {
            "project/conf/other.cfg": "[defaults]\nfilter_plugins = ../filters\n",
            "project/filters/shout.py": SHOUT,
            "project/bin/pass": f"#!/bin/sh\necho {VAULT_PASSWORD}\n",
            "project/shelf/greet/tasks/main.yml": say("{{ token | shout }}"),
            "project/plays/group_vars/all.yml": "vault:token: ghi",
            "project/plays/site.yml": play(roles="[greet]"),
        },
        ["GHI"],
        {"playbook": "plays/site.yml"},
        environment={
            "ANSIBLE_CONFIG": "conf/other.cfg",
            "ANSIBLE_ROLES_PATH": "shelf",
            "ANSIBLE_VAULT_PASSWORD_FILE": "bin/pass",
        },
    ),
    "a folder of inventory": Layout(
        {
            "project/ansible.cfg": "[defaults]\ninventory = inventories/dev\n[inventory]\nenable_plugins = ini, yaml\n",
            "project/inventories/dev/hosts": "[web]\n[front]\nweb-1 rack=7\n[back]\ndb rack=8\n"
            "[site:children]\nfront\nback\n[site:vars]\nregion=north\n",
            "project/inventories/dev/group_vars/web.yml": 'url: "http://{{ groups.back[0] }}:{{ 80 + 1 }}"',
            "project/inventories/dev/group_vars/back.yml": "{url: none, rack: 0}",
            "project/site.yml": play(WHERE, say("{{ rack }} {{ region }} {{ url }}"), hosts="site"),
        },
        ["on web-1", "7 north http://db:81"],
        {"playbook": "site.yml", "inventory": "inventories/dev"},
        flags=("-i", "inventories/dev"),
    ),
    "hosts and groups that plays add": Layout(
        {
            "project/site.yml": play(
                "- add_host: {name: helper, groups: added, ansible_connection: local, word: here}",
                '- group_by: {key: "kind_{{ group_names[0] }}"}',
            )
            + play(say("{{ word }}"), hosts="added")
            + play(say("grouped"), hosts="kind_web")
            + play(say("{{ groups.added }}"), hosts="localhost"),
        },
        ["grouped"],
    ),
    "modules, filters and collections of its own": Layout(
        {
            "project/library/word.py": MODULE,
            "project/module_utils/words.py": "WORD = 'own'",
            "project/collections/ansible_collections/me/kit/plugins/filter/shout.py": SHOUT,
            "project/site.yml": play("- {word: {}, register: said}", say("{{ said.word | me.kit.shout }}")),
        },
        ["OWN"],
    ),
    "what the user has installed, with Galaxy out of reach": Layout(
        {
            "home/.ansible/roles/me.greet/tasks/main.yml": say("{{ 'installed' | me.kit.shout }}"),
            "home/.ansible/collections/ansible_collections/me/kit/plugins/filter/shout.py": SHOUT,
            "home/.ansible.cfg": "[galaxy]\nserver = http://127.0.0.1:9\n",
            "project/requirements.yml": "roles: [me.greet]",
            "project/plays/site.yml": play(roles="[me.greet]"),
        },
        ["INSTALLED"],
        {"playbook": "plays/site.yml"},
        fits_a_server=False,
    ),
    "prompts, delegation and plays on this computer": Layout(
        {
            "project/VERSION": "1.2",
            "project/site.yml": play(
                "- pause: {prompt: Go on}",
                "- {raw: 'echo $ENCAMP_MACHINE', register: there, delegate_to: db}",
                say("{{ release }} {{ lookup('pipe', 'cat VERSION') }} {{ there.stdout | trim }}"),
                vars_prompt="[{name: release, default: stable, private: false}]",
            )
            + play(
                "- {raw: 'echo ${ENCAMP_MACHINE:-controller}', register: at}",
                say("{{ at.stdout }}"),
                connection="local",
            ),
        },
        ["stable 1.2 db"],
    ),
}
