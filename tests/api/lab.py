"""Drives the Python API in this process, which is far cheaper than a command line for each step."""

from contextlib import suppress

import psutil
import pytest

import encamp
from tests.support import Project

ONE_MACHINE = "machines: {box: {provider: local}}\n"


class Lab(Project):
    def __init__(self, base):
        super().__init__(base)
        # Or Ansible would use the real home.
        self.environ["HOME"] = str(base)
        self.events = []

    def up(self, text=None, **options):
        if text:
            self.write(text)
        return encamp.up(self.folder, **{"on_event": self.events.append, **options})

    def said(self):
        """Encamp's own words, without what it has passed on of Ansible's."""
        events = [event for event in self.events if event.status not in ("output", "last output")]
        return "\n".join(f"{event.resource} {event.status} {event.message}" for event in events)

    def folders(self):
        return sorted(self.home.glob("local/*"))

    def processes(self):
        """All that were started for this state folder: its machines' and its playbooks'."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                marks = [process.environ().get(name, "") for name in ("ENCAMP_LOCAL_FOLDER", "ANSIBLE_LOCAL_TEMP")]
                if any(str(self.home) in text for text in (*marks, *process.cmdline())):
                    found.append(process)
        return found

    def leftovers(self):
        return [*self.folders(), *self.home.glob("environments/*"), *self.processes()]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Every path has a space in it."""
    made = Lab(tmp_path / "my lab")
    for name in ("HOME", "ENCAMP_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, made.environ[name])
    for environ in (made.environ.pop, monkeypatch.delenv):
        environ("SSH_AUTH_SOCK", False)
    yield made
    if made.folders():
        made.clean_up()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
