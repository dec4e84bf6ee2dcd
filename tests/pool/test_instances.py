"""Counted bookings. tests/store has the race for them, and tests/real/blazar has the cloud."""

import dataclasses
import json
import random
from collections import Counter
from contextlib import suppress

import pytest

from encamp.errors import InputError, NoCapacityError
from encamp.pool import host_changes, reassignment, reservations, rule_changes
from encamp.pool.model import APART, TOGETHER, Ask, Holder, Shape
from encamp.providers.openstack import OpenStackProvider
from encamp.spec.blueprint import compile_manifest
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Source
from tests.pool.test_blazar import SMALL, Api

HOSTS = {"a": Shape(8, 8192, 100), "b": Shape(8, 4096, 100), "c": Shape(4, 8192, 20)}


def instances(count, vcpus=2, memory=1024, disk=0, affinity=None, key="k"):
    shape = Shape(vcpus, memory, disk)
    return Ask(key, count, count, size=str(shape), shape=shape, affinity=affinity)


def change_host(ledger, name, **properties):
    host_changes.put(ledger, host_changes.changed(ledger, name, {key: str(value) for key, value in properties.items()}))


@pytest.fixture
def book(ledger):
    for name, shape in HOSTS.items():
        change_host(ledger, name, **shape._asdict())

    def reserve(start, end, *asks, held=()):
        with ledger.connection.begin_nested():
            return reservations.reserve(ledger, Holder(None, "job", "ann"), asks, start, end, held)

    return reserve


def left_at(bookings, time):
    """By adding up one second, which owes nothing to the code under test."""
    left = {name: list(shape) for name, shape in HOSTS.items()}
    for booking, start, end in bookings:
        for host in booking.hosts.values() if start <= time < end else ():
            left[host] = [has - takes for has, takes in zip(left[host], booking.ask.shape or HOSTS[host], strict=True)]
    return left


def would_fit(bookings, ask, start, end):
    moments = [left_at(bookings, time) for time in range(start, end)]
    counts = [
        min(left[host][part] // takes for left in moments for part, takes in enumerate(ask.shape or shape) if takes)
        for host, shape in HOSTS.items()
    ]
    return {None: sum(counts), TOGETHER: max(counts), APART: sum(map(bool, counts))}[ask.affinity] >= ask.least


@pytest.mark.parametrize("seed", range(4))
def test_no_host_is_overbooked_and_nothing_that_fits_is_refused_or_offered_late(ledger, book, seed):
    dice, outcomes = random.Random(seed), Counter()
    for _ in range(40):
        ask = instances(
            dice.randint(1, 4), *map(dice.choice, ([1, 2, 3], [512, 3000], [0, 15], [None, TOGETHER, APART]))
        )
        ask, start, length = dice.choice([ask, ask, Ask("k", 1, 1)]), dice.randint(1, 20), dice.randint(1, 6)
        before = [(each, each.start, each.end) for each in ledger.bookings()]
        first = next((at for at in range(start, 40) if would_fit(before, ask, at, at + length)), None)
        assert reservations.earliest_start(ledger, [ask], length, start) == first
        try:
            outcomes["booked"] += len(book(start, start + length, ask))
            assert first == start
        except NoCapacityError:
            outcomes["refused"] += 1
            assert first != start
        with suppress(NoCapacityError):
            for held in dice.sample(ledger.bookings(), min(len(before), 1)):
                outcomes["longer"] += len(book(held.start, held.end + 1, held.ask, held=[held]))
        after = [(each, each.start, each.end) for each in ledger.bookings()]
        assert min(part for time in range(40) for left in left_at(after, time).values() for part in left) >= 0
        for each, _, _ in after:
            assert len(each.hosts) == each.ask.least
            spread = {TOGETHER: 1, APART: each.ask.least}
            assert len(set(each.hosts.values())) == spread.get(each.ask.affinity, len(set(each.hosts.values())))
    assert min(outcomes[each] for each in ("booked", "refused", "longer")) > 3


def hosts_of(ledger):
    return ["".join(each.hosts.values()) for each in ledger.bookings()]


def test_partly_booked_hosts_fill_first_and_whole_hosts_in_the_same_lease_are_spared(ledger, book):
    book(1, 9, dataclasses.replace(instances(1), where="name == b"))
    book(2, 9, instances(4))
    book(10, 20, instances(4), Ask("whole", 1, 1, "name == a"))
    assert hosts_of(ledger) == ["b", "bbba", "bbbb", "a"]


def test_scheduled_instances_make_way_and_running_ones_stay(ledger, book):
    [running], _ = book(0, 10, instances(3)), book(10, 20, instances(2, affinity=TOGETHER))
    [running] = book(0, 15, running.ask, held=ledger.bookings(id=running.id))
    assert hosts_of(ledger) == ["aaa", "bb"]
    reassignment.plan_maintenance(ledger, ["b"], 12, 13, "", "root")
    assert hosts_of(ledger) == ["aaa", "cc", "b"]
    with pytest.raises(NoCapacityError, match="a is held by job"):
        reassignment.plan_maintenance(ledger, ["c", "a"], 1, 11, "", "root")
    with pytest.raises(InputError, match="its size and affinity cannot change"):
        book(0, 15, instances(3, vcpus=1), held=[running])
    reassignment.quarantine(ledger, ["c"], "smoke")
    assert (hosts_of(ledger), len(ledger.degraded())) == (["aaa", "", "b"], 1)
    host_changes.release(ledger, ["c"])
    assert (hosts_of(ledger), ledger.degraded()) == (["aaa", "cc", "b"], [])


def test_the_rules_and_a_hosts_size_respect_instances(ledger, book):
    book(10, 20, instances(2)), book(15, 25, instances(2)), book(22, 30, instances(2))
    rule_changes.change(ledger, {"gap": "5s"}, None)
    assert sorted({use[1:3] for use in ledger.uses_of("a")}) == [(10, 22), (15, 30), (22, 35)]
    with pytest.raises(InputError, match="too small for its bookings: 8 vCPUs"):
        change_host(ledger, "a", reserved_vcpus=1)
    rule_changes.change(ledger, {"max_host_hours": "1.1"}, None)
    book(3600, 7200, instances(4))  # one host's worth
    with pytest.raises(NoCapacityError, match=r"takes 0\.25 host-hours"):
        book(7300, 10900, instances(1))


def test_when_the_list_and_the_calendar_show_partly_booked_hosts(lab):
    lab.add(a="vcpus=10 memory_mb=8GiB", b="vcpus=8 memory_mb=8192")
    api = Api(lab)
    api.lease("00:00", "02:00", SMALL)
    api.close()
    asking = ("when", "--for", "1h", "--cpus", "2", "--memory", "1 GiB", "--count")
    assert "on a (3 instances, partly booked), b (1 instance)" in lab.run("pool", *asking, "4").stdout
    assert lab.pool(*asking, "5", "--affinity", "together")["start"] == "2090-01-02T02:00:00Z"
    assert "have 9 places" in lab.run("pool", *asking, "10", status=3).stderr
    assert "either --size" in lab.run("pool", *asking, "1", "--size", "small", status=2).stderr
    assert lab.pool("when", "--for", "1h")["hosts"] == ["b"]
    assert lab.statuses() == {"a": "partial", "b": "free"}
    assert "6 vCPUs, 7680MiB and 0GiB of disk are left" in lab.run("pool", "list").stdout
    drawn = lab.run("pool", "calendar").stdout
    assert all(part in drawn for part in ("a  +++", "b  ...", "a (1 instance)", "4 vCPUs, 512MiB"))


def compiled(tmp_path, booking, **machine):
    file = {"providers": {"lab": {"type": "openstack", "defaults": {"image": "i", "size": "big"}}}}
    file |= {"ttl": "1h", "bookings": {"b": booking}, "machines": {"m": {"booking": "b", **machine}}}
    (tmp_path / "encamp.yaml").write_text(json.dumps(file))
    catalog = Catalog(tmp_path, {"openstack": OpenStackProvider})
    return compile_manifest(Source(tmp_path).manifest({}, {}), catalog, lambda *_: "ssh-ed25519 AAAA")


def test_a_machine_takes_its_size_from_a_booking_of_instances_and_no_hint(tmp_path):
    blueprint = compiled(tmp_path, {"count": 2, "cpus": 2, "memory": "1.5G", "disk": "9 GB", "affinity": "apart"})
    ask, machine = blueprint.asks["bookings.b"], blueprint.graph({})["machines.m"]
    assert (ask.least, ask.shape, ask.affinity) == (2, (2, 1536, 9), APART)
    assert (machine.spec["size"], machine.spec["booking"], machine.uses) == (
        "${bookings.b.size}",
        None,
        ("bookings.b",),
    )


@pytest.mark.parametrize(
    ("booking", "machine", "said"),
    [
        ({"cpus": 2}, {}, "need both `cpus` and `memory`"),
        ({"size": "small", "disk": "1G"}, {}, "give only one of"),
        ({"affinity": "apart"}, {}, "`affinity` is for instances"),
        ({"size": "small"}, {"size": "small"}, "machines.m.size: comes from its booking"),
        ({"size": "small"}, {"count": 2}, "bookings.b.count: is 1, and 2 machines"),
        ({"floating_network": "public"}, {}, "public_ip: ${bookings.b.addresses.0}"),
    ],
)
def test_a_faulty_booking_is_refused_at_its_line(tmp_path, booking, machine, said):
    with pytest.raises(InputError) as refused:
        compiled(tmp_path, booking, **machine)
    assert said in str(refused.value)
