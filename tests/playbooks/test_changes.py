"""Which edits run a step again. Each project runs once under real Ansible, and each edit is then planned."""

import asyncio
import subprocess
from contextlib import aclosing
from pathlib import Path
from unittest import mock

from encamp.playbooks import changes
from encamp.playbooks.runner import Files
from encamp.playbooks.transcript import Transcript
from encamp.service.options import UpOptions
from encamp.service.service import Service
from tests.playbooks.test_packages import play

NO_LOGIN = "defaults: {provider: static, address: 127.0.0.1, ready: none}\n"


def due(lab):
    """The steps that `up` would run."""
    return [change.key.partition(".")[2] for change in runs(lab)]


def runs(lab):
    async def plan():
        async with aclosing(Service()) as service:
            return await service.plan(lab.folder, UpOptions())

    with mock.patch("encamp.playbooks.checking.check_playbooks", return_value=[]):
        return [change for change in asyncio.run(plan()).changes if change.action == "run"]


def runs_again_after(lab, names):
    """Those of the files whose edit, or making, would run a step again."""
    found = []
    for name in names:
        path = lab.folder / name
        before = path.read_text() if path.exists() else None
        lab.write(f"{before or ''}\n# edited\n", name)
        found += [name] if due(lab) else []
        if before is None:
            path.unlink()
        else:
            path.write_text(before)
    assert not due(lab)
    return found


def test_what_a_run_read_counts_wherever_it_lies_and_so_does_a_new_file_that_it_might_find(lab, monkeypatch):
    tasks = (
        "include_role: {name: '{{ item }}'}\n    loop: [near, far, mine]",
        "debug: {msg: \"{{ lookup('file', '../tests/data/' ~ 'seed.txt') }} {{ query('fileglob', '../parts/*') }}\"}",
    )
    lab.write(play(*tasks), "plays/site.yml")
    lab.write("[defaults]\nroles_path = roles:../shared:~/.ansible/roles", "ansible.cfg")
    read = ["roles/near/tasks/main.yml", "../shared/far/tasks/main.yml", "../.ansible/roles/mine/tasks/main.yml"]
    unread = ["roles/unused/tasks/main.yml", "plays/other.yml", "tests/test_site.py", "tests/data/other.txt", "app.py"]
    for name in (*read, *unread, "tests/data/seed.txt", "parts/a.md", "extra.md"):
        lab.write("[]", name)
    lab.write(NO_LOGIN + "machines: {box: {}}\nconfigure: [{playbook: plays/site.yml, files: extra.md}]")
    bearing = [*read, "plays/site.yml", "ansible.cfg", "tests/data/seed.txt", "extra.md"]
    bearing += ["plays/group_vars/all.yml", "../shared/far/vars/main.yml", "parts/b.md", "plays/Debian.yml"]
    new_and_harmless = ["tests/test_new.py", "tests/more/data.json", "up.log", "README.md", "roles/near/tests/x.py"]
    with lab.up():
        assert runs_again_after(lab, [*bearing, *unread, *new_and_harmless, "encamp.yaml"]) == bearing
        (lab.folder / "app.py").unlink()  # a play may have asked whether it is there
        assert [change.reason for change in runs(lab)] == ["app.py changed"]
        lab.write("[]", "app.py")
        monkeypatch.setenv("ANSIBLE_FORCE_COLOR", "1")
        assert not due(lab)
        monkeypatch.setenv("ANSIBLE_HASH_BEHAVIOUR", "merge")
        assert due(lab) == ["site"]


def test_after_a_program_ran_here_any_edit_counts_but_to_tests_and_what_steps_wrote_is_no_edit(lab):
    here = "delegate_to: localhost"
    lab.write(play(f"{{shell: 'date +%N >>runs.txt; ls tests/sent', {here}}}"), "first.yml")
    lab.write(play("set_fact: {output__word: \"{{ lookup('password', 'made/word') }}\"}"), "second.yml")
    for name in ("runs.txt", "app.py", "tests/test_site.py", "tests/sent/test_there.py"):
        lab.write("", name)
    steps = "configure: [playbook: first.yml, playbook: second.yml]\n"
    outputs = "outputs: {word: '${configure.second.outputs.word}'}"
    with lab.up(NO_LOGIN + "machines: {box: {count: 1}}\n" + steps + outputs) as env:
        edits = ["app.py", "tests/sent/test_there.py", "made/word"]
        assert runs_again_after(lab, [*edits, "tests/test_site.py"]) == edits
        word = env.outputs["word"]
        lab.write("# so that the stored copy is used\n" + play("fail: {}"), "second.yml")
        env.scale("box", 2)
        assert env.outputs["word"] == word


def test_a_step_sees_at_once_what_an_earlier_one_wrote_and_never_minds_what_a_later_one_did(lab):
    write = "{{shell: 'ls . && date +%N >{}', delegate_to: localhost}}".format
    lab.write(play(write("first.txt")), "first.yml")
    lab.write(play(write("second.txt"), "set_fact: {output__seen: \"x{{ lookup('file', 'first.txt') }}\"}"), "then.yml")
    lab.write("left by another environment", "first.txt")
    steps = "configure: [playbook: first.yml, playbook: then.yml]\noutputs: {seen: '${configure.then.outputs.seen}'}"
    with lab.up(NO_LOGIN + "machines: {box: {}}\n" + steps) as env:
        assert env.outputs["seen"] == "x" + (lab.folder / "first.txt").read_text().strip()
        assert not due(lab)


def test_a_copy_finds_what_is_too_private_to_store_also_under_a_folder_with_a_colon(lab):
    lab.folder /= "job:1/project"
    lab.write("[defaults]\nvault_password_file = ../.vault_pass\nroles_path = mine", "ansible.cfg")
    lab.write("p4ssw0rd", "../.vault_pass")
    lab.write("- set_stats: {data: {hosts: '{{ groups.all | length }}'}, aggregate: false}", "mine/r/tasks/main.yml")
    lab.write(play("import_role: {name: r}"), "site.yml")
    steps = "configure: [playbook: site.yml]\noutputs: {hosts: '${configure.site.outputs.hosts}'}"
    with lab.up(NO_LOGIN + "machines: {box: {count: 1}}\n" + steps) as env:
        lab.write(play("fail: {}"), "site.yml")
        env.scale("box", 2)
        assert str(env.outputs["hosts"]) == "2"


def test_a_private_key_in_a_copy_is_one_that_ssh_takes(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "id"], check=True)
    top = Files({"id": (tmp_path / "id").read_bytes()}).unpack(tmp_path)
    assert subprocess.run(["ssh-keygen", "-y", "-f", top / "id"], capture_output=True).returncode == 0


def test_an_upgrade_takes_no_file_for_new_that_is_an_old_one_by_a_link_back_up():
    old = {"playbook": "site.yml", "files": {"roles/r/tasks/main.yml": ["1", False], "host_vars/a/x.yml": ["2", False]}}
    more = {"roles/r/tests/roles/r/tasks/main.yml": ["1", False], "host_vars/b/x.yml": ["2", False]}
    assert changes.since_first_release(old, {**old, "files": old["files"] | more}, None) == ["host_vars/b/x.yml"]


def test_what_a_run_read_is_the_projects_beside_it_in_usr_and_is_not_stored_from_the_homes_hidden_folders(lab):
    def used(top, *names):
        transcript = Transcript(print)
        transcript.notes = [["read", str(name)] for name in names]
        return changes._paths(transcript, Path(top), "site.yml", lab.home)["read"]

    assert used("/usr/src/app", "/usr/src/roles/a.yml", "/usr/share/zoneinfo/UTC") == {"../roles/a.yml"}
    home = Path.home()
    assert used(home, home / ".ssh/id", home / "plays/.env") == {str(home / ".ssh/id"), "plays/.env"}


def test_a_run_limited_by_tags_says_so_and_is_not_done(lab, monkeypatch):
    lab.write(play("{debug: {}, tags: a}", "{debug: {}, name: the rest}"), "site.yml")
    monkeypatch.setenv("ANSIBLE_RUN_TAGS", "a")
    with lab.up(NO_LOGIN + "machines: {box: {}}\nconfigure: [playbook: site.yml]"):
        assert "does not count as done" in lab.said()
        assert "the rest" not in lab.said()
        monkeypatch.delenv("ANSIBLE_RUN_TAGS")
        lab.up()
        assert "the rest" in lab.said()
        assert not due(lab)


def test_a_step_runs_again_when_machines_that_it_waits_for_change(lab):
    lab.write(play("set_stats: {data: {backends: '{{ groups.web | length }}'}}"), "site.yml")
    with lab.up(f"""
        {NO_LOGIN}
        machines: {{proxy: {{}}, web: {{count: 1}}}}
        configure: [{{playbook: site.yml, hosts: proxy, after: web}}]
        outputs: {{backends: "${{configure.site.outputs.backends}}"}}
    """) as env:
        env.scale("web", 2)
        assert str(env.outputs["backends"]) == "2"
