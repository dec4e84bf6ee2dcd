import pytest

from encamp.text import timestamp
from encamp.times import local, parse_time


@pytest.mark.parametrize(
    "written",
    [
        "2030-07-02 09:00",
        "2030/7/2 9:00 am",
        "2030-07-02T07:00:00Z",
        "2030-07-02 07:00 UTC",
        "2030-07-02 09:00+02:00",
        "2030-07-02 12:30 +0530",
        "2030-07-02 03:00 America/New_York",
    ],
)
def test_one_moment_in_many_spellings(zone, written):
    zone("Europe/Prague")
    assert timestamp(parse_time(written, 0)) == "2030-07-02T07:00:00Z"


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("01/02/2030 09:00", "ambiguous"),
        ("1.2.30", "ambiguous"),
        ("2030-10-27 02:30", "comes twice"),
        ("2030-03-31 02:30", "never comes"),
        ("2030-11-03 01:30 America/New_York", "comes twice"),
        ("2030-01-02 09:00 CST", "not a time zone that is clear"),
        ("2030-02-30 09:00", "not a time"),
        ("2030-01-02 13:00 am", "not a time"),
        ("tomorrow", "not a time"),
    ],
)
def test_what_could_mean_two_moments_or_none_is_refused(zone, written, said):
    zone("Europe/Prague")
    with pytest.raises(ValueError, match=said):
        parse_time(written, 0)


def test_a_shown_time_reads_back_the_same_in_any_zone_while_the_clocks_change(zone):
    midnight = parse_time("2030-10-27 00:00Z", 0)
    for moment in range(midnight - 3600, midnight + 3 * 3600, 1799):
        zone("Europe/Prague")
        shown = local(moment)
        zone("Asia/Kolkata")
        assert parse_time(shown, 0) == moment


def test_a_lease_keeps_its_moments_across_a_change_of_clocks_and_of_zone(lab, zone):
    zone("Europe/Prague")
    lab.add(a="")
    lab.write("{lease: {start: 2090-10-28 22:00, for: 8h}, machines: {m: {provider: pool}}}")
    window = ("2090-10-28T20:00:00Z", "2090-10-29T04:00:00Z")
    assert (lambda status: (status["starts"], status["expires"]))(lab.json("up")) == window
    assert "2090-10-28 22:00+02:00  2090-10-29 05:00+01:00" in lab.run("pool", "calendar").stdout
    zone("America/New_York")
    assert (lambda status: (status["starts"], status["expires"]))(lab.json("up")) == window
    assert lab.pool("when", "--for", "1h", "--after", "2090-10-28 17:00")["start"] == window[1]
