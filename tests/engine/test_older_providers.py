"""A plug-in that knows only the first release's protocol keeps working, and is safe. Do not modernise it."""

import math
from typing import ClassVar

import pytest

from encamp.errors import InputError
from encamp.provider import Kind, Observed, Provider, Resource, reference
from encamp.service.service import Service
from encamp.testing import ProviderContract
from encamp.testing._cloud import MemoryCloud

FILE = """
name: lab
providers: {old: {}}
defaults: {ready: none}
volumes: {data: {}}
machines: {db: {volumes: [%s]}, web: {volumes: [%s]}}
"""


class OldKind(Kind):
    relabels = stoppable = True

    def described(self, thing, phase):
        return Observed(thing.id, phase, dict(thing.labels), {"address": "192.0.2.1"}, raw={"handle": thing.id})

    async def observe(self, query):
        cloud = self.provider.cloud
        return [self.described(*each) for each in cloud.listing(self.name, query.labels, cloud.clock())]

    async def create(self, request):
        cloud = self.provider.cloud
        thing = cloud.create(request, cloud.clock())
        return self.described(thing, thing.phase(cloud.clock()))

    async def update(self, request, observed):
        self.provider.cloud.update(request, observed.raw["handle"], self.provider.cloud.clock())

    async def delete(self, observed):
        handle = observed.raw["handle"] if self.provider.needs_raw else observed.id
        self.provider.cloud.delete(handle, self.provider.cloud.clock())


class OldVolume(OldKind):
    name = "volume"

    def expand(self, declared):
        return [Resource(declared.key, "volume")]


class OldMachine(OldKind):
    name = "machine"
    understands = frozenset({"volumes"})
    outputs = frozenset({"address"})

    def expand(self, declared):
        yield Resource(declared.key, "machine")
        for disk in declared.settings.volumes:
            volume = f"volumes.{disk.volume}"
            spec = {"needs": [reference(declared.key), reference(volume)]}
            yield Resource(f"links.{declared.name}-{disk.volume}", "link", spec, (volume,), declared.key)


class OldLink(OldKind):
    name = "link"


class OldProvider(Provider):
    kinds: ClassVar = {"volume": OldVolume, "machine": OldMachine, "link": OldLink}
    needs_raw = True

    async def diagnose(self):
        return "as it was"


class TestOldProvider(ProviderContract):
    file = FILE % ("data", "")

    @pytest.fixture
    def contract_provider(self):
        return type("Old", (OldProvider,), {"cloud": MemoryCloud(), "grace": 0.05, "pace": (0.01, 0.05)})


@pytest.fixture
def old(lab):
    provider = type("Old", (OldProvider,), {"cloud": lab.cloud})
    lab.services["state"] = Service(lab.folder / "state", lab.events.append, {"old": provider}, lab.time)
    (lab.folder / "encamp.yaml").write_text(FILE % ("data", ""))
    lab.up()
    lab.wait(600)
    return provider


@pytest.mark.parametrize("key", ["volumes.data", "machines.db", "links.db-data"])
def test_a_few_short_listings_lose_and_leak_nothing(lab, old, key):
    before = lab.ids()
    lab.things()[key].hidden = 3
    assert (lab.up().status, lab.ids()) == ("ready", before)
    lab.things()[key].hidden = 3
    assert (lab.down().status, lab.things()) == ("down", {})


def test_what_is_never_listed_is_deleted_by_id(lab, old):
    old.needs_raw = False
    lab.things()["machines.web"].hidden = math.inf
    assert (lab.down().status, lab.things()) == ("down", {})


def test_what_is_really_gone_is_made_again_or_forgotten(lab, old):
    for command, status in ((lab.up, "ready"), (lab.down, "down")):
        lab.cloud.force(lab.things()["machines.web"], None)
        assert command().status == status
    assert lab.things() == {}


def test_its_links_move_and_are_replaced_without_costing_a_machine(lab, old):
    before = {key: each for key, each in lab.ids().items() if key.startswith("machines.")}
    (lab.folder / "encamp.yaml").write_text(FILE % ("", "data"))
    lab.up()
    lab.up(replace=["data"])
    assert before.items() < lab.ids().items()
    assert sorted(lab.things()) == ["links.web-data", "machines.db", "machines.web", "volumes.data"]


def test_its_kinds_hold_data_since_they_do_not_say(lab, old):
    lab.cloud.force(lab.things()["links.db-data"], "failed")
    with pytest.raises(InputError, match="must be replaced"):
        lab.up()
