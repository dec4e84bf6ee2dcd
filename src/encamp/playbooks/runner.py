"""The one way that playbooks run and templates are rendered: in a private folder, under a supervisor."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import sys
import sysconfig
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from encamp.model import Host
from encamp.outputs import ansible
from encamp.outputs.dumping import dump
from encamp.playbooks import facts, folders, output, sandbox, terminal
from encamp.playbooks.lending import lent
from encamp.playbooks.routes import routes
from encamp.playbooks.transcript import PlayError, Transcript, UnreachableError, ignore
from encamp.spec.restrictions import SandboxLimits
from encamp.text import counted, digest, span

T = TypeVar("T")

_LONGEST_EVENT = 64 * 2**20
_RENDERING_SECONDS = 60
_MOST_FORKS = 50


@dataclass(frozen=True)
class Files:
    """A playbook's or package's files, by relative path."""

    contents: Mapping[str, bytes]
    executable: frozenset[str] = frozenset()
    origin: Path | None = None  # where the paths started
    linked: Sequence[str] = ()  # those that are not stored, and are used where they lie

    @classmethod
    def stored(cls, listed: Mapping[str, Sequence[Any]], by_digest: Mapping[str, bytes], origin: str = "") -> Files:
        if lost := [name for name, (stored, _) in listed.items() if stored not in by_digest]:
            raise PlayError(f"the stored copy of {lost[0]} is gone; run `encamp up` with the file to store it again")
        contents = {name: by_digest[stored] for name, (stored, _) in listed.items()}
        executable = frozenset(name for name, (_, is_executable) in listed.items() if is_executable)
        return cls(contents, executable, Path(origin) if origin else None)

    def unpack(self, folder: Path) -> Path:
        top = folders.unpack(self.contents, self.executable, folder, self.origin)
        if self.origin:
            folders.link(self.linked, top, self.origin)
        return top


Defaults = Mapping[str, tuple[str, str]]
"""Ansible's settings by name, each with its environment variable and the value to give unless the user has."""


@dataclass(frozen=True)
class Play:
    """One run of a playbook, laid out."""

    top: Path  # where the paths of its files start
    directory: Path  # where Ansible starts, and so which ansible.cfg it reads
    variables: Mapping[str, Any]
    machines: Sequence[Host] = ()  # the environment's, for the inventory
    inventories: Sequence[Path] = ()  # beside machines, these give groups and variables. Without, they give hosts too
    config: Path | None = None  # a folder to render first, with the variables
    environment: Mapping[str, str] = field(default_factory=dict)  # under this process's own
    defaults: Defaults = field(default_factory=dict)
    ssh_defaults: Defaults = field(default_factory=dict)  # those of the `ssh` connection
    flags: Sequence[str] = ()
    notes_reads: bool = False
    lacks_inventory: bool = False  # it is a step that could name one, and does not


LayOut = Callable[[Path, Sequence[Host]], Play]
"""Given the run's folder, and the hosts as they are reached from there."""


@dataclass(frozen=True)
class Runner:
    """Runs playbooks.

    `scratch` is a private folder, which keeps nothing but installed requirements and cached facts.
    """

    scratch: Path
    progress: Callable[[str], None]
    sandboxed: bool = False
    hidden: Sequence[Path] = ()  # from the sandbox, wherever they are
    every: float = 5.0
    deadline: float = 0.0  # for attempts while a host is unreachable
    limits: SandboxLimits | None = None  # of the sandbox, if not the usual ones
    warn: Callable[[str], None] = ignore
    hide: Callable[[Iterable[str]], None] = ignore  # gets the secrets that Ansible's settings hold
    on_question: Callable[[bool], None] | None = None  # with it, Ansible may ask the user at the terminal
    log: Callable[[bytes], None] = ignore  # gets what Ansible prints
    recap: Callable[[str], None] = ignore  # gets a line for each set of hosts that have fared alike
    flags: Sequence[str] = ()  # the user's, for ansible-playbook

    async def play(
        self, files: Files, playbook: str, hosts: Sequence[Host], chosen: Sequence[str], lay_out: LayOut
    ) -> Transcript:
        """Raises PlayError. `chosen` are the names of the hosts that it is meant for."""
        requirements, installed = self._requirements(files, playbook)

        async def attempt() -> Transcript:
            async with AsyncExitStack() as stack:
                folder, do = await stack.enter_async_context(self._supervised())
                reached = hosts
                if self.sandboxed:
                    reached = await stack.enter_async_context(lent(hosts, chosen, self.scratch, folder))
                play = lay_out(folder, reached)
                cache = facts.cache_for(self.scratch, play.machines) if play.machines else None
                job = {
                    **_inventory(play, folder, chosen),
                    "directory": str(play.directory),
                    "playbook": str(play.top / playbook),
                    # In a file, since a command line is there for all to see.
                    "variables": folders.write_private(
                        folder / "vars.yaml", dump(dict(play.variables), for_ansible=True)
                    ),
                    "flags": [*self.flags, *play.flags],
                    "environment": self._environment(play, chosen),
                    "defaults": _defaults(play, len(chosen)),
                    "requirements": [str(play.top / name) for name in requirements],
                    "installed": installed and str(installed),
                    "facts": cache and str(cache),
                    "notes_reads": play.notes_reads,
                    "lacks_inventory": play.lacks_inventory,
                    "top": str(play.top),
                    "terminal": None,
                    "output": stack.enter_context(output.piped(folder / "output", self.log)),
                    "sandbox": self._sandbox(folder, writable=[each for each in (installed, cache) if each]),
                }
                if play.config:
                    job.update(config=str(play.config), context=play.variables)
                if self.on_question and not self.sandboxed and terminal.is_present():
                    job["terminal"] = await stack.enter_async_context(terminal.attended(self.on_question))
                return await do(job, "ansible-playbook")

        return await self._while_unreachable(attempt)

    async def render(
        self, templates: Mapping[str, str], context: Mapping[str, Any], *, marked: bool = False
    ) -> dict[str, str]:
        """Each template's text. Raises PlayError."""
        try:
            async with asyncio.timeout(_RENDERING_SECONDS), self._supervised() as (folder, do):
                job = {"templates": templates, "context": context, "marked": marked, "environment": {}}
                return (await do({**job, "sandbox": self._sandbox(folder)}, "rendering")).outputs
        except TimeoutError:
            raise PlayError(f"rendering took more than {span(_RENDERING_SECONDS)}; shorten the loops") from None

    async def _while_unreachable(self, attempt: Callable[[], Awaitable[T]]) -> T:
        clock = asyncio.get_running_loop().time
        first, attempts = clock(), 0
        while True:
            started, attempts = clock(), attempts + 1
            try:
                return await attempt()
            except UnreachableError as error:
                due = max(started + self.every, clock())
                if due - first > self.deadline:
                    if not self.deadline:
                        raise
                    tried = f"still unreachable after {counted(attempts, 'attempt')} in {span(clock() - first)}"
                    raise UnreachableError(f"{error} ({tried})", error.outputs, error.hosts) from None
                self.progress(f"trying again, as {error}")
                await asyncio.sleep(due - clock())

    def _requirements(self, files: Files, playbook: str) -> tuple[list[str], Path | None]:
        """The requirements.yml files, and the folder to install them in. That is kept, so `down` needs no Galaxy."""
        beside = PurePosixPath(playbook).parent
        named = (
            str(place / kind / f"requirements.{ending}")
            for place in (beside, beside.parent, PurePosixPath())
            for kind in ("", "roles", "collections")
            for ending in ("yml", "yaml")
        )
        declared = [name for name in dict.fromkeys(named) if files.contents.get(name, b"").strip(b"-\n ")]
        if not declared:
            return [], None
        text = b"\n".join(files.contents[name] for name in declared).decode(errors="replace")
        # A source may be one of the files, and then a change to it counts.
        sources = {
            name: digest(content)
            for name, content in files.contents.items()
            if any(part in text for part in PurePosixPath(name).parts if part not in ("roles", "collections"))
        }
        installed = self.scratch / f"requirements-{digest([text, sources])[:16]}"
        installed.mkdir(0o700, exist_ok=True)
        return declared, installed

    def _environment(self, play: Play, chosen: Sequence[str]) -> dict[str, str]:
        """Returns Ansible's environment variables. In the sandbox, nothing is inherited from this process."""
        path = f"{sysconfig.get_path('scripts')}:/usr/local/bin:/usr/bin:/bin"
        inherited = {"HOME": str(sandbox.HOME), "PATH": path, "LC_ALL": "C.UTF-8"} if self.sandboxed else os.environ
        environment = {**play.environment, **inherited}
        for host in play.machines:
            if host.name in chosen and host.unprivileged and host.route and host.route.user == "root":
                # Ansible skips `become` for root, which would slip past the machine's refusal.
                environment["ANSIBLE_BECOME_ALLOW_SAME_USER"] = "true"
        return environment

    def _sandbox(self, folder: Path, **paths: Sequence[Path]) -> list[str] | None:
        return sandbox.command(folder, hidden=self.hidden, **paths) if self.sandboxed else None

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[tuple[Path, Callable[[Any, str], Awaitable[Transcript]]]]:
        """The supervisor starts before anything is written, so that it can clean up after a kill at any moment."""
        limits = (self.limits or SandboxLimits()) if self.sandboxed else None
        with folders.private_folder(self.scratch) as folder:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "encamp.playbooks.supervisor", folder),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                start_new_session=True,  # so that it outlives a signal to our group, and can clean up
                limit=limits.output if limits else _LONGEST_EVENT,
            )
            stdin, stdout = process.stdin, process.stdout
            assert stdin
            assert stdout

            async def do(job: Any, program: str) -> Transcript:
                transcript = Transcript(self.progress, self.warn, self.hide)
                stdin.write(json.dumps({**job, "limits": limits and limits.model_dump()}).encode() + b"\n")
                await _listen(stdout, transcript, program, limits)
                for line in transcript.recap():
                    self.recap(line)
                transcript.judge(await process.wait(), program)
                return transcript

            try:
                yield folder, do
            finally:
                stdin.close()
                while await stdout.read(2**16):
                    pass
                await process.wait()


async def _listen(
    events: asyncio.StreamReader, transcript: Transcript, program: str, limits: SandboxLimits | None
) -> None:
    """Gives the transcript every event. From a sandbox, only so much is taken."""
    size = 0
    with suppress(ValueError):  # a line is over the reader's limit
        async for line in events:
            size += len(line)
            if limits and size > limits.output:
                break
            transcript.take(_event(line))
        else:
            return
    if limits:
        limit = f"{limits.output / 2**20:g} MiB, the server's `sandbox.output`"
        raise PlayError(f"{program} reported more than the limit of {limit}; make its outputs smaller")
    raise PlayError(f"{program} gave a result over the limit of 64 MiB; make it smaller")


def nearest_settings(top: Path, playbook: str) -> Path:
    """The playbook's folder, unless only `top` has an ansible.cfg."""
    beside = (top / playbook).parent
    return next((at for at in (beside, top) if (at / "ansible.cfg").is_file()), beside)


def _defaults(play: Play, hosts: int) -> Defaults:
    return {
        "DEFAULT_FORKS": ("ANSIBLE_FORKS", str(min(max(hosts, 5), _MOST_FORKS))),
        "DEFAULT_TIMEOUT": ("ANSIBLE_TIMEOUT", "30"),
        "INTERPRETER_PYTHON": ("ANSIBLE_PYTHON_INTERPRETER", "auto_silent"),
        "TRANSFORM_INVALID_GROUP_CHARS": ("ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS", "ignore"),
        **play.defaults,
    }


def _inventory(play: Play, folder: Path, chosen: Sequence[str]) -> dict[str, Any]:
    """Writes the machines' inventory. Returns the job's `inventories`, and its `orders` for Encamp's plug-ins."""
    sizes = Counter(group for host in play.machines for group in host.groups)
    own_groups = [host.name for host in play.machines if host.name in host.groups and sizes[host.name] == 1]
    machines = [
        dataclasses.replace(host, groups=tuple(group for group in host.groups if group != host.name))
        if host.name in own_groups
        else host
        for host in play.machines
    ]
    sources = list(map(str, play.inventories))
    if machines or not sources:
        sources.insert(0, folders.write_private(folder / "hosts.yaml", ansible.inventory(machines)))
    first = play.inventories[0] if play.inventories and machines else None
    orders = {
        "machines": {host.name: number for number, host in enumerate(machines)},
        "own_groups": own_groups,
        "left_out": [host.name for host in machines if host.name not in chosen],
        "routes": folders.write_private(folder / "routes.yaml", dump(routes(machines), for_ansible=True)),
        "connectors": [host.route.bridge_script for host in machines if host.route and host.route.bridge_script],
        "inventory_dir": first and str(first if first.is_dir() else first.parent),
        "ssh_defaults": {"pipelining": ("ANSIBLE_PIPELINING", "true"), **play.ssh_defaults},
    }
    return {"inventories": sources, "orders": orders}


def _event(line: bytes) -> Mapping[str, Any]:
    if line.startswith(b'{"event"'):
        with suppress(ValueError):
            return dict(json.loads(line))
    return {"event": "stderr", "text": line.decode(errors="replace")}
