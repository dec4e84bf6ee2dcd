"""A quick sample of the histories in `python -m benchmarks.simulation`."""

import pytest

from tests.simulation import histories


@pytest.fixture
def story():
    with histories.stories() as made:
        yield made


@pytest.mark.parametrize("seed", range(8))
def test_no_sequence_of_commands_loses_leaks_or_twins_anything(story, seed):
    played = story(seed)
    for faults in played.schedules():
        assert not faults, "\n".join(map(str, [played.weather, *played.log]))


def test_a_story_repeats_exactly(story):
    def calls():
        played = story(3)
        list(played.schedules())
        return played.cloud.calls

    assert calls() == calls() != []


@pytest.mark.parametrize(("broken", "fault"), [(histories.without_consent, "lost"), (histories.without_proof, "leak")])
def test_with_half_of_the_guard_taken_out_it_finds_faults(story, broken, fault):
    with broken():
        assert any(fault in faults for seed in range(20) for faults in story(seed).schedules())
