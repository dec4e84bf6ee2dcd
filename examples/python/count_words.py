"""Shares work out among machines. Run it with `python count_words.py`."""

from pathlib import Path

import encamp

TEXTS = ["the machines you declare", "for as long as you booked them", "and nothing left behind"]

with encamp.up(Path(__file__).with_name("encamp.yaml")) as env:
    env.scale("worker", len(TEXTS))
    for machine, text in zip(env.select("worker"), TEXTS, strict=True):
        print(machine.name, "counted", machine.run("wc -w", stdin=text).stdout.strip())
