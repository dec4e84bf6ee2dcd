"""Starts `ansible-playbook` with the user's own settings and Encamp's plug-ins. It runs in the job's process."""

from __future__ import annotations

import fcntl
import importlib.util
import json
import os
import re
import subprocess
import termios
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from encamp.errors import PermanentError
from encamp.playbooks.folders import locked
from encamp.spec import ansible_setup
from encamp.text import listed

Say = Callable[..., None]

_FOR_ANSIBLE = Path(__file__).with_name("for_ansible")
_ASKS_FOR = {
    "DEFAULT_ASK_VAULT_PASS": ("the vault's password", "ask_vault_pass", "ANSIBLE_VAULT_PASSWORD_FILE"),
    "DEFAULT_BECOME_ASK_PASS": ("the password of `become`", "become_ask_pass", "ANSIBLE_BECOME_PASSWORD_FILE"),
    "DEFAULT_ASK_PASS": ("an SSH password", "ask_pass", "ANSIBLE_CONNECTION_PASSWORD_FILE"),
}
_HOLDS_A_PASSWORD = re.compile(r"ANSIBLE_(?!\w*ASK_)\w+_(PASS|PASSWORD|TOKEN|SECRET)")
_SECONDS_FOR_LAST_LINES = 1.0
_SECRET_FILES = ("BECOME_PASSWORD_FILE", "CONNECTION_PASSWORD_FILE")


class Launch:
    """One run, as `Runner` has described it in `job`. `say` reports an event."""

    def __init__(self, job: Mapping[str, Any], say: Say) -> None:
        self._job, self._say, self._folder = job, say, Path(job["folder"])
        self._setup = ansible_setup.find(job["directory"], os.environ)
        self._settings = self._setup.settings
        self._environment = dict(self._setup.environment)

    def run(self) -> int:
        """Ansible's exit status."""
        self._report_settings()
        if not self._job["terminal"]:
            self._refuse_prompts()
        self._use_defaults()
        if self._job["requirements"]:
            self._install_requirements()
        return self._play()

    def _report_settings(self) -> None:
        sources = [*self._setup.vault_sources(), *filter(None, map(self._settings.get, _SECRET_FILES))]
        files = [Path(self._job["directory"], Path(source).expanduser()) for source in sources]
        passwords = [file for file in files if file.is_file() and not os.access(file, os.X_OK)]
        secrets = [file.read_text("utf-8", "replace").strip() for file in passwords]
        secrets += [value for name, value in os.environ.items() if _HOLDS_A_PASSWORD.fullmatch(name)]
        self._say(
            "settings",
            secrets=secrets,
            read=[str(file) for file in (self._settings["CONFIG_FILE"], *files) if file],
            tags=[*self._settings["TAGS_RUN"], *(f"not {tag}" for tag in self._settings["TAGS_SKIP"])],
        )
        for warning in self._setup.warnings:
            self._say("warning", text=warning)
        inventories = self._settings["DEFAULT_HOST_LIST"]
        # Before the run, which may well fail for want of those variables.
        if self._job["lacks_inventory"] and "DEFAULT_HOST_LIST" in self._setup.changed and inventories:
            unread = [os.path.relpath(path, self._job["top"]) for path in inventories]
            fix = f"give the step `inventory: {unread[0]}` for them; its hosts are never targets"
            self._say("warning", text=f"the groups and variables of the inventory {listed(unread)} are not read; {fix}")

    def _refuse_prompts(self) -> None:
        for setting, (what, key, variable) in _ASKS_FOR.items():
            if self._settings[setting]:
                fix = f"turn {key} off, and name a file that holds it in {variable}"
                raise PermanentError(f"Ansible would prompt for {what}, and there is no terminal; {fix}")
        if "prompt" in self._setup.vault_sources():
            fix = "name a file in vault_identity_list"
            raise PermanentError(f"Ansible would prompt for a vault's password, and there is no terminal; {fix}")

    def _use_defaults(self) -> None:
        """A variable beats an ansible.cfg, so none is set for what the user has set."""
        for setting, (variable, value) in self._job["defaults"].items():
            if setting not in self._setup.changed:
                self._environment[variable] = value
        self._environment["ANSIBLE_RETRY_FILES_ENABLED"] = "false"
        if not self._settings["CONFIG_FILE"]:
            self._environment["ANSIBLE_CONFIG"] = str(_FOR_ANSIBLE / "ansible.cfg")
        if self._job["facts"] and self._settings["CACHE_PLUGIN"].rpartition(".")[2] != "memory":
            # The user's cache knows hosts by name alone, and a machine is not its earlier namesake.
            self._environment.update(
                ANSIBLE_CACHE_PLUGIN="jsonfile", ANSIBLE_CACHE_PLUGIN_CONNECTION=self._job["facts"]
            )
        mitogen = importlib.util.find_spec("ansible_mitogen")
        if mitogen and mitogen.origin:
            strategies = [
                *self._settings["DEFAULT_STRATEGY_PLUGIN_PATH"],
                Path(mitogen.origin).with_name("plugins") / "strategy",
            ]
            self._environment["ANSIBLE_STRATEGY_PLUGINS"] = self._search_path(*strategies)
        installed = [Path(self._job["installed"])] if self._job["requirements"] else []
        roles = [*(folder / "roles" for folder in installed), *self._settings["DEFAULT_ROLES_PATH"]]
        collections = [*(folder / "collections" for folder in installed), *self._settings["COLLECTIONS_PATHS"]]
        self._environment["ANSIBLE_ROLES_PATH"] = self._search_path(*roles)
        self._environment["ANSIBLE_COLLECTIONS_PATH"] = self._search_path(
            *collections, *self._setup.bundled, _FOR_ANSIBLE
        )

    def _search_path(self, *folders: str | Path) -> str:
        """A colon in a folder above the project would split a path, so such a one starts where Ansible does."""
        start = self._job["directory"]
        return ":".join(os.path.relpath(each, start) if ":" in str(each) else str(each) for each in folders)

    def _install_requirements(self) -> None:
        """Installs the roles and collections that it requires.

        `ansible-galaxy` passes over what the user has already. If it fails, the playbook may still find all.
        """
        installed = Path(self._job["installed"])
        beside = Path(self._job["playbook"]).parent
        environment = dict(self._environment)
        environment["ANSIBLE_ROLES_PATH"] += f":{beside / 'roles'}"
        environment["ANSIBLE_COLLECTIONS_PATH"] += f":{beside / 'collections'}"
        if self._settings["CONFIG_FILE"]:
            environment["ANSIBLE_CONFIG"] = self._settings["CONFIG_FILE"]
        with locked(installed):  # another step may be installing the same
            if (installed / "complete").exists():
                return
            self._say("progress", text="installing roles and collections")
            statuses = [self._install(Path(file), environment) for file in self._job["requirements"]]
            if not any(statuses):
                (installed / "complete").touch()

    def _install(self, file: Path, environment: Mapping[str, str]) -> int:
        # Relative sources start where a user would run this: above roles/ and collections/.
        directory = file.parent.parent if file.parent.name in ("roles", "collections") else file.parent
        done = subprocess.run(
            ["ansible-galaxy", "install", "-r", file],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        warnings, errors = ansible_setup.messages(done.stderr)
        if done.returncode:
            cause = " ".join(" ".join([*warnings, errors]).split())
            name = os.path.relpath(file, self._job["directory"])
            self._say("not installed", text=f"ansible-galaxy could not install all of {name}: {cause}")
        else:
            for warning in warnings:
                self._say("warning", text=warning)
        return done.returncode

    def _play(self) -> int:
        job, events = self._job, os.dup(1)
        words = ["ansible-playbook", "-e", f"@{job['variables']}"]
        # Not in the run's folder: Ansible would split that path at a space, a comma or a colon.
        limit = f"{job['sockets']}/limit" if job["orders"]["left_out"] or job["orders"]["inventory_dir"] else None
        for source in (*job["inventories"], self._write_orders(events, limit)):
            words += ["-i", source]
        if limit:
            words += ["--limit", f"@{limit}"]
        # To a file, as something that the play leaves running could hold a pipe open.
        with (
            (self._folder / "stderr").open("w+", encoding="utf-8", errors="replace") as stderr,
            Path(job["output"]).open("wb", buffering=0) as output,
        ):
            status = self._run([*words, *job["flags"], job["playbook"]], events, output, stderr)
            stderr.seek(0)
            warnings, errors = ansible_setup.messages(stderr.read())
            if status and errors:
                output.write(f"{errors}\n".encode())
        for warning in warnings:
            self._say("warning", text=warning)
        self._say("stderr", text=errors)
        with suppress(FileNotFoundError), (self._folder / "reads").open("rb") as notes:
            self._say("reads", notes=[json.loads(line) for line in set(notes)])
        return status

    def _write_orders(self, events: int, limit: str | None) -> str:
        """Turns Encamp's plug-ins on, and returns the file that instructs them. It is also an inventory source."""
        job, settings, file = self._job, self._settings, self._folder / "orders"
        enabled = {
            "ANSIBLE_INVENTORY_ENABLED": ["encamp.step.declared", *settings["INVENTORY_ENABLED"], "yaml", "ini"],
            "ANSIBLE_VARS_ENABLED": [*settings["VARIABLE_PLUGINS_ENABLED"], "encamp.step.routes"],
            "ANSIBLE_CALLBACKS_ENABLED": [*settings["CALLBACKS_ENABLED"], "encamp.step.events"],
        }
        orders = {
            **job["orders"],
            "file": str(file),
            "events": events,
            "limit": limit,
            "reads": str(self._folder / "reads") if job["notes_reads"] else None,
            "restore": {variable: self._environment.get(variable) for variable in enabled},
            "sockets": job["sockets"],
            "transport": settings["DEFAULT_TRANSPORT"],
        }
        file.write_text(json.dumps(orders), "utf-8")
        self._environment.update({variable: ",".join(dict.fromkeys(names)) for variable, names in enabled.items()})
        self._environment.update(ENCAMP_ANSIBLE_ORDERS=str(file), ANSIBLE_SSH_CONTROL_PATH_DIR=job["sockets"])
        return str(file)

    def _run(self, words: list[str], events: int, output: IO[bytes], stderr: IO[str]) -> int:
        options: dict[str, Any] = {"cwd": self._job["directory"], "env": self._environment, "pass_fds": [events]}
        if not self._job["terminal"]:
            return subprocess.call(words, stdin=subprocess.DEVNULL, stdout=output, stderr=stderr, **options)
        terminal = os.open(self._job["terminal"], os.O_RDWR | os.O_NOCTTY)
        # Its stdout is a pipe, since on a terminal Python would write its prompts to stderr.
        process = subprocess.Popen(
            words,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        copying = threading.Thread(target=_copy, args=(process.stdout, terminal, output), daemon=True)
        copying.start()
        status = process.wait()
        copying.join(_SECONDS_FOR_LAST_LINES)
        return status


def _copy(source: IO[bytes], terminal: int, output: IO[bytes]) -> None:
    with suppress(OSError, ValueError), os.fdopen(terminal, "wb") as target:
        while chunk := os.read(source.fileno(), 2**16):
            output.write(chunk)
            target.write(chunk)
            target.flush()
