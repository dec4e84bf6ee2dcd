import pytest

from tests.compat.mrack.jobs import STATE, lay_out
from tests.real.mrack.peer import program, real_mrack, run, theirs_and_ours

pytestmark = pytest.mark.real

CONFIG = """
    ssh_key_filename: key
    static: {users: {alma-9: admin}, favourite_colour: green}
    users: {debian-12: debian, win-2025: Verwalter}
    python: {debian-12: /usr/bin/python3, default: /opt/python}
    ssh: {options: {StrictHostKeyChecking: "no", UserKnownHostsFile: /dev/null, ConnectTimeout: 20}}
    mhcfg: {ssh_key_filename: keys/shared, ad_admin_password: Pa55 wörd, verbose: yes, team: from-config}
    inventory_layout:
      all:
        vars: {ansible_become: no}
        children:
          linux: {children: {shop: {children: {till: {}, stock: {vars: {depth: 2}}}}, spare: {}}}
          again: {children: {till: {}}}
"""
METADATA = """
    team: from-metadata
    network: unused
    phases: [{name: prepare, steps: [{playbook: "{{ left }} ${alone}"}]}]
    config: {outputs: [pytest-mh, ansible-inventory, pytest-multihost]}
    ansible_inventory: {level: top, top_only: [1, 2], template: "{{ inventory_hostname }} ${HOME}"}
    domains:
      - name: shop.test
        type: retail
        ansible_inventory: {level: domain}
        notes: dropped
        hosts:
          - name: till
            os: debian-12
            group: till
            groups: [front, linux]
            role: client
            ip: 192.0.2.11
            hostname: till.inner.test
            restraint_id: 0
            meta_rack: 7
            bought: 2024-02-29
            ansible_inventory: {level: host}
            pytest_multihost: {role: other, extra: {a: 1}}
            pytest_mh: {conn: {port: 22}, os: {family: linux}, artifacts: [/var/log/*]}
          - {name: stock.depot.test, os: alma-9, group: stock, ip: 127.0.0.1, password: open sesame, role: db}
          - {name: plain.shop.test, os: "8.10", group: new, ip: 127.0.0.1, resolve_host: no, ssh_key_filename: other}
      - name: corp.test
        type: ad
        hosts:
          - {name: dc.corp.test, os: win-2025, group: ad_root, role: ad, ip: 192.0.2.21, netbios: CORP}
      - name: eu.corp.test
        parent: corp.test
        hosts:
          - name: dc2
            os: server-core
            os_type: windows
            host_type: windows
            domain_level: eu
            group: ad_subdomain
            role: ad
            ip: 192.0.2.22
            password: 12345
"""


def host_lines(text):
    return [line for line in text.splitlines() if line.startswith(("active ", "deleted "))]


def test_every_file_is_mracks_to_the_byte(project):
    lay_out(project.folder, CONFIG, METADATA)
    theirs, ours = theirs_and_ours(project, "-p", "static")
    assert ours == theirs
    assert (project.folder / STATE).read_text() == (project.folder / "theirs.json").read_text()
    listed = host_lines(project.run("mrack", "list").stderr)
    assert len(listed) == 5
    assert listed == host_lines(real_mrack(project, "list"))


def test_pytest_mh_logs_in_with_our_file(project):
    connection = {"username": "debian", "private_key": str(project.folder / "key")}
    host = {"name": "box.lab.test", "os": "debian-12", "group": "box", "role": "box", "ip": "192.0.2.31"}
    metadata = {
        "config": {"outputs": ["pytest-mh"]},
        "domains": [{"name": "lab", "hosts": [{**host, "pytest_mh": {"conn": connection}}]}],
    }
    lay_out(project.folder, {"provider": "static", "static": {}}, metadata)
    project.run("mrack", "up")
    project.write(
        """
        from pytest_mh import MultihostConfig, MultihostDomain, MultihostHost, MultihostPlugin, MultihostRole

        class Domain(MultihostDomain):
            role_to_host_class = {"*": MultihostHost}
            role_to_role_class = {"*": MultihostRole}

        class Config(MultihostConfig):
            id_to_domain_class = {"*": Domain}

        pytest_plugins = ("pytest_mh",)

        def pytest_plugin_registered(plugin):
            if isinstance(plugin, MultihostPlugin):
                plugin.config_class = Config
        """,
        "conftest.py",
    )
    project.write(
        """
        import pytest
        from pytest_mh import Topology, TopologyDomain

        @pytest.mark.topology("one", Topology(TopologyDomain("lab", box=1)), fixtures={"box": "lab.box[0]"})
        def test_login(box):
            user, _, _, dialled, _ = box.host.conn.run("echo $(id -un) $SSH_CONNECTION").stdout.split()
            assert (user, dialled) == ("debian", "192.0.2.31")
        """,
        "test_login.py",
    )
    assert " 1 passed in " in run(project, program("pytest"), "--mh-config=pytest-mh.yaml")
