import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from encamp.outputs.dumping import dump

LOOK_ALIKES = st.sampled_from(["", "no", "~", "1", 1, 1.0, True, "0o7", "1:20", "2026-01-01", "<<", "a: b", "a\nb\n"])
SCALARS = LOOK_ALIKES | st.none() | st.integers() | st.dates() | st.binary(max_size=3) | st.text(max_size=5)
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(LOOK_ALIKES, inner), max_leaves=12)


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(DATA)
def test_what_is_written_reads_back_with_the_same_types(data):
    assert repr(yaml.safe_load(dump([data, data]))) == repr([data, data])
