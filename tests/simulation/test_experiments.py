"""A quick sample of the experiments and drills in `python -m benchmarks.simulation`."""

import itertools

import pytest

from tests.simulation import experiments, histories
from tests.simulation.experiments import Drill, Experiment


def play(story, schedules):
    for faults in schedules:
        assert not faults, "\n".join(map(str, [faults, story.weather, *story.log]))


def test_no_sequence_with_faults_snapshots_images_or_spares_breaks_a_rule():
    with histories.stories(Experiment) as stories:
        for story in map(stories, range(4)):
            play(story, story.schedules())


def test_a_kill_in_any_of_their_commands_breaks_no_rule():
    with histories.stories(Drill) as stories:
        for story in map(stories, range(len(experiments.PLOTS))):
            play(story, story.schedules(stride=31))


@pytest.mark.parametrize("broken", experiments.BREAKAGES)
def test_with_a_safeguard_taken_out_it_finds_the_fault(broken):
    plot, fault = experiments.BREAKAGES[broken]
    with broken(), histories.stories(Drill) as stories:
        seeds = itertools.islice(experiments.seeds_of(plot), 8)
        assert any(fault in faults for seed in seeds for faults in stories(seed).schedules(stride=7))
