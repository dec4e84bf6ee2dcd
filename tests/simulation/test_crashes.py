"""A quick sample of `python -m benchmarks.simulation`."""

import pytest

from tests.simulation import crashes
from tests.simulation.crashes import Schedule


@pytest.fixture
def bench():
    with crashes.bench() as made:
        yield made


@pytest.mark.parametrize("seed", range(8))
def test_a_kill_at_any_step_leaves_no_leak_and_no_twin_and_spares_what_is_foreign(bench, seed):
    outcomes = {schedule: bench.play(schedule) for schedule in bench.schedules(seed)[seed::13]}
    assert outcomes
    assert all(outcome.killed for outcome in outcomes.values())
    assert {schedule: outcome.faults for schedule, outcome in outcomes.items() if outcome.faults} == {}


def test_a_killed_process_neither_writes_nor_calls_again(bench, monkeypatch):
    def trace(world):
        stored = [
            (each, bench.store.records(each.id), bench.store.events(each.id)) for each in bench.store.environments()
        ]
        return repr([stored, world.cloud.calls, sorted(bench.home.glob("environments/*/*"))])

    world, at_death, step = crashes.World(bench, 0), [], crashes.Process.step

    def watched_step(self):
        if self.steps == self.kill_at and not self.dead:
            at_death.append(trace(world))
        step(self)

    monkeypatch.setattr(crashes.Process, "step", watched_step)
    process, _ = world.run("up", kill_at=30)
    assert process.dead
    assert world.cloud.count("create")
    assert at_death == [trace(world)]


def test_a_schedule_repeats_exactly(bench):
    assert len({bench.play(Schedule(3, None, "down")).steps for _ in range(3)}) == 1


@pytest.mark.parametrize("broken", [crashes.without_rule_2, crashes.without_rule_3])
def test_with_a_rule_broken_it_finds_leaks_or_twins(bench, broken):
    # Only a cloud that takes a repeated create for a new one can make twins, and it needs a lost reply or a kill.
    weathers = {seed: crashes.World(bench, seed).cloud.weather for seed in range(16)}
    seeds = [seed for seed, weather in weathers.items() if weather.repeats == "twin" and weather.lost_replies > 0.1]
    with broken():
        outcomes = (bench.play(schedule) for seed in seeds for schedule in bench.schedules(seed)[20::7])
        assert any({"leak", "twin"} & outcome.faults.keys() for outcome in outcomes)
