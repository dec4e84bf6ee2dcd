"""Which steps run, where and when: the real engine on a cloud in memory, with a stand-in for Ansible."""

import asyncio
import shutil

import pytest

import encamp
from encamp.playbooks import package_actor as packages
from encamp.playbooks.package import StepResult
from encamp.playbooks.transcript import TaskError, UnreachableError
from encamp.service.commands.do import Do
from encamp.service.service import Service, UpOptions
from encamp.spec.packages import DOWN, UP
from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for
from encamp.testing._time import VirtualLoop, VirtualTime

FILE = """
    name: lab
    vars: {port: 80}
    machines: {web: {provider: memory, count: 2, ready: none}}
    configure: [{package: app, vars: {port: "${vars.port}"}}]
"""


class Steps:
    def __init__(self):
        self.ran, self.seen, self.faults, self.results = [], {}, {}, {}
        self.time = VirtualTime()
        self.cloud = MemoryCloud(self.time)

    async def __call__(self, runner, files, package, step, properties, targets):
        self.ran.append(" ".join([step, *(name.removeprefix("web-") for name in targets.chosen)]))
        self.seen[step] = properties
        assert set(targets.chosen) <= {host.name for host in targets.hosts}
        if (fault := self.faults.pop(step, None)) == "interrupt":
            self.command.cancel()
            await asyncio.sleep(60)
        if fault:
            raise fault
        return self.results.get(step) or StepResult({}, {})

    def since(self):
        ran, self.ran = self.ran, []
        return ", ".join(ran)


@pytest.fixture
def steps(lab, monkeypatch):
    made = Steps()
    monkeypatch.setattr(packages, "run_step", made)
    for step in (*UP, *DOWN, "Backup"):
        lab.write(f"- hosts: all # {step}", f"app/{step}.yml")
    lab.write(FILE)
    return made


@pytest.fixture
def call(lab, steps):
    def call(operation, *arguments, **options):
        async def work():
            service = Service(lab.home, lab.events.append, {"memory": provider_for({}, main=steps.cloud)}, steps.time)
            steps.command = asyncio.current_task()
            try:
                if operation == "up":
                    return await service.up(lab.folder, UpOptions(**options))
                if operation == "do":
                    return await service.execute("lab", Do(*arguments, **options))
                return await getattr(service, operation)("lab", *arguments, **options)
            finally:
                await service.aclose()

        with asyncio.Runner(loop_factory=lambda: VirtualLoop(steps.time)) as runner:
            steps.outcome = runner.run(work())
        return steps.since()

    return call


def test_a_whole_life(lab, call):
    assert call("up") == "Create 1 2, Install 1 2, Configure 1 2, Start 1 2, Integrity 1 2"
    assert call("up") == ""
    assert call("up", variables={"port": "81"}) == "Configure 1 2"
    assert call("scale", {"web": 3}) == "Create 3, Install 3, Configure 1 2 3, Start 3, Integrity 3"
    assert call("up", replace=["web-2"]) == "Create 2, Install 2, Configure 1 2 3, Start 2, Integrity 2"
    assert call("scale", {"web": 2}) == "Configure 1 2, Stop 3, Uninstall 3, Delete 3"
    lab.write("text", "app/files/motd")
    assert call("up") == "Configure 1 2"
    lab.write("- hosts: web", "app/Install.yml")
    assert call("up") == "Install 1 2, Configure 1 2"
    assert call("up", replace=["app"]) == "Create 1 2, Install 1 2, Configure 1 2, Start 1 2, Integrity 1 2"
    shutil.rmtree(lab.folder)
    assert call("stop") == "Stop 1 2"
    assert call("start", ["web-1"]) == "Start 1"
    assert call("start") == "Start 2"
    assert call("down") == "Stop 1 2, Uninstall 1 2, Delete 1 2"


def test_finished_steps_are_not_repeated_after_an_interruption_either_way(steps, call):
    for command, at, rest in (
        ("up", "Configure", "Configure 1 2, Start 1 2, Integrity 1 2"),
        ("down", "Uninstall", "Uninstall 1 2, Delete 1 2"),
    ):
        steps.faults[at] = "interrupt"
        with pytest.raises(asyncio.CancelledError):
            call(command)
        assert steps.since().endswith(f"{at} 1 2")
        assert call(command) == rest


def test_up_after_an_interrupted_down_starts_what_was_stopped(steps, call):
    call("up")
    steps.faults["Stop"] = "interrupt"
    with pytest.raises(asyncio.CancelledError):
        call("down")
    assert call("up") == "Stop 1 2, Start 1 2"


def test_abort_undoes_only_what_was_begun_and_knows_what_the_failed_step_made(lab, steps, call):
    steps.faults["Install"] = TaskError("task 'x' failed on web-1: no", {"made": "a disk"})
    with pytest.raises(encamp.OperationError, match="app: Install: task 'x' failed on web-1: no"):
        call("up")
    assert steps.since() == "Create 1 2, Install 1 2, Uninstall 1 2, Delete 1 2"
    assert steps.seen["Delete"].resource["made"] == "a disk"


def test_a_failing_or_unreachable_way_down_is_reported_and_keeps_no_machine(lab, steps, call):
    call("up")
    steps.faults = {"Stop": UnreachableError("no route", {}, ["web-2"]), "Uninstall": TaskError("it is busy")}
    assert call("down") == "Stop 1 2, Uninstall 1, Delete 1"
    assert "Uninstall: it is busy" in lab.said()
    assert not steps.cloud.alive("machine")


def test_stopped_machines_are_not_waited_for_but_plays_on_localhost_run(lab, call):
    lab.write("- hosts: localhost", "app/Delete.yml")
    call("up")
    call("stop")
    assert call("down") == "Delete"
    assert "Uninstall is not run on web-1, web-2" in lab.said()


def test_a_package_that_failed_and_left_the_file_is_undone_from_its_stored_copy(lab, steps, call):
    lab.write(FILE + "    on_failure: keep")
    steps.faults["Start"] = TaskError("no")
    with pytest.raises(encamp.OperationError):
        call("up")
    steps.since()
    lab.write(FILE.partition("configure")[0])
    assert call("up") == "Stop 1 2, Uninstall 1 2, Delete 1 2"


def test_outputs_and_topology_reach_later_steps_until_the_file_overrules_them(lab, steps, call):
    lab.write("properties: {port: {}, size: {type: integer, default: 3}}", "app/Definitions/lm/resource.yaml")
    vm = {"id": 1, "type": "vm"}
    steps.results = {"Create": StepResult({"port": 8080}, {"a": vm, "b": vm}), "Install": StepResult({}, {"a": None})}
    call("up")
    assert (steps.seen["Start"].resource, steps.seen["Start"].topology) == ({"port": 8080, "size": 3}, {"b": vm})
    call("up", variables={"port": "81"})
    assert steps.seen["Configure"].resource["port"] == "81"


def test_do_runs_any_step_and_refreshes_outputs_with_keys_hidden(lab, steps, call):
    key = "{type: key, privateKey: the-private-half}"
    text = FILE.replace('{port: "$', f'{{login: {key}, port: "$')
    lab.write(text + "    outputs: {all: '${configure.app.outputs}'}")
    call("up")
    steps.results["Backup"] = StepResult({"file": "b1", "slip": "the-private-half"}, {})
    assert call("do", "backup", hosts=["web-2"], vars={"why": "test"}) == "Backup 2"
    shown = {"file": "b1", "slip": "***"}
    assert steps.outcome["packages"] == [{"name": "app", "hosts": ["web-2"], "outputs": shown}]
    assert steps.seen["Backup"].request == {"why": "test"}
    assert call("up") == ""
    assert steps.outcome.outputs == {"all": shown}
    steps.faults["Backup"] = TaskError("disk full")
    with pytest.raises(encamp.OperationError, match="Backup: disk full\nThe machines are left as they are"):
        call("do", "Backup")
    call("stop", ["web-1"])
    for step, options, refusal in (
        ("Bakup", {}, "no such step as 'Bakup'; did you mean 'Backup'"),
        ("../Install", {}, "not a safe step name"),
        ("Backup", {"package": "ap"}, "no package 'ap'"),
        ("Backup", {"hosts": ["db"]}, "'db' is no machine or group"),
        ("Backup", {}, "web-1 must be running"),
    ):
        with pytest.raises(encamp.InputError, match=refusal):
            call("do", step, **options)


def test_a_package_with_its_own_inventory_is_not_undone_when_one_machine_leaves(lab, call):
    (lab.folder / "app").rename(lab.folder / "scripts")
    lab.write("somewhere", "app/config/inventory.Memory")
    (lab.folder / "scripts").rename(lab.folder / "app/scripts")
    call("up")
    assert call("scale", {"web": 1}) == "Configure 1"
    assert call("down") == "Stop 1, Uninstall 1, Delete 1"
