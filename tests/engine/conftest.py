import os

import pytest

from tests.engine.lab import Lab


@pytest.fixture
def lab(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ENCAMP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    made = Lab(tmp_path)
    yield made
    made.close()
