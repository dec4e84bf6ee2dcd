"""Rule 14: what holds data and has been ready goes only for a cause that its user gave."""

import pytest

from encamp.errors import InputError, OperationError, PermanentError
from encamp.model import Phase
from encamp.provider import Resource
from encamp.service.commands.power import Start
from encamp.service.commands.scale import Scale

SITE = "{volumes: {data: {size: %dGiB}}, machines: {db: {volumes: [data]}, web: {count: 2}%s}}"
SMALL = SITE % (1, "")


@pytest.mark.parametrize("command", [None, Scale({"web": 3}), Start()], ids=["up", "scale", "start"])
def test_a_machine_that_was_ready_and_shows_as_failed_is_replaced_only_when_named(lab, command):
    lab.up(SMALL)
    before = lab.ids()
    lab.cloud.force(lab.things()["machines.db"], Phase.FAILED)
    assert lab.plan().needs_replace == ["machines.db"]
    with pytest.raises(InputError, match="mend it in the cloud, or run `encamp up --replace db`"):
        lab.execute(command) if command else lab.up()
    assert lab.ids() == before
    assert "--replace" in lab.status().message


def test_replace_reaches_what_it_names_and_nothing_else_that_is_broken(lab):
    lab.up(SMALL)
    before = lab.ids()
    lab.cloud.force(lab.things()["machines.web-2"], Phase.FAILED)
    with pytest.raises(InputError, match="`encamp up --replace web-2`"):
        lab.up(replace=["db"])
    assert lab.ids() == before
    lab.up(replace=["web-2"])
    assert {key for key, each in lab.ids().items() if each != before[key]} == {"machines.web-2"}


def test_scale_removes_a_failed_machine_that_it_names(lab):
    lab.up(SMALL)
    lab.cloud.force(lab.things()["machines.web-1"], Phase.FAILED)
    status = lab.execute(Scale({"web": 1}, ["web-1"]))
    assert [each.name for each in status.machines] == ["db", "web-2"]


def test_an_aborted_up_that_grew_a_volume_says_so_and_no_later_command_takes_it_back(lab):
    lab.up(SMALL)
    lab.cloud.weather.build = 4
    lab.cloud.fail("build", "machines.new", "fail")
    with pytest.raises(OperationError, match=r"What was changed stays changed: volumes\.data \(size\)"):
        lab.up(SITE % (2, ", new: {}"))
    volume = lab.things()["volumes.data"]
    grown = dict(volume.spec)
    assert lab.status().status == "degraded"
    assert lab.execute(Scale({"web": 3})).status == "ready"
    assert (volume.spec, len(lab.times("update", "volumes.data"))) == (grown, 1)
    assert lab.plan(SITE % (2, "")).changes == []
    assert [(each.key, each.action) for each in lab.plan(SMALL).changes] == [("volumes.data", "update")]


@pytest.mark.parametrize("was_ready", [False, True])
def test_abort_keeps_what_an_earlier_command_made_ready(lab, was_ready):
    if was_ready:
        lab.up("machines: {web: {count: 2}}")
    lab.cloud.fail("build", "machines.new", "fail")
    with pytest.raises(OperationError):
        lab.up(SITE % (1, ", new: {}"), keep_on_failure=True)
    before = {key: each for key, each in lab.ids().items() if key != "machines.new"}
    with pytest.raises(OperationError, match="there may be work on it"):
        lab.up()
    assert lab.ids() == before
    if was_ready:  # the stored file is the old one again, which lacks them
        lab.execute(Scale({"web": 3}))
        assert before.items() < lab.ids().items()
    lab.up("machines: {web: {count: 2}}")
    assert "machines.db" not in lab.things()


def test_an_entry_that_leaves_the_file_outlasts_an_up_that_fails(lab):
    lab.up(SMALL)
    before = lab.ids()
    lab.cloud.fail("create", "machines.new", PermanentError("400"))
    with pytest.raises(OperationError):
        lab.up("machines: {new: {}}")
    assert lab.ids() == before


@pytest.mark.parametrize(
    ("volume", "then"),
    [
        ("{}", "{volumes: {data: {}}, machines: {db: {}}}"),
        ("{}", "machines: {db: {}}"),  # it goes only once the rest is ready, and an abort would go back to it
        ("{retain: true}", "machines: {db: {}}"),
        ("{retain: true}", "down"),
        ("{external: true}", "down"),
    ],
)
def test_a_volume_that_stays_is_never_detached_by_force(lab, volume, then):
    lab.cloud.plant("volume", "data")
    lab.up(f"{{volumes: {{data: {volume}}}, machines: {{db: {{volumes: [data]}}}}}}")
    link = lab.things()["attachments.db-data"]
    link.busy = True
    with pytest.raises(OperationError, match="unmount it first"):
        lab.down() if then == "down" else lab.up(then)
    assert (link.doomed, lab.cloud.count("force").total()) == (False, 0)


@pytest.mark.parametrize("retain", [False, True])
def test_a_volume_that_is_being_destroyed_is_detached_by_force_after_a_plain_try(lab, retain):
    lab.up(f"{{volumes: {{data: {{retain: {retain}}}}}, machines: {{db: {{volumes: [data]}}}}}}")
    lab.things()["attachments.db-data"].busy = True
    assert (lab.down(purge=retain).status, lab.things()) == ("down", {})
    assert lab.times("force", "attachments.db-data")[0] >= lab.times("delete", "attachments.db-data")[0] + 10


def _upgrade(lab, added):
    """From now on a machine's spec also has what `added` gives for its settings."""
    kind = lab.service().clouds.catalog.provider_class("memory").kinds["machine"]
    expand = kind.expand

    def expand_more(self, declared):
        for each in expand(self, declared):
            spec = {**each.spec, **added(declared.settings)} if each.key == declared.key else each.spec
            yield Resource(each.key, each.kind, spec, each.uses, each.part_of)

    kind.expand = expand_more


@pytest.mark.parametrize("command", [None, Scale({"web": 3})], ids=["up", "scale"])
def test_a_key_that_a_release_adds_to_a_spec_replaces_nothing(lab, command):
    lab.up(SMALL)
    before = lab.ids()
    _upgrade(lab, lambda settings: {"config_drive": True, "routes": []})
    assert lab.plan().changes == []
    lab.execute(command) if command else lab.up()
    assert before.items() <= lab.ids().items()
    assert lab.plan().changes == []


def test_a_key_that_an_edit_adds_or_changes_still_needs_replace(lab):
    lab.up("machines: {db: {}, web: {}}")
    _upgrade(lab, lambda settings: {"login": settings.user or "root"} | ({"domain": "x"} if settings.domain else {}))
    plan = lab.plan("machines: {db: {user: admin}, web: {domain: example.test}}")
    assert [each.reason for each in plan.changes] == ["login changed", "domain changed"]
    assert plan.needs_replace == ["machines.db", "machines.web"]
