"""A machine as tmt's guest. tmt rebuilds it from its saved data in each later process."""

from __future__ import annotations

import itertools
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tmt.guest
import tmt.utils
from tmt.container import container
from tmt.guest import RebootMode

import encamp

_SECONDS_FOR_A_LOGIN = 20

_released: set[tuple[str, str]] = set()  # by environment and machine. tmt's steps each have their own copy of a guest


@contextmanager
def in_tmts_terms() -> Iterator[None]:
    try:
        yield
    except encamp.EncampError as error:
        raise tmt.utils.ProvisionError(str(error)) from None


@container
class EncampGuestData(tmt.guest.GuestSshData):
    encamp_environment: str = ""
    encamp_machine: str = ""


@container
class Console(tmt.guest.GuestLog):
    def update(self, *, logger: Any) -> None:
        self.filepath.write_text(self.guest.attach().logs(f"machines.{self.guest.encamp_machine}"), "utf-8")


class EncampGuest(tmt.guest.GuestSsh):
    _data_class = EncampGuestData

    encamp_environment: str
    encamp_machine: str

    def attach(self) -> encamp.Environment:
        return encamp.attach(self.encamp_environment)

    def start(self) -> None:
        """Takes the login of its machine, which is up."""
        from encamp.compat.logins import host_variables

        environment = self.attach()
        machine = environment.machines[self.encamp_machine]
        variables = host_variables(environment.inventory)[machine.name]
        if "ansible_ssh_common_args" not in variables:
            raise encamp.InputError(f"tmt reaches guests by SSH alone; remove the `connection` of {machine.name}")
        words = shlex.split(variables["ansible_ssh_common_args"])
        self.ssh_option = [word for flag, word in itertools.pairwise(words) if flag == "-o"]
        key = variables.get("ansible_ssh_private_key_file")
        self.key = [tmt.utils.Path(key)] if key else []
        self.user, self.port = machine.user or tmt.guest.DEFAULT_USER, variables.get("ansible_port")
        self.primary_address = machine.address
        # Its login may be a port on loopback, or a public address. The others reach it on a network of theirs.
        others = [each for each in environment.machines.values() if each.name != machine.name]
        networks = sorted(machine.addresses, key=lambda name: -sum(name in each.addresses for each in others))
        self.topology_address = machine.addresses[networks[0]] if networks else machine.address
        self.collect_log(Console("console.txt", self))

    def wake(self) -> None:
        with in_tmts_terms(), suppress(encamp.NotFoundError):  # `tmt clean` must work after an expiry too
            self.start()

    def _spawn_ssh_master_process(self, logger: Any = None) -> None:
        """Waits for the shared connection, since tmt looks for it at once and then not for 30 seconds."""
        super()._spawn_ssh_master_process(logger)
        deadline = time.monotonic() + _SECONDS_FOR_A_LOGIN
        while not self._ssh_master_socket_path.exists() and time.monotonic() < deadline:
            if self._ssh_master_process.poll() is not None:
                return
            time.sleep(0.02)

    def reboot(self, mode: Any = RebootMode.SOFT, command: Any = None, waiting: Any = None) -> bool:
        """Reboots through Encamp where it can: tmt goes by the kernel's boot time, which a container lacks."""
        is_hard = mode == RebootMode.HARD
        if is_hard or (mode == RebootMode.SOFT and command is None):
            self.suspend()  # its shared connection would outlive the boot
            with in_tmts_terms():
                environment = self.attach()
                try:
                    environment.reboot(self.encamp_machine, hard=is_hard)
                except encamp.InputError as error:  # its provider has no such reboot
                    if is_hard:
                        raise tmt.guest.RebootModeNotSupportedError(str(error)) from None
                else:
                    return bool(self.reconnect(waiting))
        return bool(super().reboot(mode=mode, command=command, waiting=waiting))

    def remove(self) -> None:
        """Takes the environment down with the last guest, so that the others' consoles can still be fetched."""
        if (self.encamp_environment, self.encamp_machine) in _released:
            return
        _released.add((self.encamp_environment, self.encamp_machine))
        guests = [each for each in self.parent.plan.provision.guests if isinstance(each, EncampGuest)]
        if all((each.encamp_environment, each.encamp_machine) in _released for each in guests):
            with in_tmts_terms(), suppress(encamp.NotFoundError):
                self.attach().down()
        self.info("guest", "removed", "green")
