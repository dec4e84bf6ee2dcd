"""The four ways in which a step differs from `ansible-playbook`, and what it says when it fails."""

import json
import os
import pty
import select
import shutil
from contextlib import suppress

import pytest

from tests.real.ansible.layouts import LAYOUTS, VAULT_PASSWORD, play, say
from tests.real.ansible.test_oracle import write
from tests.server import conftest as rig
from tests.support import ENCAMP

pytestmark = pytest.mark.real
serve, cli, local_project = rig.serve, rig.cli, rig.local_project

ONE_STEP = "machines: {db: {provider: local}}\nconfigure: [playbook: site.yml]\n"
SEEN = "outputs: {seen: '${configure.site.outputs}'}"
REPORT = (
    "- {raw: 'echo $ENCAMP_MACHINE', register: here}\n"
    "- set_fact: {'output__{{ inventory_hostname }}': '{{ here.stdout | trim }} {{ ansible_host }}'}\n"
)
GALAXY = "{namespace: my, name: tools, version: 1.0.0, readme: README.md, authors: [us]}"


@pytest.fixture
def project(lab, ansible):
    lab.environ["PATH"] = ansible
    return lab


def test_nothing_in_the_project_sends_a_machines_tasks_elsewhere(project, tmp_path_factory):
    shared = tmp_path_factory.mktemp("s") / "one"
    ssh_args = f"-o ControlMaster=auto -o ControlPersist=30 -o ControlPath={shared} -o ProxyCommand=false"
    project.write(f"[defaults]\ntransport = local\n[ssh_connection]\nssh_args = {ssh_args}", "ansible.cfg")
    real = {"ansible_host": "192.0.2.10", "ansible_port": 22, "ansible_user": "debian"}
    project.write(json.dumps({**real, "ansible_private_key_file": os.environ["TESTBED_SSH_KEY"]}), "host_vars/a.yml")
    project.write("{ansible_ssh_host: 192.0.2.10, ansible_ssh_port: 22, ansible_ssh_pass: x}", "group_vars/b.yml")
    project.write("[web]\nc ansible_host=192.0.2.10 ansible_connection=local\nlive ansible_host=192.0.2.11", "hosts")
    project.write(play(REPORT, serial=1), "site.yml")
    project.write(
        "defaults: {provider: local}\nmachines: {a: {}, b: {}, c: {}}\n"
        "configure: [{playbook: site.yml, inventory: hosts}]\n" + SEEN
    )
    done = project.run("up", "--json")
    assert json.loads(done.stdout)["outputs"]["seen"] == {name: f"{name} 127.0.0.1" for name in "abc"}
    assert "the project's ansible_host for a is not used" in done.stderr

    project.write("ansible_host: 192.0.2.11", "host_vars/live.yml")
    project.write(play("- {raw: 'true', delegate_to: live}"), "site.yml")
    assert "no running machine of this environment" in project.run("up", status=1).stderr


def test_a_step_on_some_machines_leaves_the_others_out_and_not_the_hosts_that_it_adds(project):
    added = "- add_host: {name: helper, groups: added, ansible_connection: local, ansible_host: nowhere}\n"
    project.write(play(REPORT, added) + play(REPORT, hosts="added"), "site.yml")
    project.write(
        "defaults: {provider: local}\nmachines: {db: {}, backup: {groups: db}, web: {}}\n"
        "configure: [{playbook: site.yml, hosts: backup}]\n" + SEEN
    )
    assert project.json("up")["outputs"]["seen"].keys() == {"backup", "helper"}


def test_what_sftp_fetches_is_no_edit_and_what_it_sends_unopened_counts(project):
    def pack(word):
        project.write(word, f"../{word}/word")
        shutil.make_archive(project.folder / "app", "tar", project.folder.parent / word)

    tasks = "- raw: date +%N >report\n- fetch: {src: report, dest: report.txt, flat: true}\n"
    project.write(play(tasks, "- unarchive: {src: app.tar, dest: '~', decrypt: false}\n"), "site.yml")
    project.write("of an earlier environment", "report.txt")
    project.write(ONE_STEP)
    pack("one")
    project.run("up")
    assert "no changes" in project.run("plan").stdout
    pack("two")
    assert "configure.site" in project.run("plan").stdout


def test_a_run_that_fails_has_said_which_inventory_it_did_not_read_and_which_prompt_it_did_not_ask(project):
    project.write("[defaults]\ninventory = hosts", "ansible.cfg")
    project.write("[db:vars]\nport=5432\n[db]", "hosts")
    prompts = [{"name": "release", "prompt": "Which", "default": "1"}]
    project.write(play("- debug: {msg: '{{ port }}'}\n", vars_prompt=prompts), "site.yml")
    project.write(ONE_STEP)
    said = project.run("up", status=1).stderr
    assert "give the step `inventory: hosts`" in said
    assert "the prompt 'Which' takes its default" in said


def test_cached_facts_last_from_step_to_step_and_not_past_their_machine(project):
    project.write("[defaults]\nfact_caching = jsonfile\nfact_caching_connection = cache", "ansible.cfg")
    remember = "- set_fact: {was: '{{ was | default(encamp_id) }}', cacheable: true}"
    project.write(play(remember), "first.yml")
    project.write(play("- set_fact: {output__same: '{{ was == encamp_id }}'}"), "site.yml")
    project.write(ONE_STEP.replace("[playbook", "[playbook: first.yml, playbook") + SEEN)
    assert project.json("up")["outputs"]["seen"] == {"same": True}
    assert project.json("up", "--replace", "db")["outputs"]["seen"] == {"same": True}
    assert not (project.folder / "cache").exists()


def test_a_failure_shows_each_hosts_exit_code_and_output_and_a_missing_python_is_named(project):
    project.write(play("- shell: echo out-{{ inventory_hostname }}; echo err >&2; exit 7"), "site.yml")
    project.write(
        ONE_STEP.replace("local}", "local, count: 2}, bare: {vars: {ansible_python_interpreter: /no/python3}}")
    )
    error = project.json("up", status=1)["error"]["message"]
    for name in ("db-1", "db-2"):
        assert f"exit code: 7\n  stdout: out-{name}\n  stderr: err" in error.partition(f"failed on {name}:")[2]
    assert "The machine has no Python" in error


@pytest.mark.parametrize(
    ("text", "cause"), [(play(roles="[nowhere]"), "nowhere"), (play("- ansible.builtin.cpoy: {}"), "cpoy")]
)
def test_check_finds_what_ansible_cannot_load(project, text, cause):
    project.write(text, "site.yml")
    project.write(ONE_STEP)
    said = project.run("check", status=2).stderr
    assert "encamp.yaml:2: configure.0.playbook" in said
    assert cause in said
    assert not project.leftovers()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"site.yml": play(say("x"), vars_prompt="[{name: release, prompt: Which}]")}, "set release in the step's"),
        ({"site.yml": play(say("x")), "ansible.cfg": "[defaults]\nask_vault_pass = true"}, "VAULT_PASSWORD_FILE"),
        ({"site.yml": play(say("x")), "ansible.cfg": "[privilege_escalation]\nbecome_ask_pass = 1"}, "become_ask_pass"),
    ],
)
def test_without_a_terminal_a_question_with_no_default_fails_at_once(lab, files, cause):
    write(lab.folder, {**files, "encamp.yaml": ONE_STEP})
    assert cause in lab.run("up", status=1).stderr


def test_with_a_terminal_the_user_is_asked(project):
    prompts = "[{name: release, prompt: Which release, private: false}, {name: word, prompt: The word}]"
    tasks = (
        "- {pause: {prompt: Your colour}, register: asked}",
        "- set_stats: {data: {all: '{{ release }} {{ word | length }} {{ asked.user_input }} {{ token }}'}}",
    )
    files = {
        "ansible.cfg": "[defaults]\nask_vault_pass = true",
        "group_vars/all.yml": "vault:token: abc",
        "site.yml": play(*tasks, vars_prompt=prompts),
        "encamp.yaml": ONE_STEP + SEEN,
    }
    write(project.folder, files)
    child, terminal = pty.fork()
    if not child:
        os.chdir(project.folder)
        os.execve(ENCAMP, [ENCAMP, "up"], {**project.environ, "TERM": "xterm"})
    screen = b""
    answers = {"Vault password": VAULT_PASSWORD, "Which release": "stable", "The word": "hush", "Your colour": "green"}
    with suppress(OSError):  # it has ended
        while select.select([terminal], [], [], 120)[0]:
            screen += os.read(terminal, 2**16)
            for question in [each for each in answers if each.encode() in screen]:
                os.write(terminal, answers.pop(question).encode() + b"\r")
    os.close(terminal)
    assert os.waitpid(child, 0)[1] == 0, screen.decode()
    assert project.json("status")["outputs"]["seen"] == {"all": "stable 4 green abc"}
    assert b"stable" in screen
    assert b"hush" not in screen
    assert VAULT_PASSWORD.encode() not in screen


@pytest.mark.parametrize("ansible", ["newest"], indirect=True)
def test_an_output_that_ansible_has_masked_is_not_handed_on(project):
    files = {"ansible.cfg": "[defaults]\nvault_password_file = pass.txt", "pass.txt": VAULT_PASSWORD}
    files |= {"group_vars/all.yml": "vault:token: abcdefgh", "site.yml": play("- set_fact: {output__t: '{{ token }}'}")}
    write(project.folder, {**files, "encamp.yaml": ONE_STEP + SEEN})
    assert "masked a secret in the fact output__t" in project.run("up", status=1).stderr


def test_requirements_that_are_met_bring_no_warning(project):
    files = {
        "collections/ansible_collections/my/tools/galaxy.yml": GALAXY,
        "requirements.yml": "collections: [my.tools]",
    }
    files |= {"ansible.cfg": "[defaults]\ncollections_path = collections", "site.yml": play("- debug: {msg: hi}")}
    write(project.folder, {**files, "encamp.yaml": ONE_STEP})
    assert "configure.site warning" not in project.run("up").stderr


def test_a_vault_password_is_hidden_like_any_secret(lab):
    task = "- set_fact: {output__word: \"{{ lookup('file', 'pass.txt') }}\"}"
    files = {"ansible.cfg": "[defaults]\nvault_password_file = pass.txt", "pass.txt": VAULT_PASSWORD + "\n"}
    write(lab.folder, {**files, "site.yml": play(task), "encamp.yaml": ONE_STEP + SEEN})
    lab.run("up")
    assert lab.json("status")["outputs"]["seen"] == {"word": "***"}


@pytest.mark.parametrize("name", [name for name, layout in LAYOUTS.items() if layout.fits_a_server])
def test_a_server_is_sent_all_that_a_project_needs(name, serve, cli, tmp_path):
    """That the layouts do the right thing is the oracle's business. A missing file would fail them."""
    layout, base = LAYOUTS[name], tmp_path / "user"
    write(base, layout.files)
    cli.use(serve(allow=["local"]).caller("alice"))
    machines = {"db": {"provider": "local"}, "web": {"provider": "local", "count": 1}}
    file = base / layout.folder / "encamp.yaml"
    file.write_text(json.dumps({"name": "sent", "machines": machines, "configure": [layout.step]}))
    try:
        assert " recap: " in cli.run("up", "-f", file, env={**layout.environment, "HOME": str(base / "home")}).stderr
    finally:
        shutil.rmtree(base)
        cli.run("down", "-e", "sent")
