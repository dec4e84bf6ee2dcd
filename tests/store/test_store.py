import stat
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa

from encamp.errors import OperationError
from encamp.store.store import Store
from tests.store.contract import StoreContract, python


class TestSqlite(StoreContract):
    @pytest.fixture
    def opening(self, tmp_path):
        return {"home": tmp_path}

    @pytest.fixture
    def bare(self, tmp_path):
        return sa.create_engine(f"sqlite:///{tmp_path}/state.db", poolclass=sa.NullPool)


class TestSealedSqlite(TestSqlite):
    @pytest.fixture
    def opening(self, tmp_path):
        return {"home": tmp_path, "seal": True}


def test_a_corrupt_file_is_refused_with_a_way_out_and_left_alone(tmp_path):
    (tmp_path / "state.db").write_bytes(junk := b"not a database" * 100)
    with pytest.raises(OperationError, match=r"cannot use the state in .*state.db.*down --id"):
        Store(tmp_path)
    assert (tmp_path / "state.db").read_bytes() == junk


def test_a_home_that_cannot_be_made_is_refused_with_the_fix(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OperationError, match="Set ENCAMP_HOME"):
        Store(tmp_path / "file" / "state")


def test_everything_in_the_state_is_for_its_owner_alone(tmp_path):
    with closing(Store(tmp_path / "state", seal=True)) as store:
        lock = store.lock("me", "lab")
        assert lock.acquire("up")
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (store.home, *store.home.rglob("*"))}
        lock.release()
    assert {"state.db", "state.db-wal", "secret.key", "me+lab+writer"} <= modes.keys()
    assert set(modes.values()) == {0o600, 0o700}


def test_a_plain_store_loads_nothing_that_only_a_server_needs(tmp_path):
    loaded = set(
        subprocess.check_output(python("opened()\nprint(*sys.modules)", {"home": tmp_path}), text=True).split()
    )
    assert "encamp.store.sqlite" in loaded
    assert not loaded & {
        "alembic",
        "cryptography",
        "psycopg",
        "sqlalchemy.dialects.postgresql",
        "encamp.store.postgres",
    }


@pytest.mark.parametrize(
    "url", ["mysql://me:hunter2@h/d", "hunter2", "postgresql://me:hunter2@h:port/d", "sqlite:///x"]
)
def test_a_bad_url_is_refused_without_being_repeated(tmp_path, url):
    with pytest.raises(Exception, match="postgresql://USER@HOST") as caught:
        Store(tmp_path, url)
    assert (caught.value.exit_code, "hunter2" in str(caught.value)) == (2, False)
