"""A program written against the last release keeps working: today's code may add to its surface, and nothing else."""

from pathlib import Path

import yaml

import encamp.api
import encamp.provider
from encamp.cli.root import cli
from tests.surface.survey import breaks, survey

RELEASED = yaml.load(Path(__file__).with_name("released.yaml").read_text(), yaml.CSafeLoader)


def test_all_that_was_released_is_still_offered_and_nothing_more_is_required(tmp_path):
    assert breaks(RELEASED, survey(tmp_path)) == []


def test_a_lost_flag_a_changed_label_and_a_new_demand_are_each_noticed(tmp_path, monkeypatch):
    down = cli.get_command(None, "down")
    purge = next(each for each in down.params if "--purge" in each.opts)
    monkeypatch.setattr(purge, "opts", ["--wipe"])
    monkeypatch.setattr(encamp.provider.Label, "RETAIN", "encamp.keep")
    monkeypatch.setattr(encamp.api.Environment, "extend", lambda self, by, reason: None)

    assert breaks(RELEASED, survey(tmp_path)) == [
        "command encamp down: lost `--purge`",
        "python encamp.Environment.extend(): now requires reason",
        "python encamp.provider.Label: lost `RETAIN=encamp.retain`",
    ]
