import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import encamp
from tests.api.lab import ONE_MACHINE, is_gone
from tests.support import eventually

SECRET = "s3cr3t-value"


def runs(lab):
    return lab.said().count("task 1:")


def test_a_playbook_runs_once_per_fingerprint_even_without_its_checkout(lab):
    lab.write("one", "files/note")
    lab.write(
        """
        - hosts: all
          gather_facts: false
          tasks:
            - name: Report
              set_fact:
                output__seen: "{{ word }} {{ lookup('file', 'note') }} {{ groups.web | length }} {{ hint }}"
        """,
        "site.yml",
    )
    lab.write("""
        vars: {word: first}
        machines: {web: {provider: local, count: 1, ready: none, vars: {hint: "{% raw %}"}}}
        configure: [{playbook: site.yml, vars: {word: "${vars.word}"}}]
        outputs: {seen: "${configure.site.outputs.seen}"}
    """)
    with lab.up() as env:
        assert "configure.site running task 1: Report" in lab.said()
        lab.write("it is no part of the playbook", "job.log")
        assert (lab.up().outputs["seen"], runs(lab)) == ("first one 1 {% raw %}", 1)
        lab.write("two", "files/note")
        assert (lab.up().outputs["seen"], runs(lab)) == ("first two 1 {% raw %}", 2)
        assert (lab.up(vars={"word": "{{ 6 * 7 }}"}).outputs["seen"], runs(lab)) == ("{{ 6 * 7 }} two 1 {% raw %}", 3)
        shutil.rmtree(lab.folder)
        env.scale("web", 2)
        assert (env.outputs["seen"], runs(lab)) == ("{{ 6 * 7 }} two 2 {% raw %}", 4)
    assert not lab.leftovers()


def test_a_failure_names_task_host_and_message_hides_secrets_and_aborts(lab, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    lab.write(
        """
        - hosts: all
          gather_facts: false
          tasks:
            - {name: Ignored, fail: {msg: ignored-words}, ignore_errors: true}
            - block: [{name: Rescued, fail: {msg: rescued-words}}]
              rescue: [debug: {}]
            - {name: "Use {{ token }}", fail: {msg: "the door refused {{ token }}"}}
        """,
        "site.yml",
    )
    with pytest.raises(encamp.OperationError) as failed:
        lab.up(ONE_MACHINE + "configure: [{playbook: site.yml, vars: {token: '${secret.TOKEN}'}}]")
    assert "task 'Use ***' failed on box: the door refused ***" in str(failed.value)
    for word in (SECRET, "-words"):
        assert word not in f"{failed.value} {lab.said()}"
    assert not lab.leftovers()


@pytest.mark.parametrize(
    ("play", "expected"),
    [
        ("hosts: all, tasks: [{fail: {msg: '{{ item }}'}, loop: [private-words], no_log: true}]", "hidden by no_log"),
        ("hosts: all, tasks: [no_such_module: {}]", "no_such_module"),
        ("hosts: elsewhere, tasks: [debug: {}]", "no play ran a task on any host"),
    ],
)
def test_other_failures_say_what_they_may(lab, play, expected):
    lab.write(f"- {{gather_facts: false, {play}}}", "site.yml")
    with pytest.raises(encamp.OperationError, match=expected) as failed:
        lab.up("machines: {box: {provider: static, address: 127.0.0.1, ready: none}}\nconfigure: [playbook: site.yml]")
    for word in ("private-words", "DeprecationWarning", "import"):
        assert word not in f"{failed.value} {lab.said()}"


def test_playbooks_on_other_hosts_run_side_by_side_under_the_users_configuration(lab):
    lab.write("[defaults]\nforks: 3\nroles_path = shelf\n", "ansible.cfg")
    lab.write(
        """
        - name: Wait for the other playbook
          raw: cd {{ place | quote }}; touch {{ inventory_hostname }}; until [ -e a -a -e b ]; do sleep 0.1; done
        - {fail: {}, ignore_errors: true}
        - block: [fail: {}]
          rescue: [set_stats: {data: {forks: "{{ ansible_forks }}"}}]
        """,
        "shelf/meet/tasks/main.yml",
    )
    lab.write("- {hosts: all, gather_facts: false, roles: [meet]}", "plays/site.yml")
    step = f"playbook: plays/site.yml, timeout: 2m, vars: {{place: '{lab.folder}'}}"
    with lab.up(f"""
        machines: {{a: {{provider: local}}, b: {{provider: local}}}}
        configure: [{{name: a, hosts: a, {step}}}, {{name: b, hosts: b, {step}}}]
        outputs: {{forks: "${{configure.b.outputs.forks}}"}}
    """) as env:
        assert str(env.outputs["forks"]) == "3"
        assert not list(lab.home.glob("environments/*/run-*"))
        eventually(lambda: not ansible_processes(lab))


def test_the_users_own_callbacks_are_loaded(lab):
    lab.write("[defaults]\ncallback_plugins = hooks\n", "ansible.cfg")
    lab.write(
        f"""
        from ansible.plugins.callback import CallbackBase

        class CallbackModule(CallbackBase):
            CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "mine"

            def v2_playbook_on_stats(self, stats):
                open("{lab.folder}/called", "w").close()
        """,
        "hooks/mine.py",
    )
    lab.write("- {hosts: all, gather_facts: false, tasks: [ping: {}]}", "site.yml")
    with lab.up(
        "machines: {a: {provider: local, vars: {encamp_keep_bytecode: true}}}\nconfigure: [playbook: site.yml]"
    ):
        assert (lab.folder / "called").exists()


def ansible_processes(lab):
    """With their ssh masters, which rewrite their own command lines and environments."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(lab.folder)) and "encamp" not in process.name():
                found.add(process)
    return found | {process for process in lab.processes() if "ANSIBLE_LOCAL_TEMP" in _environ(process)}


def _environ(process):
    with suppress(psutil.Error):
        return process.environ()
    return {}


def hanging(lab, timeout):
    lab.write(
        """
        - hosts: all
          gather_facts: false
          tasks: [raw: "touch started; exec sleep 600"]
        """,
        "site.yml",
    )
    step = f"{{playbook: site.yml, timeout: {timeout}, vars: {{token: '${{secret.TOKEN}}'}}}}"
    lab.write(f"{ONE_MACHINE}configure: [{step}]")


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ssh master by its socket in /proc")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_ends_all_of_ansible_and_leaves_no_folder_or_ssh_master(lab, number, status):
    hanging(lab, "10m")
    with lab.start("up", env={"TOKEN": SECRET}, start_new_session=True) as up:
        eventually(lambda: list(lab.home.glob("local/*/home/started")))
        tree = psutil.Process(up.pid).children(recursive=True)
        lines = [" ".join(process.cmdline()) for process in tree]
        (master,) = (line for line in lines if line.startswith("ssh: ") and "[mux]" in line)
        assert not any(SECRET in line for line in lines)
        os.killpg(up.pid, number)
        assert up.wait() == status
    eventually(lambda: all(is_gone(process.pid) for process in tree))
    assert not Path(master.split()[1]).parent.exists()
    assert not list(lab.home.glob("environments/*/run-*"))


def test_a_time_out_ends_ansible_and_says_how_to_give_it_longer(lab, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    hanging(lab, "2s")
    with pytest.raises(encamp.OperationError, match="timed out after 2s; give it a longer `timeout`"):
        lab.up()
    assert not ansible_processes(lab)
    assert not lab.leftovers()
