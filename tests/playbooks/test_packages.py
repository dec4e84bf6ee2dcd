"""Packages under real Ansible. The order of steps in every case is in test_order.py, without it."""

import asyncio
import itertools
import shutil
import tarfile

import pytest

import encamp
from encamp.playbooks.package import run_step
from encamp.playbooks.properties import Properties
from encamp.playbooks.runner import Files, Runner
from encamp.playbooks.transcript import PlayError, TaskError, Transcript, UnreachableError
from encamp.spec.packages import Package

KEY = "-----BEGIN KEY-----\nprivate-half-of-it\n-----END KEY-----"


def play(*tasks, hosts="all"):
    return f"- hosts: {hosts}\n  gather_facts: false\n  tasks:\n" + "".join(f"  - {task}\n" for task in tasks)


def step(tmp_path, files, properties=None, said=None, **settings):
    """Runs Install as a resource-driver caller would."""
    contents = {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()}
    runner = Runner(tmp_path, (said if said is not None else []).append, **settings)
    return asyncio.run(run_step(runner, Files(contents), Package(contents), "Install", properties or Properties()))


def test_a_plain_folder_installs_requirements_passes_outputs_on_and_goes_down_without_its_checkout(lab, tmp_path):
    lab.write("galaxy_info: {}", "greet/meta/main.yml")
    lab.write("- import_role: {name: our.words.hello}", "greet/tasks/main.yml")
    lab.write("- set_fact: {output__greeting: 'hello {{ who }}'}", "app/words/roles/hello/tasks/main.yml")
    lab.write("{namespace: our, name: words, version: 1.0.0, readme: none, authors: []}", "app/words/galaxy.yml")
    sources = "roles: [{src: greet.tar.gz, name: greet}]\ncollections: [{source: ./words, type: dir}]"
    lab.write(sources, "app/requirements.yml")
    with tarfile.open(lab.folder / "app/greet.tar.gz", "w:gz") as archive:
        archive.add(lab.folder / "greet", "greet")
    loop = "{set_fact: {'output__{{ item }}': '{{ inventory_hostname }}'}, loop: [one, two]}"
    lab.write(play("import_role: {name: greet}", loop), "app/install.yml")
    lab.write(play("raw: echo {{ greeting }} {{ two }} > {{ note | quote }}"), "app/Uninstall.yaml")
    note = tmp_path / "note"
    env = lab.up(f"""
        machines: {{box: {{provider: local}}}}
        configure: [{{package: ./app, vars: {{who: world, note: "{note}"}}}}]
        outputs: {{said: "${{configure.app.outputs.greeting}} from ${{configure.app.outputs.one}}"}}
    """)
    assert env.outputs == {"said": "hello world from box"}
    shutil.rmtree(lab.folder)
    env.down()
    assert note.read_text() == "hello world box\n"
    assert lab.said().count("installing roles") == 1
    assert not lab.leftovers()


def test_a_play_that_matches_no_host_fails_though_another_ran(lab):
    lab.write(play("debug: {}") + play("debug: {}", hosts="spare") + play("debug: {}", hosts="dbs"), "app/Install.yml")
    with pytest.raises(encamp.OperationError, match="Install: the play for `hosts: dbs` matches no host"):
        lab.up("""
            defaults: {provider: static, address: 127.0.0.1, ready: none}
            machines: {db: {}, spare: {count: 0}}
            configure: [package: app]
        """)


def test_config_is_rendered_keys_are_private_files_and_topology_comes_back(tmp_path):
    facts = """set_fact:
      output__host: "{{ inventory_hostname }} {{ colour }} {{ kept }} {{ groups.keys() | sort | last }}"
      output__key: "{{ lookup('file', login_path) }} {{ login_name }} {{ login.publicKey }}"
      output__modes: "{{ lookup('pipe', 'stat -c %a ' ~ login_path ~ ' ' ~ dl_properties.kubeconfig_path).split() }}"
      output__given: "{{ request_properties.why }} {{ properties.size }} {{ associated_topology.old.id }}"
      associated_topology: {new: {id: n1, type: vm}, old: null}"""
    files = {
        "scripts/Install.yaml": play(facts, "{set_fact: {output__hidden: 1}, no_log: true}"),
        "config/inventory": "wrong",
        "config/inventory.k8s": "[web]\n{{ system_properties.resourceName }}{{ no.such.name }}\n",
        "config/group_vars/web.yml": "ansible_connection: local",  # kubectl's plug-in is not in ansible-core
        "config/host_vars/r1.yml": "colour: {{ paint | upper }}\nkept: '{% raw %}{{ 6 * 7 }}{% endraw %}'\n",
        "config/picture.bin": b"\xff{{",
    }
    login = {"type": "key", "keyName": "mine", "privateKey": KEY, "publicKey": "pub"}
    location = {"type": "Kubernetes", "properties": {"connection_type": "kubectl", "clientConfig": {"a": 1}}}
    old = {"old": {"id": "o1", "type": "vm"}}
    given = Properties(
        {"paint": "red", "size": 3, "login": login}, {"resourceName": "r1"}, {"why": "{{ x }}"}, location, old
    )
    result = step(tmp_path, files, given)
    assert result.outputs == {
        "host": "r1 RED 42 web",
        "key": f"{KEY} mine pub",
        "modes": ["600", "600"],
        "given": "{{ x }} 3 o1",
    }
    assert result.topology == {"new": {"id": "n1", "type": "vm"}, "old": None}
    assert not list(tmp_path.iterdir())


def test_a_topology_entry_needs_a_type_and_outputs_come_with_the_failure(tmp_path):
    facts = "set_fact: {output__at: '{{ inventory_hostname }}', associated_topology: {vm: {id: 1}}}"
    with pytest.raises(TaskError, match="associated_topology has no `type` for 'vm'") as failed:
        step(tmp_path, {"scripts/install.yml": play(facts, hosts="run_hosts")})
    assert failed.value.outputs == {"at": "localhost"}


@pytest.mark.parametrize(
    ("template", "cause"), [("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"), ("{{ 1 / 0 }}", "division")]
)
def test_a_template_that_fails_is_named_and_what_a_power_cut_left_is_removed(tmp_path, template, cause):
    (tmp_path / "run-left" / "keys").mkdir(parents=True)
    with pytest.raises(PlayError, match=f"cannot render config/inventory: .*{cause}"):
        step(tmp_path, {"scripts/Install.yml": play("debug: {}"), "config/inventory": template})
    assert not list(tmp_path.iterdir())


def test_an_unreachable_host_is_tried_again_and_then_the_play_goes_on(tmp_path, tmp_path_factory):
    ssh = tmp_path_factory.mktemp("bin") / "ssh"
    ssh.write_text('#!/bin/sh\n[ -e "$0.tried" ] && exit 0\ntouch "$0.tried"; echo no route >&2; exit 255\n')
    ssh.chmod(0o755)
    files = {"scripts/Install.yml": play("raw: exit 0"), "config/inventory": f"box ansible_ssh_executable={ssh}"}
    said = []
    step(tmp_path, files, said=said, every=0.1, deadline=200)
    assert [line.partition(":")[0] for line in said] == [
        "task 1",
        "trying again, as task 'raw' failed on box",
        "task 1",
    ]


FAILED = {"event": "failed", "host": "a", "task": "t"}
LOST = {**FAILED, "event": "unreachable"}


@pytest.mark.parametrize(
    ("failures", "kind"),
    [
        ([LOST], UnreachableError),
        ([{**FAILED, "msg": "Timeout (32s) waiting for privilege escalation prompt: "}], UnreachableError),
        ([{**FAILED, "module_stderr": "ssh: connect to host a port 22: Host is unreachable"}], UnreachableError),
        ([{**FAILED, "msg": "rescued"}, LOST], UnreachableError),
        ([{**FAILED, "msg": "Timeout when waiting for port 80"}], TaskError),
        ([{**FAILED, "module_stderr": "curl: Host is unreachable"}], TaskError),
        ([LOST, {**FAILED, "host": "b"}], TaskError),
    ],
)
def test_only_the_three_forms_of_unreachability_count_as_such(failures, kind):
    transcript = Transcript(print)
    for event in (*failures, {"event": "totals", "lost": [each["host"] for each in failures]}):
        transcript.take(event)
    with pytest.raises(kind):
        transcript.judge(2)


def test_attempts_keep_their_spacing_and_stop_at_the_deadline(tmp_path):
    starts = []

    async def attempt():
        starts.append(asyncio.get_running_loop().time())
        raise UnreachableError("no route", {}, ["a"])

    with pytest.raises(UnreachableError, match=r"no route \(still unreachable after \d attempt"):
        asyncio.run(Runner(tmp_path, print, every=0.3, deadline=1)._while_unreachable(attempt))
    assert 2 <= len(starts) <= 4
    assert all(later - earlier > 0.29 for earlier, later in itertools.pairwise(starts))


@pytest.mark.parametrize(
    ("program", "cause"), [(None, "is not installed"), ("echo no namespaces >&2; exit 1", "no namespaces")]
)
def test_without_a_working_sandbox_a_servers_playbook_is_refused(
    tmp_path, tmp_path_factory, monkeypatch, program, cause
):
    programs = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", str(programs))
    if program:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{program}\n")
        (programs / "bwrap").chmod(0o755)
    with pytest.raises(encamp.EncampError, match=f"only in a sandbox, and bubblewrap .*{cause}"):
        step(tmp_path, {"scripts/Install.yml": play("debug: {}")}, sandboxed=True)
    assert not list(tmp_path.iterdir())
