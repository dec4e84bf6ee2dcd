import json
from contextlib import closing

import pytest
from click.testing import CliRunner

from encamp.cli.scale_out import rotate_key
from encamp.errors import InputError
from encamp.store import rotating
from encamp.store.store import Store
from tests.store import rotation


def test_a_kill_at_any_step_loses_nothing_and_a_repeat_finishes(tmp_path, monkeypatch):
    rotation.check_a_kill_at_each_step(tmp_path, None, monkeypatch)


def test_a_process_with_the_old_key_can_write_nothing(tmp_path):
    rotation.check_who_has_the_old_key(tmp_path, None)


def test_the_command_refuses_a_state_with_no_key_and_names_both_keys(tmp_path):
    def run():
        return CliRunner().invoke(rotate_key, ["--json"], env={"ENCAMP_HOME": str(tmp_path)})

    assert "there is no state" in str(run().exception)
    with closing(Store(tmp_path)):
        assert "has no key" in str(run().exception)
    with closing(Store(tmp_path, seal=True)):
        named = json.loads(run().stdout)
    assert sorted(named.values()) == sorted(map(str, tmp_path.glob("secret.key*")))


@pytest.mark.parametrize("to", [".", "missing/new.key"])
def test_a_place_that_cannot_hold_the_new_key_is_named_as_the_fault(tmp_path, to):
    Store(tmp_path, seal=True).close()
    with pytest.raises(InputError, match="--to must name a file"):
        rotating.rotate_key(tmp_path, None, None, tmp_path / to)
