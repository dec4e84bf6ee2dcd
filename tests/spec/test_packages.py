import pytest

from encamp.spec.packages import Package

FILE = "machines: {a: }\nconfigure: [{package: app%s}]"
PLAY = "- hosts: all\n"
DESCRIPTOR = "Definitions/lm/resource.yaml"
LAID_OUT = {"Lifecycle/Ansible/scripts/Install.yaml": PLAY}


@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        ({}, "", "app is no folder, or an empty one"),
        ({"README": "", "vars.yml": "a: 1"}, "", "app has no step; put one of Create.yml"),
        ({"Install.yml": PLAY + "  tasks: a: b"}, "", "app/Install.yml:2: not valid YAML"),
        ({"Install.yml": "tasks: []"}, "", "a playbook is a list of plays"),
        ({"Install.yml": PLAY, "Backup.yml": PLAY + " x"}, "", "app/Backup.yml:2: not valid YAML"),
        ({"Install.yml": PLAY + "  tasks: [shell: 'echo {{ a']"}, "", "app/Install.yml:2: not valid Jinja"),
        ({"Install.yml": PLAY, "roles/r/tasks/main.yml": "- [a"}, "", "roles/r/tasks/main.yml:1: not valid YAML"),
        ({"Install.yml": PLAY, "templates/a.j2": "a\n{% if a %}"}, "", "app/templates/a.j2:2: not valid Jinja"),
        ({"scripts/Install.yml": PLAY, "config/inventory": "{{ a b }}"}, "", "app/config/inventory:1: not valid Jinja"),
        ({"scripts/Install.yml": PLAY, "config/x": "{{ a | to_json }}"}, "", "there is no filter 'to_json'"),
        ({"Install.yml": PLAY, "-e x.yml": PLAY}, "", "'-e x' is not a safe step name"),
        ({**LAID_OUT, DESCRIPTOR: "lifecycle: [Install, ../Start]"}, "", "'../Start' is not a safe step name"),
        ({**LAID_OUT, DESCRIPTOR: "lifecycle: {Start: {drivers: {ansible: }}}"}, "", "no such step as Start"),
        ({**LAID_OUT, DESCRIPTOR: "properties: {port: {}}"}, ", vars: {prot: 1}", "did you mean 'port'"),
        ({**LAID_OUT, DESCRIPTOR: "properties: {port: {required: true}}"}, "", "requires the property 'port'"),
        ({**LAID_OUT, DESCRIPTOR: "properties: ["}, "", "resource.yaml:1: not valid YAML"),
        (LAID_OUT, ", vars: {system_properties: 1}", "call the variable something else"),
        (LAID_OUT, ", vars: {login: {type: key}}", "a key needs a `privateKey`"),
        (LAID_OUT, ", playbook: site.yml", "either a `playbook`, a `package`"),
        (LAID_OUT, ", retry: {every: 0s}", "must be longer than 0s"),
    ],
)
def test_a_bad_package_is_refused_with_its_cause(folder, files, settings, expected):
    for name, text in files.items():
        folder.write(f"app/{name}", text)
    assert expected in str(folder.problem(FILE % settings))


def test_what_only_looks_wrong_is_accepted(folder):
    tasks = r"""
        - hosts: all
          tasks:
            - shell: !unsafe docker ps --format '{{.Names}}'
            - debug: {msg: '{{ "C:\Users" | regex_replace("\\U", "") | to_json }}'}
    """
    files = {
        "Lifecycle/ansible/scripts/install.yml": tasks,
        "Lifecycle/ansible/scripts/files/chart.yaml": "{{- if .Values }}",
        "Lifecycle/ansible/config/key.der": b"\xff{{",
        "Lifecycle/openstack/heat.yaml": "",
        DESCRIPTOR: "lifecycle: {Create: {drivers: {openstack: }}, Delete: , Install: }",
    }
    for name, text in files.items():
        folder.write(f"app/{name}", text)
    assert set(folder.spec(FILE % "/", "configure.app")["files"]) == set(files)


def test_playbooks_and_inventories_are_chosen_in_the_protocols_order():
    names = ["scripts/Install.yaml", "scripts/Install.yml", "scripts/install.yaml", "scripts/install.yml"]
    inventories = ["config/inventory.Kubernetes", "config/inventory.k8s", "config/inventory"]
    for first in range(4):
        package = Package(dict.fromkeys([*reversed(names[first:]), *inventories[first:]], b""))
        assert package.steps == {"Install": names[first]}
        assert package.inventory("Kubernetes") == [*inventories, None][first]
        assert package.inventory("Openstack") == (inventories[2] if first < 3 else None)


def test_a_plain_folder_may_have_scripts_and_config_of_its_own():
    package = Package(dict.fromkeys(["Start.yml", "scripts/Install.yml", "config/inventory"], b""))
    assert (package.steps, package.config) == ({"Start": "Start.yml"}, None)


def test_a_folder_with_none_of_the_usual_steps_is_a_package_with_a_warning(folder):
    folder.write("app/Instal.yml", PLAY)
    assert "run none of its steps (Instal)" in str(*folder.blueprint(FILE % "").warnings)
