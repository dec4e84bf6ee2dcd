"""The provision plug-in. tmt imports it at every start, so the rest of Encamp loads only in `go`."""

import asyncio
import secrets
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import tmt.guest
import tmt.steps
import tmt.steps.provision
import tmt.utils
import tmt.utils.signals
from tmt.container import container, field
from tmt.utils.feeling_safe import UB_PROVISION_LOCAL_PLUGIN, UB_UNSAFE_SSH_OPTIONS

import encamp
from encamp.compat.tmt.guest import EncampGuest, EncampGuestData, in_tmts_terms

_MACHINE_KEYS = ("provider", "image", "size", "user")
_TMTS_KEYS = ("role", "become", "environment", "hardware", "ansible")
_choosing_a_leader = threading.Lock()


def _option(name: str, meaning: str) -> Any:
    return field(default=None, option=f"--{name}", metavar=name.upper(), help=meaning)


def _plain_mapping(address: str, value: Any, logger: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise tmt.utils.NormalizationError(address, value, "a mapping of a machine's keys")
    return dict(value or {})


@container
class EncampData(tmt.guest.GuestData, tmt.steps.provision.ProvisionStepData):
    provider: str | None = _option("provider", "A provider's type, such as podman, or its name in the file.")
    image: str | None = _option("image", "What the guest runs.")
    size: str | None = _option("size", "The flavor or instance type.")
    user: str | None = _option("user", "Who to log in as. Default: the provider's.")
    file: str | None = _option("file", "An encamp.yaml with providers, networks and images, from the tree's root.")
    ttl: str | None = _option("ttl", "When 'encamp gc' may take the guests. Default: the file's, or else 4h.")
    machine: dict[str, Any] = field(default_factory=dict, normalize=_plain_mapping, help="Any other keys of a machine.")


@tmt.steps.provides_method("encamp")
class ProvisionEncamp(tmt.steps.provision.ProvisionPlugin[EncampData]):
    """
    Provision guests with Encamp, on any of its providers.

    .. code-block:: yaml

        provision:
            how: encamp
            provider: podman
            image: localhost/sshd

    A plan's guests are one environment, so they can reach each other.
    """

    _data_class = EncampData
    _guest_class = EncampGuest
    _thread_safe = True
    _guest: EncampGuest | None = None

    _bringing_up: "tuple[str, Future[None]] | None" = None  # the environment's name and outcome, which all phases share

    @property
    def _record(self) -> Path:
        """The file with the environment's name, since tmt saves no guest of a step that has not ended."""
        return Path(self.plan_workdir, "encamp-environment")

    def wake(self, data: Any = None) -> None:
        super().wake(data)
        if not self._guest and self.step.plan.my_run and self.step.status() != "done" and self._record.exists():
            self._take_guest_of(self._record.read_text())  # with no address, so that only `cleanup` uses it

    def go(self, *, logger: Any = None) -> None:
        super().go(logger=logger)
        for key in _MACHINE_KEYS:
            if self.get(key):
                self.info(key, self.get(key), "green")
        phases = [phase for phase in self.step.phases(classes=ProvisionEncamp) if phase.enabled_by_when]
        with _choosing_a_leader:
            leads = self._bringing_up is None
            name, outcome = self._bringing_up or (f"tmt-{secrets.token_hex(5)}", Future())
            for phase in phases:
                phase._bringing_up = name, outcome
        # Before anything is made, since tmt removes only the guests that it has been given.
        guest = self._take_guest_of(name)
        if self.is_dry_run:
            return
        self.info("environment", name, "green")
        if leads:
            try:
                self._replace_earlier(name)
                asyncio.run(self._up(name, phases))
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)
                raise
        if outcome.exception():
            raise tmt.utils.ProvisionError(f"The environment {name} did not come up.")
        with in_tmts_terms():
            guest.start()
        guest.setup()

    def prune(self, logger: Any) -> None:
        """Removes the guest at the end of a cleanup, since that of `tmt clean` removes none in tmt 1.78."""
        if self._guest:
            self._guest.remove()
        super().prune(logger)

    def _take_guest_of(self, environment: str) -> EncampGuest:
        own = {key: getattr(self.data, key) for key in _TMTS_KEYS}
        data = EncampGuestData(encamp_environment=environment, encamp_machine=self._machine_name(), **own)
        self._guest = EncampGuest(logger=self._logger, data=data, name=self.name, parent=self.step)
        return self._guest

    def _replace_earlier(self, name: str) -> None:
        """Takes down the guests that the run had before, which tmt forgets when it provisions again."""
        if self._record.exists():
            with in_tmts_terms(), suppress(encamp.NotFoundError):
                encamp.attach(self._record.read_text()).down()
        self._record.write_text(name)

    def _machine_name(self) -> str:
        from encamp.text import label_value

        return label_value(self.name)

    def _wanted(self) -> Any:
        from encamp.compat.tmt.hardware import MEMORY, Need
        from encamp.compat.tmt.plan import Wanted

        def need(constraint: Any) -> Need:
            value = constraint.value.to("MiB").magnitude if constraint.name == MEMORY else constraint.value
            return Need(constraint.printable_name, constraint.operator.value, value, str(constraint))

        data = self.data
        machine = {**data.machine, **{key: self.get(key) for key in _MACHINE_KEYS if self.get(key)}}
        variants = data.hardware.constraint.variants() if data.hardware and data.hardware.constraint else ()
        return Wanted(self._machine_name(), machine, [list(map(need, each)) for each in variants], data.file, data.ttl)

    async def _up(self, name: str, phases: list["ProvisionEncamp"]) -> None:
        from encamp.compat.tmt import plan

        with in_tmts_terms():
            root = Path(self.step.plan.anchor_path)
            source = await plan.compose([phase._wanted() for phase in phases], root, self.warn)
            self._refuse_what_tmt_calls_unsafe(list(plan.settings_in(source.manifest({}, {}).document)))
        up = asyncio.ensure_future(encamp.aio.up(source, name=name, on_event=self._show))
        # Signals reach tmt's main thread, which then waits for this one.
        token = tmt.utils.signals.add_callback(asyncio.get_running_loop().call_soon_threadsafe, up.cancel)
        if tmt.utils.signals.INTERRUPT_PENDING.is_set():
            up.cancel()
        await asyncio.wait([up])
        tmt.utils.signals.remove_callback(token)
        if up.cancelled():
            raise tmt.utils.signals.Interrupted
        if isinstance(error := up.exception(), encamp.EncampError):
            raise tmt.utils.ProvisionError(source.explain(error, "guest"))
        up.result()

    def _refuse_what_tmt_calls_unsafe(self, settings: list[tuple[str, Any]]) -> None:
        for key, value in settings:
            if key in ("provider", "type") and value == "local":
                UB_PROVISION_LOCAL_PLUGIN.assert_is_allowed(self._logger)
            if key.lower() in tmt.guest.UNSAFE_SSH_OPTIONS or (key == "jump" and value):  # a jump is a ProxyCommand
                UB_UNSAFE_SSH_OPTIONS.assert_is_allowed(self._logger)

    def _show(self, event: "encamp.Event") -> None:
        if event.level == "warning":
            self.warn(f"{event.resource}: {event.message}".removeprefix(": "))
        else:
            self.verbose(event.resource or "environment", f"{event.status} {event.message}".strip(), "green")
