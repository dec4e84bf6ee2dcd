"""What a server's playbooks can and cannot see. Everything that they look for is the test's own."""

import asyncio
import os
import sys
import tarfile
from contextlib import aclosing

import psutil
import pytest

import encamp
from encamp.model import Host, Route
from encamp.playbooks.playbook import play as run
from encamp.playbooks.runner import Files, Runner
from encamp.service.service import Service, UpOptions
from tests.api.lab import is_gone
from tests.playbooks.test_packages import play
from tests.real.podman.bed import SSHD
from tests.support import eventually

pytestmark = pytest.mark.real


def test_a_package_reaches_its_machine_and_sees_nothing_of_the_servers(lab, name, bed, monkeypatch):
    monkeypatch.setenv("CLOUD_PASSWORD", "the-servers-own")
    theirs = [lab.home / "state.db", lab.folder / "encamp.yaml", lab.home / "environments/other/run-1/vars.yaml"]
    theirs[-1].parent.mkdir(parents=True)
    theirs[-1].touch()
    lab.write(
        f"""
        for path in {" ".join(f"'{path}'" for path in theirs)} /proc/{os.getpid()}/environ; do
            [ ! -e "$path" ] || echo "sees $path"
        done
        for path in /usr / "$(dirname "$(command -v ansible)")"; do [ ! -w "$path" ] || echo "may write $path"; done
        cat /proc/[0-9]*/environ | grep -a -o the-servers-own
        grep CapEff /proc/self/status | grep -v 0000000000000000
        echo looked
        """,
        "app/scripts/look.sh",
    )
    lab.write("galaxy_info: {}", "role/meta/main.yml")
    lab.write("- set_fact: {output__seen: \"{{ lookup('pipe', 'sh look.sh') }}\"}", "role/tasks/main.yml")
    lab.write("[{src: role.tar.gz, name: looker}]", "app/scripts/requirements.yml")
    with tarfile.open(lab.folder / "app/scripts/role.tar.gz", "w:gz") as archive:
        archive.add(lab.folder / "role", "looker")
    reached = "set_fact: {output__there: '{{ there.stdout }} {{ colour }}'}"
    tasks = ("import_role: {name: looker}", "{command: ls /run/.containerenv, register: there}", reached)
    lab.write(play(*tasks), "app/scripts/Install.yml")
    lab.write("colour: {{ paint }}", "app/config/group_vars/all.yml")
    lab.write(f"""
        name: {name}
        machines: {{box: {{provider: podman, image: {SSHD}}}}}
        configure: [{{package: app, vars: {{paint: red}}}}]
        outputs: {{all: "${{configure.app.outputs}}"}}
    """)

    async def up_and_down():
        async with aclosing(Service()) as service:
            service.sandboxed = True
            try:
                return (await service.up(lab.folder, UpOptions())).outputs["all"]
            finally:
                await service.down(name)

    assert asyncio.run(up_and_down()) == {"seen": "looked", "there": "/run/.containerenv red"}
    assert not bed.everything(name)


async def sandboxed(scratch, text, route):
    spec = {"playbook": "site.yml", "hosts": ["box"], "vars": {}}
    host = Host("box", "box", "any", route, variables={"ansible_python_interpreter": sys.executable})
    files = Files({"site.yml": text.encode()})
    transcript, _ = await run(Runner(scratch, lambda _: None, sandboxed=True), spec, files, [host])
    return transcript.outputs


def test_an_exec_host_is_reached_through_a_program_that_stays_outside(tmp_path, tmp_path_factory):
    program = tmp_path_factory.mktemp("provider") / "exec"
    program.write_text('#!/bin/sh\nshift\nexec "$@"\n')
    program.chmod(0o755)
    facts = f"set_fact: {{output__there: '{{{{ there.stdout }}}}', output__here: \"{{{{ '{program}' is exists }}}}\"}}"
    text = play(f"{{command: ls {program}, register: there}}", facts)
    route = Route("box", connection="exec", bridge=(str(program),), bridge_script="unused")
    assert asyncio.run(sandboxed(tmp_path, text, route)) == {"there": str(program), "here": False}


def test_a_key_that_is_not_the_environments_is_not_lent(tmp_path):
    with pytest.raises(encamp.EncampError, match="box is reached with a key of the server's"):
        asyncio.run(sandboxed(tmp_path, play("ping:"), Route("127.0.0.1", key=str(tmp_path.parent / "operator"))))


def test_cancelling_ends_all_that_runs_in_it(lab, tmp_path):
    async def cancelled():
        text = play("{raw: 'setsid sleep 600 & touch started; sleep 600', delegate_to: localhost}")
        task = asyncio.create_task(sandboxed(tmp_path, text, None))
        await asyncio.to_thread(eventually, lambda: list(tmp_path.glob("run-*/copy/started")))
        tree = psutil.Process().children(recursive=True)
        task.cancel()
        await asyncio.wait([task])
        return tree

    tree = asyncio.run(cancelled())
    assert len(tree) > 5
    eventually(lambda: all(is_gone(process.pid) for process in tree))
    assert not list(tmp_path.glob("run-*"))
