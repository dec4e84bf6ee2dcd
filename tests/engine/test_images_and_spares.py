"""Images and spares beside late listings and other commands."""

import asyncio
from types import SimpleNamespace

import pytest

from encamp.client.spares import Spares
from encamp.errors import InputError, OperationError, PermanentError
from encamp.images import usage
from encamp.model import Phase
from encamp.service.service import UpOptions
from tests.engine.logins import logins

FILE = """
images: {base: {from: linux, configure: [{shell: prepare}]}}
machines: {web: {image: "${images.base.id}"}}
"""


@pytest.fixture(autouse=True)
def _logins(lab):
    with logins(lab.cloud):
        yield


def built(lab):
    """Leaves an image that nothing uses, and returns it with its holder's name."""
    lab.up(FILE)
    lab.down()
    [image] = lab.cloud.alive()
    return image, image.labels["encamp.env"]


def test_two_ups_at_once_build_one_sealed_image(lab):
    lab.write(FILE)
    lab.run(lab.starting(name="one"), lab.starting(name="two"))
    assert [each.contents for each in lab.cloud.alive() if each.kind != "marker"] == ["prepare;sealed;"] * 3


def test_a_failed_build_leaves_nothing(lab):
    with pytest.raises(OperationError, match="it is broken"):
        lab.up(FILE.replace("prepare", "broken"))
    assert lab.things() == {}


def test_an_image_that_a_late_listing_shows_as_unfinished_is_kept(lab):
    lab.up(FILE)
    [image] = lab.cloud.alive("image")
    lab.cloud.force(image, Phase.PENDING)
    lab.up(name="second")
    assert lab.cloud.alive("image") == [image]


def test_an_image_is_in_use_from_the_moment_that_an_up_has_found_it(lab):
    image, holder = built(lab)
    lab.cloud.fail("observe", "image", "hang", 1)

    async def delete():
        await asyncio.sleep(1)
        with pytest.raises(InputError, match="lab uses this image"):
            await lab.service().down(holder)

    async def kill():
        task = asyncio.ensure_future(lab.starting())
        await asyncio.sleep(5)
        task.cancel()
        await asyncio.wait([task])

    lab.run(kill(), delete())
    assert not image.doomed


def test_an_up_builds_anew_if_the_image_is_deleted_while_it_waits(lab, monkeypatch):
    image, holder = built(lab)
    monkeypatch.setattr(usage, "refuse_if_used", lambda context: None)  # it has looked just before the `up` came

    async def delete_slowly():
        async with lab.service().turn(holder, "down"):
            await asyncio.sleep(5)
        await lab.service().down(holder)

    lab.run(delete_slowly(), lab.starting())
    assert (image.doomed, len(lab.cloud.alive("image")), lab.status().status) == (True, 1, "ready")


def test_a_spare_whose_claim_fails_half_way_is_removed_by_the_next_refill(lab):
    lab.write("{spares: 1, machines: {web: {}}}")
    spares = Spares(lab.service(), lab.folder, UpOptions())
    lab.run(spares.fill())
    [first] = lab.cloud.alive("machine")
    lab.wait(60)
    lab.cloud.fail("create", "marker", PermanentError("it is forbidden"), 1)
    assert lab.run(spares.claim()) is None
    lab.run(spares.fill(at_once=False))
    assert (first.doomed, len(lab.cloud.alive("machine"))) == (True, 1)


@pytest.mark.parametrize("on_failure", ["abort", "keep"])
def test_a_refill_pauses_after_a_failure_and_leaves_that_to_be_seen(lab, monkeypatch, on_failure):
    monkeypatch.setattr("encamp.client.spares.time", SimpleNamespace(time=lab.time))
    lab.write(f"{{spares: 1, on_failure: {on_failure}, machines: {{web: {{}}}}}}")
    spares = Spares(lab.service(), lab.folder, UpOptions())
    lab.cloud.fail("create", "machines.web", PermanentError("it is forbidden"), 1)
    with pytest.raises(OperationError, match="it is forbidden"):
        lab.run(spares.fill())
    for wait, status in ((0, "failed"), (200, "failed"), (200, "ready")):
        lab.wait(wait)
        assert [each.status for each in lab.run(spares.fill(at_once=False)).spares] == [status]
