"""Working in an environment of local machines. tests/real/both_ways runs all of these through a server too."""

import json
import os
import stat

import pytest

import encamp
from tests.api.lab import ONE_MACHINE

PAIR = "machines:\n  web: {provider: local, count: 2, artifacts: ['log/*.log', reports]}\n"
SYNCED = "machines: {box: {provider: local, sync: [{from: src, to: app, exclude: ['*.pyc']}]}}\n"


def home_of(lab, machine):
    return next(folder for folder in lab.folders() if folder.name == machine.id) / "home"


def tree(top):
    found = {}
    for path in sorted(top.rglob("*")):
        content = f"-> {path.readlink()}" if path.is_symlink() else path.read_text() if path.is_file() else "/"
        found[str(path.relative_to(top))] = content
    return found


def test_shell_steps_run_once_on_each_machine_with_their_secrets_hidden(lab, monkeypatch):
    monkeypatch.setenv("WORD", "hunter-two")
    (lab.folder / "second.sh").write_bytes(
        b'\xef\xbb\xbf#!/usr/bin/env bash\r\necho "${BASH_VERSION:+bash}" >> ran\r\n'
    )
    steps = """configure:
  - {name: first, shell: 'echo "it is $WORD" | tee -a ran', vars: {WORD: "${secret.WORD}"}}
  - {script: second.sh}
"""
    with lab.up(PAIR + steps, configure=False) as env:
        assert env.machines["web-1"].run("test -e ran", check=False).status == 1
        env.configure("first", limit="web-2")
        assert [each.run("cat ran", check=False).stdout for each in env.select("web")] == ["", "it is hunter-two\n"]
        assert "web-2 | it is ***" in [event.message for event in lab.events if event.status == "output"]
        env.scale("web", 3)
        env.scale("web", 4)
        assert env.machines["web-1"].run("cat ran").stdout == "it is hunter-two\nbash\n"
        assert "web-4 | it is ***" in env.logs("first")
        with pytest.raises(encamp.InputError, match="for a `playbook` step"):
            env.configure("first", check=True)
        lab.write(PAIR.replace("count: 2", "count: 1") + steps)
        with pytest.raises(encamp.InputError, match=r"would delete machines.web-\d.*--no-configure"):
            env.configure()


def test_the_evidence_of_a_failed_up_outlasts_its_abort(lab):
    step = "configure: [{name: prepare, shell: 'mkdir log; echo sad > log/a.log; touch log/b.txt; echo broke; exit 3'}]"
    with pytest.raises(encamp.OperationError, match="on web-1, web-2 it exited with 3: broke\nNothing is left"):
        lab.up(PAIR + step)
    assert "web-1 | broke" in next(event.message for event in lab.events if event.status == "last output")
    assert not lab.leftovers()
    assert "web-2 | broke" in lab.run("logs", "prepare").stdout
    lab.run("collect", "out")
    assert tree(lab.folder / "out/web-1").keys() == {"log", "log/a.log", "steps", "steps/prepare.log"}
    assert (lab.folder / "out/web-2/log/a.log").read_text() == "sad\n"


def test_faults_stop_a_machine_and_its_artifacts_are_collected_all_the_same(lab):
    with lab.up(PAIR) as env:
        for machine in env.select("web"):
            machine.run("mkdir -p log reports/deep; echo $ENCAMP_MACHINE | tee log/a.log log/b.txt reports/deep/r")
        first, second = env.select("web")
        first.run("nohup sleep 600 >/dev/null 2>&1 & echo $! > pid")
        env.pause(first)
        env.stop(second, hard=True)
        assert [each.status for each in env.status().machines] == ["paused", "stopped"]
        files = env.collect(lab.folder / "out")
        assert [str(path.relative_to(lab.folder / "out")) for path in files] == [
            f"web-{number}/{name}" for number in (1, 2) for name in ("log/a.log", "reports/deep/r")
        ]
        lab.write("in the way", "blocked/web-1/log")
        with pytest.raises(encamp.OperationError, match=r"web-1: cannot write .*log"):
            env.collect(lab.folder / "blocked")
        assert tree(lab.folder / "blocked/web-2") == tree(lab.folder / "out/web-2")
        for refused, words in (
            (lambda: env.reboot(), "the local provider cannot"),
            (lambda: env.partition("web-1", "web-2"), "the local provider cannot"),
            (lambda: env.partition("web", "web-2"), "web-2 is on both sides"),
            (lambda: env.pause("web-2"), "web-2 must be running"),
            (lambda: env.stop("web,!web", hard=True), "matches no machine"),
        ):
            with pytest.raises(encamp.InputError, match=words):
                refused()
        env.start()
        assert first.wait_for("kill -0 $(cat pid) && echo alive").stdout == "alive\n"
        with pytest.raises(TimeoutError, match="did not succeed in 1s, and last exited with 1: not yet"):
            second.wait_for("echo not yet; false", timeout=1)


@pytest.mark.parametrize("has_rsync", [True, False])
def test_sync_mirrors_a_folder_and_deletes_only_what_it_has_put_there(lab, monkeypatch, has_rsync):
    if not has_rsync:
        monkeypatch.setattr("encamp.sync.mirroring.shutil.which", lambda name: None)
    source, odd = lab.folder / "src", "it's $a 100%\nodd"
    for name in ("keep", "old/file", "swap/inner", "out/file", "a.pyc", "secret.env", "sub/x.tmp", "sub/y.tmp", odd):
        lab.write(name[:4], f"src/{name}")
    lab.write("*.env\r\n", ".gitignore")
    lab.write("*.tmp\n!y.tmp\n", "src/sub/.gitignore")
    (source / "link").symlink_to("keep")
    (source / "keep").chmod(0o751)
    with lab.up(SYNCED + "configure: [{shell: 'cp app/keep seen'}]") as env:
        home = home_of(lab, env.machines["box"])
        left_out = {"a.pyc", "secret.env", "sub/x.tmp"}
        assert tree(home / "app") == {name: text for name, text in tree(source).items() if name not in left_out}
        assert (stat.S_IMODE((home / "app/keep").stat().st_mode), (home / "seen").read_text()) == (0o751, "keep")

        env.machines["box"].run(
            "touch app/built; mkdir safe; echo mine > safe/file; rm -r app/out; ln -s ../safe app/out"
        )
        env.machines["box"].run("rm app/sub/y.tmp")
        before = (source / "keep").stat()
        (source / "keep").write_text("KEEP")  # of the same size, and within the same second
        os.utime(source / "keep", ns=(before.st_atime_ns, before.st_mtime_ns + 1))
        for name in ("old/file", "swap/inner", "out/file", odd):
            (source / name).unlink()
        for name in ("old", "swap"):
            (source / name).rmdir()
        lab.write("a file now", "src/swap")
        env.sync()
        wanted = {name: text for name, text in tree(source).items() if name not in left_out}
        assert (tree(home / "app"), tree(home / "safe")) == ({**wanted, "built": ""}, {"file": "mine\n"})


def test_a_limited_configure_syncs_no_other_machine_and_its_failure_calls_for_no_mending(lab):
    lab.write("old", "src/file")
    with lab.up(SYNCED.replace("sync:", "count: 2, sync:") + "configure: [{shell: 'grep old app/file'}]") as env:
        lab.write("changed", "src/file")
        with pytest.raises(encamp.OperationError, match=r"on box-1 it exited with 1$"):
            env.configure(limit="box-1")
        assert ((home_of(lab, env.machines["box-2"]) / "app/file").read_text(), env.status().status) == ("old", "ready")


@pytest.mark.parametrize("target", ["/", "//", "/srv/..", "/."])
def test_a_sync_onto_the_root_is_refused(lab, target):
    lab.write("", "src/file")
    with pytest.raises(encamp.InputError, match=r"encamp.yaml:1: machines.box.sync.0.to: cannot be /"):
        lab.up(SYNCED.replace("to: app", f"to: {target}"))


def test_a_restore_brings_the_files_back_runs_no_step_and_is_refused_once_it_does_not_fit(lab):
    with lab.up(PAIR + "configure: [{name: prepare, shell: 'echo once >> ran'}]") as env:
        env.snapshot()
        ports = [machine.port for machine in env.select("web")]
        env.machines["web-1"].run("rm ran; touch later")
        env.stop("web-2")
        env.restore()
        assert [each.run("ls; cat ran").stdout for each in env.select("web")] == ["ran\nonce\n"] * 2
        assert ([machine.port for machine in env.select("web")], env.status().status) == (ports, "ready")
        env.scale("web", 1)
        with pytest.raises(encamp.InputError, match=r"no longer fits: machines.web-2 has been removed"):
            env.restore()
        env.snapshot()
        assert [each.misfits for each in env.status().snapshots] == [[]]
        assert len(lab.folders()) == 2
    assert not lab.leftovers()


def test_run_claims_a_spare_once_and_passes_over_one_that_is_stale(lab):
    file = "spares: 1\n" + ONE_MACHINE + "configure: [{shell: 'echo %s > made'}]"
    lab.write(file % "first")
    assert json.loads(lab.run("spares", "--fill", "--json").stdout) == {
        "wanted": 1,
        "ready": 1,
        "filling": 0,
        "failed": 0,
    }
    [spare] = lab.json("list")
    done = lab.run("run", "--", "encamp", "exec", "box", "cat made")
    assert (done.stdout, done.stderr.splitlines()[0]) == ("first\n", f"Environment {spare['name']}, id {spare['id']}")
    lab.run("spares", "--fill")
    [second] = lab.json("list")
    assert second["spare"]
    assert second["id"] != spare["id"]
    lab.write(file % "second")
    assert lab.json("spares")["ready"] == 0
    lab.run("spares", "--drain")
    assert not lab.leftovers()
