import pytest

from tests.store import rotation

pytestmark = pytest.mark.real


def test_a_kill_at_any_step_loses_nothing_and_a_repeat_finishes(tmp_path, url, monkeypatch):
    rotation.check_a_kill_at_each_step(tmp_path, url, monkeypatch)


def test_a_process_with_the_old_key_can_write_nothing(tmp_path, url):
    rotation.check_who_has_the_old_key(tmp_path, url)
