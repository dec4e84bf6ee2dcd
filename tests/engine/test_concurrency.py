"""Rules 7, 8, 10 and 11: no barriers, shared looks, playbook runs, and one writer."""

import asyncio

import pytest

from encamp.errors import BusyError, OperationError, PermanentError
from encamp.model import Label
from encamp.playbooks.step_actor import PlaybookActor


def test_each_resource_waits_for_its_own_dependencies_alone(lab):
    lab.cloud.fail("build", "networks.slow", "slow")
    start = lab.time()
    lab.up("{networks: {slow: {}, quick: {}}, machines: {a: {networks: [slow]}, b: {networks: [quick]}}}")
    assert lab.times("create", "machines.b")[0] - start < 1
    assert 300 < lab.times("create", "machines.a")[0] - start < 306


def test_listings_grow_neither_with_machines_nor_with_environments(lab):
    lab.cloud.fail("build", "machine", "slow")

    def listings(count, names):
        lab.write(f"machines: {{web: {{count: {count}}}}}")
        before = lab.cloud.count("observe").total()
        lab.run(*(lab.starting(name=name) for name in names))
        lab.run(*(lab.service().down(name) for name in names))
        return lab.cloud.count("observe").total() - before

    alone = listings(1, ["one"])
    assert alone < 300 / 5 + 25  # it backs off to the provider's slowest pace
    assert listings(40, ["many"]) <= alone + 3
    assert listings(4, "abcde") <= alone + 3


def test_two_ups_at_once_make_one_set_of_machines(lab):
    lab.cloud.weather.build = 30
    first, second = lab.run(lab.starting("machines: {web: {count: 3}}"), lab.starting())
    assert (first.machines, lab.cloud.count("create").total()) == (second.machines, 3)


def test_a_writer_that_gives_up_waiting_names_the_holder(lab):
    lab.cloud.fail("build", "machine", "slow")
    lab.service().lock_timeout = 5

    async def second():
        await asyncio.sleep(1)
        with pytest.raises(BusyError, match=r"held by `encamp up` \(pid \d+"):
            await lab.service().down("lab")

    assert lab.run(lab.starting("machines: {web: {}}"), second())[0].status == "ready"


def test_one_file_under_two_names_makes_two_that_do_not_touch(lab):
    lab.cloud.weather.ignores_filters = True
    lab.run(lab.starting("machines: {web: {count: 2}}", name="one"), lab.starting(name="two"))
    lab.down("one")
    assert [thing.labels[Label.ENV] for thing in lab.cloud.alive()] == ["two", "two"]


def test_a_playbook_runs_until_it_has_succeeded_once_for_its_files_and_hosts(lab, monkeypatch):
    runs = []

    async def perform(actor):
        runs.append(actor.record.key)
        if len(runs) == 1:
            raise PermanentError("a task failed")
        return {}

    def runs_after(**options):
        lab.up(**options)
        return len(runs)

    monkeypatch.setattr(PlaybookActor, "perform", perform)
    (lab.folder / "site.yml").write_text("- hosts: all")
    with pytest.raises(OperationError, match="a task failed"):
        lab.up("{on_failure: keep, machines: {a: {}, b: {}}, configure: [{playbook: site.yml, hosts: a}]}")
    assert [runs_after(), runs_after(), runs_after(replace=["b"]), runs_after(replace=["a"])] == [2, 2, 2, 3]
    (lab.folder / "site.yml").write_text("- hosts: all # edited")
    assert runs_after() == 4
