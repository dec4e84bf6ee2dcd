"""The driver. Molecule builds it on every run, so it loads nothing heavy: its playbooks call the Python API."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from molecule.api import Driver
from molecule.util import sysexit_with_message

from encamp.compat.logins import host_variables
from encamp.compat.molecule import checkouts, platforms
from encamp.errors import InputError
from encamp.text import digest, label_value

NAME = "molecule-encamp"


class Encamp(Driver):
    title = "Machines from Encamp, on any of its providers."
    name = NAME
    login_cmd_template = "{python} -P -m encamp ssh -e {environment} {machine}"

    def __init__(self, config: Any = None) -> None:
        super().__init__(config)
        if config and config.config_data["driver"]["name"] == NAME:
            is_apart = config.is_parallel or "MOLECULE_EPHEMERAL_DIRECTORY" in os.environ
            if not is_apart and config.command_args.get("subcommand") not in ("list", "login", "matrix"):
                locks = Path(f"{config.scenario.shared_ephemeral_directory}-encamp")
                checkouts.take_turn(locks, digest(str(self._project))[:16])

    @property
    def _project(self) -> Path:
        return Path(self._config.project_directory).resolve()

    @property
    def _folder(self) -> Path:
        return Path(self._config.scenario.ephemeral_directory)

    @property
    def _environment(self) -> str:
        """A name for this scenario, parallel run and checkout, made from the ephemeral and the project's folder."""
        words = "molecule" if self._config.shared_state else f"molecule-{self._config.scenario.name}"
        return label_value(f"{words}-{digest([str(self._project), str(self._folder)])[:10]}")

    @property
    def _pointer(self) -> Path:
        """The file that holds the path of the environment's inventory, from create to destroy."""
        return self._folder / f"{self._environment}.encamp"

    def _hosts(self) -> dict[str, dict[str, Any]]:
        try:
            return host_variables(Path(self._pointer.read_text()))
        except FileNotFoundError:
            return {}

    @property
    def default_safe_files(self) -> list[str]:
        return ["*.encamp"]  # another checkout's too

    @property
    def default_ssh_connection_options(self) -> list[str]:
        return []

    def schema_file(self) -> str:
        return str(Path(__file__).with_name("schema.json"))

    def login_options(self, instance_name: str) -> dict[str, str]:
        machine = platforms.machine_name(instance_name)
        return {"python": shlex.quote(sys.executable), "environment": self._environment, "machine": machine}

    def ansible_connection_options(self, instance_name: str) -> dict[str, Any]:
        """Molecule asks this before each step, and so before it decides whether to skip one."""
        hosts = self._hosts()
        if self._config.action != "list":
            self._correct_state(is_gone=self._pointer.exists() and not hosts)
        variables = hosts.get(platforms.machine_name(instance_name), {})
        if self.ssh_connection_options and "ansible_ssh_common_args" in variables:
            words = [*self.ssh_connection_options, variables["ansible_ssh_common_args"]]  # the first value wins
            variables["ansible_ssh_common_args"] = " ".join(words)
        return variables

    def _correct_state(self, *, is_gone: bool) -> None:
        """Has Molecule create and prepare again if the machines have expired, or its state is another checkout's."""
        last = self._folder / "last.encamp"
        is_anothers = last.exists() and last.read_text() != self._environment
        if is_gone or is_anothers:
            for key in ("created", "prepared", "converged"):
                self._config.state.change_state(key, False)
        if is_gone:
            self._pointer.unlink(missing_ok=True)
        if is_anothers or not last.exists():
            last.write_text(self._environment)

    def status(self) -> list[Any]:
        """Whether the machines are up. Molecule's own state knows neither of an expiry nor of other checkouts."""
        hosts, found = self._hosts(), []
        for each in super().status():
            is_up = platforms.machine_name(each.instance_name) in hosts
            found.append(each._replace(created="true") if is_up else each._replace(created="false", converged="false"))
        return found

    def sanity_checks(self) -> None:
        """Checks the platforms, and leaves them for the playbook that follows. No other hook comes before one."""
        config = self._config
        if config.action not in ("create", "destroy"):
            return
        request: dict[str, Any] = {"python": sys.executable, "name": self._environment, "pointer": str(self._pointer)}
        if config.action == "create":  # destroy must work whatever has become of the platforms
            file = self.options.get("file")
            try:
                request |= {
                    "machines": platforms.machines(config.platforms.instances, str(config.molecule_file)),
                    "origin": str(config.molecule_file),
                    "file": file and str(Path(config.scenario.directory, Path(file).expanduser())),
                    "ttl": self.options.get("ttl"),
                }
            except InputError as error:
                sysexit_with_message(str(error), code=error.exit_code)
        path = self._folder / "encamp-request.json"
        path.touch(0o600)  # a platform may hold a secret
        path.write_text(json.dumps(request, default=str))
