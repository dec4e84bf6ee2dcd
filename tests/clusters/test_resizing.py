import asyncio
from contextlib import suppress

import pytest

from encamp.clusters.records import ClusterRecords
from encamp.errors import InputError, OperationError

FILE = "clusters: {k8s: {template: own, nodes: %d, timeout: 5m}}"


def scale(lab, count, *remove):
    return lab.run(lab.service().scale("lab", {"k8s": count}, remove))


def nodes(lab):
    return sorted(int(key[-1]) for key in lab.things() if "-node-" in key)


def test_growing_changes_the_count_alone(lab, plane):
    lab.up(FILE % 2)
    before = lab.ids()
    (cluster,) = scale(lab, 3).clusters
    assert before.items() < lab.ids().items()
    assert (cluster.status, cluster.nodes.wanted, cluster.nodes.actual) == ("ready", 3, 3)
    assert list(cluster.node_addresses) == plane.given[1]["cluster_nodes"] == ["k8s-node-1", "k8s-node-2", "k8s-node-3"]
    assert plane.given[0]["cluster_ca_key"] == plane.given[1]["cluster_ca_key"]
    assert not lab.plan().changes


@pytest.mark.parametrize("by", ["scale", "file"])
def test_shrinking_takes_empty_nodes_whatever_the_namespace(lab, plane, by):
    lab.up(FILE % 4)
    plane.run("agent", "k8s-node-1", owner="DaemonSet")
    plane.run("static", "k8s-node-1", **{"kubernetes.io/config.mirror": "x"})
    plane.run("job", "k8s-node-3", phase="Succeeded")
    plane.run("dns", "k8s-node-2", namespace="kube-system")
    plane.run("web", "k8s-node-4")
    scale(lab, 2) if by == "scale" else lab.up(FILE % 2)
    assert nodes(lab) == [2, 4]
    assert sorted(plane.nodes) == ["k8s-master-1", "k8s-node-2", "k8s-node-4"]
    assert len(plane.pods) == 5
    assert not lab.plan().changes


def test_a_new_count_in_the_file_keeps_the_nodes_that_a_scale_chose(lab, plane):
    lab.up(FILE % 3)
    scale(lab, 1, "k8s-node-1", "k8s-node-2")
    kept = lab.ids()
    lab.up(FILE % 1)
    assert (lab.ids(), lab.plan().overrides) == (kept, [])


def test_a_named_node_goes_first_and_is_drained_before_its_machine_is_deleted(lab, plane):
    address = lab.up(FILE % 3).clusters[0].node_addresses["k8s-node-1"]
    plane.run("web", "k8s-node-1")
    plane.protected.add("web")

    async def relent():
        await asyncio.sleep(60)
        assert (nodes(lab), plane.cordoned()) == ([1, 2, 3], ["k8s-node-1"])
        (cluster,) = (await lab.service().status("lab")).clusters
        assert (cluster.status, cluster.nodes.wanted, cluster.nodes.actual) == ("updating", 2, 3)
        plane.protected.clear()

    lab.run(lab.service().scale("lab", {"k8s": 2}, [address]), relent())
    assert plane.log == [("mark", "k8s-node-1"), ("evict", "web"), ("delete", "k8s-node-1")]
    assert nodes(lab) == [2, 3]


def test_a_node_that_is_replaced_is_drained_first_and_then_takes_work_again(lab, plane):
    lab.up(FILE % 2)
    before = lab.ids()
    plane.run("web", "k8s-node-1")
    plane.protected.add("web")

    async def relent():
        await asyncio.sleep(60)
        assert (lab.ids(), plane.cordoned()) == (before, ["k8s-node-1"])
        plane.protected.clear()

    lab.run(lab.starting(replace=["k8s-node-1"]), relent())
    assert [key for key, made in lab.ids().items() if made != before[key]] == ["machines.k8s-node-1"]
    assert (plane.pods, plane.cordoned(), lab.plan().changes) == ([], [], [])


def test_a_replacement_waits_for_a_budget_but_not_for_an_api_that_is_gone(lab, plane):
    file = "clusters: {k8s: {template: own, ready: none}}"
    lab.up(file)
    before = lab.ids()
    plane.run("db", "k8s-node-1")
    plane.protected.add("db")
    with pytest.raises(OperationError, match="default/db"):
        lab.up(replace=["k8s-node-1"])
    assert (lab.ids(), plane.cordoned()) == (before, [])
    plane.is_up = False
    lab.up(replace=["k8s-node-1"])
    assert (lab.ids() != before, "replacing k8s-node-1 undrained" in lab.warnings()) == (True, True)


def test_a_drain_that_times_out_says_so_keeps_the_node_and_can_be_tried_again(lab, plane):
    lab.up(FILE % 2)
    plane.run("db", "k8s-node-2")
    plane.protected.add("db")
    with pytest.raises(OperationError, match=r"timed out after 5m: draining k8s-node-2.*default/db.*budget"):
        scale(lab, 1, "k8s-node-2")
    (cluster,) = lab.status().clusters
    assert (cluster.status, "default/db" in cluster.reason) == ("failed", True)
    assert (nodes(lab), plane.cordoned()) == ([1, 2], [])
    plane.protected.clear()
    assert scale(lab, 1, "k8s-node-2").clusters[0].status == "ready"
    assert nodes(lab) == [1]


@pytest.mark.parametrize("then", ["up", "scale", "undo"])
def test_a_resize_that_is_cut_short_goes_on(lab, plane, then):
    lab.up(FILE % 3)
    plane.run("db", "k8s-node-1")
    plane.protected.add("db")
    with pytest.raises(TimeoutError):
        lab.run(asyncio.wait_for(lab.service().scale("lab", {"k8s": 2}, ["k8s-node-1"]), 30))
    plane.protected.clear()
    {"up": lab.up, "scale": lambda: scale(lab, 2, "k8s-node-1"), "undo": lambda: scale(lab, 3)}[then]()
    assert (nodes(lab), plane.cordoned()) == ([1, 2, 3] if then == "undo" else [2, 3], [])


def test_with_the_api_gone_nothing_is_deleted_undrained_unless_the_file_says_so_and_down_works(lab, plane):
    lab.up(FILE % 2)
    plane.is_up = False
    with pytest.raises(OperationError, match=r"cannot drain.*`drain: false`"):
        scale(lab, 1)
    assert nodes(lab) == [1, 2]
    lab.up("clusters: {k8s: {template: own, nodes: 1, drain: false, ready: none}}")
    assert nodes(lab) == [1]
    lab.down()
    assert not lab.things()


def test_the_node_of_a_growth_that_was_undone_is_forgotten(lab, plane):
    lab.up(FILE % 1)
    plane.joins_ready = False
    with pytest.raises(OperationError, match="timed out after 5m: waiting for k8s-node-2 to be Ready: no pod network"):
        scale(lab, 2)
    assert nodes(lab) == [1]
    assert lab.up().clusters[0].status == "ready"
    assert sorted(plane.nodes) == ["k8s-master-1", "k8s-node-1"]


def test_any_other_change_is_refused_by_name(lab, plane):
    lab.up(FILE % 1)
    changes = lab.changes()
    with pytest.raises(InputError) as caught:
        lab.up("clusters: {k8s: {template: own, nodes: 2, masters: 3, parameters: {flavor: large}}}")
    named = [problem.message.partition(":")[0] for problem in caught.value.problems]
    assert named == ["clusters.k8s.masters", "clusters.k8s.parameters.flavor"]
    with pytest.raises(InputError, match="masters of k8s cannot change"):
        lab.run(lab.service().scale("lab", {"k8s-master": 3}))
    with pytest.raises(InputError, match="k8s-node-7: it is no node of k8s"):
        scale(lab, 0, "k8s-node-7")
    assert lab.changes() == changes


def test_a_stopped_cluster_says_so_and_is_not_resized(lab, plane):
    lab.up(FILE % 2)
    assert lab.run(lab.service().stop("lab")).clusters[0].status == "stopped"
    with pytest.raises(InputError, match="k8s is stopped"):
        scale(lab, 1)
    with pytest.raises(InputError, match="k8s is stopped"):
        scale(lab, 2, "k8s-node-1")
    assert lab.run(lab.service().start("lab")).clusters[0].status == "ready"


def test_a_node_deleted_behind_our_back_shows_in_the_actual_count(lab, plane):
    lab.up(FILE % 2)
    lab.cloud.delete(lab.ids()["machines.k8s-node-2"], lab.time())
    lab.wait(60)
    (cluster,) = lab.status().clusters
    assert (cluster.status, cluster.nodes.wanted, cluster.nodes.actual) == ("degraded", 2, 1)
    assert lab.up().clusters[0].nodes.actual == 2


def test_a_leaving_node_keeps_its_volume_until_it_is_drained(lab, plane):
    lab.up("""
        volumes: {data-1: {}, data-2: {}}
        clusters: {k8s: {template: own, nodes: 2, timeout: 5m, node: {volumes: ["data-${index}"]}}}
    """)
    before = lab.ids()
    plane.run("db", "k8s-node-2")
    plane.protected.add("db")
    with pytest.raises(OperationError, match="draining k8s-node-2"):
        scale(lab, 1, "k8s-node-2")
    assert lab.ids() == before


@pytest.mark.parametrize("failing", ["package", "readiness"])
def test_a_node_whose_shrink_failed_after_the_drain_takes_work_again(lab, plane, failing):
    lab.up(FILE % 2)
    if failing == "package":
        plane.failure = "no"
    else:
        plane.join("k8s-node-1", ready=False)
    with pytest.raises(OperationError):
        scale(lab, 1, "k8s-node-2")
    assert "k8s-node-2" in plane.nodes
    plane.failure = None
    plane.join("k8s-node-1")
    assert (lab.up().clusters[0].status, nodes(lab), plane.cordoned()) == ("ready", [1, 2], [])


def test_an_address_that_several_nodes_share_names_none_of_them(lab, plane, monkeypatch):
    lab.up(FILE % 2)
    monkeypatch.setattr(
        ClusterRecords, "addresses", lambda *_: dict.fromkeys(["k8s-node-1", "k8s-node-2"], "127.0.0.1")
    )
    with pytest.raises(InputError, match="k8s-node-1, k8s-node-2"):
        scale(lab, 1, "127.0.0.1")


@pytest.mark.parametrize("seconds", [0.3, 1, 2, 4, 7])
def test_a_shrink_cut_short_at_any_time_resumes_and_deletes_only_the_drained_node(lab, plane, seconds):
    weather = lab.cloud.weather
    weather.latency, weather.build, weather.lag = 1, 3, 4
    lab.up(FILE % 3)
    before = lab.ids()
    plane.run("web", "k8s-node-1")
    with suppress(TimeoutError):
        lab.run(asyncio.wait_for(lab.service().scale("lab", {"k8s": 2}, ["k8s-node-1"]), seconds))
    assert not (plane.pods and lab.times("delete", "machines.k8s-node-1"))
    assert lab.up().status == "ready"
    if plane.pods:  # it had not begun
        scale(lab, 2, "k8s-node-1")
    del before["machines.k8s-node-1"]
    assert (lab.ids(), plane.pods, plane.cordoned(), len(plane.nodes)) == (before, [], [], 3)


def test_a_node_that_has_stood_is_kept_over_one_that_a_failed_growth_only_wanted(lab, plane):
    lab.up(FILE % 2)
    scale(lab, 1, "k8s-node-1")
    kept, plane.failure = lab.ids(), "kubeadm refused"
    with pytest.raises(OperationError, match="kubeadm refused"):
        lab.up(FILE % 3)
    plane.failure = None
    lab.up(FILE % 1)
    assert lab.ids() == kept
