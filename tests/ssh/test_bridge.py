"""Copying over `connection: exec`, with a local shell as the machine."""

import asyncio
import io
import tarfile

import pytest

from encamp.errors import OperationError
from encamp.model import Route
from encamp.ssh import bridge, remote


@pytest.fixture
def there(tmp_path, monkeypatch):
    folder = tmp_path / "there"
    (folder / "logs/deep").mkdir(parents=True)
    for name in ("logs/a.log", "logs/b.log", "logs/deep/c.txt", "-odd $name's"):
        (folder / name).write_text(name)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return folder


def copy(there, sources, target, *, upload=False):
    program = ("sh", "-c", 'cd "$0" && shift && HOME=$0/logs exec "$@"', str(there))
    return asyncio.run(remote.copy(Route("pod", connection="exec", bridge=program), sources, target, upload=upload))


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("logs/a.log", "new", {"new": "logs/a.log"}),
        ("~/*.log", ".", {"a.log": "logs/a.log", "b.log": "logs/b.log"}),
        ("logs/deep/", ".", {"deep/c.txt": "logs/deep/c.txt"}),
        ("logs/deep/.", "new", {"new/c.txt": "logs/deep/c.txt"}),
        ("~", ".", {f"logs/{name}": f"logs/{name}" for name in ("a.log", "b.log", "deep/c.txt")}),
        ("-odd $name's", ".", {"-odd $name's": "-odd $name's"}),
    ],
)
def test_a_download_lands_where_scp_would_put_it(there, tmp_path, source, target, expected):
    assert copy(there, [source], target).ok
    assert files(tmp_path / "here") == expected


def test_an_upload_takes_a_new_name_or_goes_into_a_folder_and_keeps_its_mode(there, tmp_path):
    script = tmp_path / "here/run me"
    script.write_text("hello")
    script.chmod(0o755)
    for target, lands in {"~": "logs/run me", "-new": "-new", "": "run me"}.items():
        assert copy(there, ["run me"], target, upload=True).ok
        assert ((there / lands).read_text(), (there / lands).stat().st_mode & 0o100) == ("hello", 0o100)


def test_each_failure_names_its_cause(there, tmp_path):
    assert "absent" in copy(there, ["absent"], ".").stderr
    assert "absent/folder" in copy(there, [str(there / "logs")], "absent/folder", upload=True).stderr
    with pytest.raises(OperationError, match="is several files"):
        copy(there, ["logs/*.log"], "new")
    with pytest.raises(OperationError, match="cannot write absent/new"):
        copy(there, ["logs/a.log"], "absent/new")
    with pytest.raises(OperationError, match="cannot read absent"):
        copy(there, ["absent"], ".", upload=True)
    assert files(tmp_path / "here") == {}


@pytest.mark.parametrize("name", ["./other", "./asked/../other", "../asked"])
def test_a_file_that_was_not_asked_for_is_refused(there, tmp_path, name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    before = files(tmp_path)
    with pytest.raises(OperationError, match="other files than asked"):
        bridge.unpack(packed.getvalue(), "asked", ".")
    assert files(tmp_path) == before
