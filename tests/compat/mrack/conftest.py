import pytest
from click.testing import CliRunner

from encamp.cli.root import cli


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "job"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in ("ENCAMP_HOME", "XDG_CONFIG_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    for name in ("ENCAMP_URL", "MRACK_VM_OWNER", "MRACK_VM_LIFETIME", "OS_CLOUD", "OS_AUTH_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KRB5CCNAME", "FILE:/dev/null")
    return folder


@pytest.fixture
def encamp(folder):
    """The command line, in this process."""

    def run(*arguments, status=0, **options):
        result = CliRunner().invoke(cli, list(arguments), catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        assert "This is a bug" not in result.output, result.output
        return result

    return run
