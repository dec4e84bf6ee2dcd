"""What the same file puts on its own cluster, with the cloud `spare` in the place of Kubernetes."""

import asyncio

import pytest

from encamp.errors import InputError, TransientError
from encamp.model import Phase
from encamp.provider import Settings
from encamp.testing._memory import provider_for

FILE = """
    clusters: {k8s: {template: own, nodes: 2}}
    volumes: {data: {}}
    machines: {app: {provider: k8s, volumes: [data]}}
    outputs: {where: "${machines.app.address}"}
"""


class Reach(Settings):
    kubeconfig: tuple[str, ...]
    server: str
    namespace: str
    cloud: str = "spare"


@pytest.fixture
def guests(lab, plane):
    provider = provider_for(spare=lab.spare)
    provider.Options = Reach
    lab.service().clouds.catalog._classes["kubernetes"] = provider
    return lambda: {key: thing.id for key, thing in lab.things(lab.spare).items()}


@pytest.mark.parametrize(("stopped", "kept"), [("k8s-node-1", 3), ("k8s-*", 1)])
def test_an_up_while_the_cluster_is_stopped_leaves_what_is_on_it_alone(lab, guests, stopped, kept):
    lab.up(FILE)
    before = guests()
    lab.run(lab.service().stop("lab", [stopped]))
    assert lab.up().status == "stopped"
    assert (len(guests()), guests().items() <= before.items()) == (kept, True)
    started = lab.run(lab.service().start("lab"))
    assert (started.status, started.outputs) == ("ready", {"where": started.machines[0].address})
    assert (len(guests()), guests()["volumes.data"]) == (3, before["volumes.data"])


@pytest.mark.parametrize("phase", [None, Phase.STOPPED])
def test_a_master_lost_behind_our_back_is_mended_before_its_api_is_asked(lab, guests, phase):
    lab.up(FILE)
    before = guests()
    lab.cloud.force(lab.things()["machines.k8s-master-1"], phase)
    lab.wait(60)
    lab.spare.fail("observe", "", TransientError("connection refused"))
    assert lab.status().status == "degraded"

    async def answer_once_it_is_back():
        await asyncio.sleep(10)
        if lab.things()["machines.k8s-master-1"].phase(lab.time()) == Phase.READY:
            lab.spare.mishaps.clear()

    assert (lab.run(lab.starting(), answer_once_it_is_back())[0].status, guests()) == ("ready", before)


def test_a_volume_cannot_be_promised_to_outlive_its_cluster(lab, guests):
    with pytest.raises(InputError, match=r"volumes.data.retain: .*goes with the cluster k8s"):
        lab.up(FILE.replace("data: {}", "data: {retain: true}"))
    assert not lab.changes()
