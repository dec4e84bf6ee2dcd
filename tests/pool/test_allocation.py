"""The allocator and the search for a window, against oracles that try everything."""

import itertools
import random

import pytest
import sqlalchemy as sa

from encamp.errors import NoCapacityError
from encamp.pool import allocation, reassignment, reservations, rule_changes
from encamp.pool.allocation import Demand, Displaced
from encamp.pool.model import ACTIVE, MAINTENANCE, Ask, Booking, Holder, PoolHost
from encamp.store import tables

HOSTS = "abcde"


def most_hosts(demands):
    """The most that any assignment gives out, or None if there is no assignment."""
    takers = [[None, *(n for n, demand in enumerate(demands) if host in demand.hosts)] for host in HOSTS]
    return max(
        (
            len(choice) - choice.count(None)
            for choice in itertools.product(*takers)
            if all(demand.least <= choice.count(n) <= demand.most for n, demand in enumerate(demands))
        ),
        default=None,
    )


def some_demands(dice):
    leasts = [dice.choice((1, 1, 2)) for _ in range(dice.randint(1, 3))]
    return [Demand(dice.sample(HOSTS, dice.randint(1, 5)), least, least + dice.randint(0, 2)) for least in leasts]


def free_for(demands, held, start, end):
    busy = {host for host, since, until in held if since < end and start < until}
    return [Demand([host for host in each.hosts if host not in busy], each.least, each.most) for each in demands]


def first_fit(demands, held, after, length):
    times = range(after, max([after, *(until for _, _, until in held)]) + 1)
    return next((time for time in times if most_hosts(free_for(demands, held, time, time + length))), None)


def test_an_assignment_is_found_whenever_there_is_one_and_is_as_full_as_any():
    outcomes = set()
    for seed in range(1500):
        demands = some_demands(random.Random(seed))
        found, best = allocation.assign(demands), most_hosts(demands)
        outcomes.add(best)
        assert (found and len({*itertools.chain(*found)})) == best, seed
        for demand, hosts in zip(demands, found or (), strict=bool(found)):
            assert demand.least <= len(hosts) <= demand.most
            assert set(hosts) <= set(demand.hosts)
        assert sum(map(len, found or ())) == (best or 0)
    assert outcomes == {None, 1, 2, 3, 4, 5}


def test_thousands_of_demands_can_all_make_way():
    demands = [Demand([f"h{number}", f"h{number + 1}"], 1, 1) for number in range(2000)]
    assert allocation.assign([*demands, Demand(["h0"], 1, 1)]) == [*([each.hosts[1]] for each in demands), ["h0"]]


def test_the_earliest_window_is_the_first_that_fits():
    waited = 0
    for seed in range(500):
        dice = random.Random(seed)
        demands, held = some_demands(dice), []
        for host in HOSTS:
            edges = sorted(dice.choices(range(25), k=2 * dice.randint(0, 4)))
            held += [
                (host, since, until) for since, until in zip(edges[::2], edges[1::2], strict=True) if since < until
            ]
        after, length = dice.randint(0, 10), dice.randint(1, 6)
        found = allocation.earliest(demands, sorted(held, key=lambda each: each[1]), after, length)
        assert found == first_fit(demands, held, after, length), seed
        waited += bool(found and found > after)
    assert waited > 200


def test_displaced_bookings_are_rehoused_whenever_they_can_be():
    def clash(places, hosts):
        pairs = itertools.combinations(zip(places, hosts, strict=True), 2)
        return any(here == there and a.start < b.end and b.start < a.end for (a, here), (b, there) in pairs)

    for seed in range(500):
        dice = random.Random(seed)
        starts = dice.choices(range(6), k=dice.randint(1, 5))
        places = [Displaced(at, at + dice.randint(1, 4), dice.sample("abc", dice.randint(1, 3))) for at in starts]
        possible = any(not clash(places, hosts) for hosts in itertools.product(*(each.hosts for each in places)))
        found = allocation.rehouse(places)
        assert (found is not None) == possible, seed
        assert not (found and clash(places, found))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_history_keeps_every_promise(ledger, seed):
    """New bookings, changed windows and maintenance, through the real tables."""
    dice, gap = random.Random(seed), seed % 3
    for host in HOSTS:
        ledger.put_host(PoolHost(host, {"name": host, "size": str(dice.randint(1, 3))}))
    rule_changes.change(ledger, {"gap": f"{gap}s"}, None)
    for number in range(50):
        before = ledger.bookings()
        held = [(host, each.start, ledger.until(each)) for each in before for host in each.hosts.values()]
        start, length = dice.randint(1, 40), dice.randint(1, 8)
        names = sorted({each.holder.name for each in before if each.state != MAINTENANCE})
        mine = [each for each in before if each.holder.name == dice.choice(names)][:1] if names and number % 3 else []
        mine = [each for each in before if mine and each.holder == mine[0].holder]
        asks = [each.ask for each in mine] or [
            Ask(f"ask-{n}", least, least + dice.randint(0, 1), f"size {dice.choice(['>=', '<='])} 2")
            for n, least in enumerate(dice.choices((1, 2), k=dice.randint(1, 2)))
        ]
        demands = [Demand(ledger.matching(ask), ask.least, ask.most) for ask in asks]
        if not mine and most_hosts(demands):
            assert reservations.find_opening(ledger, asks, length, start).start == first_fit(
                demands, held, start, length + gap
            )
        try:
            with ledger.connection.begin_nested():
                if number % 10 == 9:
                    reassignment.plan_maintenance(ledger, [dice.choice(HOSTS)], start, start + length, "", "root")
                else:
                    holder = mine[0].holder if mine else Holder(None, f"lease-{number}", "ann")
                    got = reservations.reserve(ledger, holder, asks, start, start + length, mine)
                    best = most_hosts(free_for(demands, held, start, start + length + gap))
                    assert mine or sum(len(each.hosts) for each in got) == best
        except NoCapacityError:
            assert ledger.bookings() == before
            assert number % 10 == 9 or not most_hosts(free_for(demands, held, start, start + length + gap))
        after = {each.id: each for each in ledger.bookings()}
        for each in (each for each in before if each not in mine):
            now = after[each.id]
            assert (now.start, now.end, now.hosts.keys()) == (each.start, each.end, each.hosts.keys())
        for each in after.values():
            assert each.ask.least <= len(each.hosts) <= each.ask.most
            assert all(each.ask.accepts(ledger.host(host)) for host in each.hosts.values())
        for one, other in itertools.combinations(after.values(), 2):
            overlap = one.start < ledger.until(other) and other.start < ledger.until(one)
            assert not (overlap and set(one.hosts.values()) & set(other.hosts.values()))


def test_the_database_itself_refuses_an_overlap_and_lets_windows_touch(ledger):
    def put(name, start, end):
        with ledger.connection.begin_nested():
            ledger.put(Booking(name, Holder(None, name, "ann"), Ask("m", 1, 1), start, end, ACTIVE, {1: "a"}))

    ledger.put_host(PoolHost("a", {}))
    put("middle", 10, 20)
    put("before", 5, 10)
    put("after", 20, 30)
    for start, end in ((10, 20), (12, 13), (1, 6), (29, 40), (1, 50)):
        with pytest.raises(sa.exc.IntegrityError, match="booked already"):
            put("clash", start, end)
    with pytest.raises(sa.exc.IntegrityError, match="booked already"):
        ledger.connection.execute(tables.allocations.update().filter_by(booking="middle"), {"ends": 21})
