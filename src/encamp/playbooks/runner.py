"""The one way that playbooks run and templates are rendered: in a private folder, under a supervisor."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from encamp.model import Host
from encamp.outputs.dumping import dump
from encamp.playbooks import folders, sandbox, tuning
from encamp.playbooks.lending import lent
from encamp.playbooks.transcript import PlayError, Transcript, UnreachableError
from encamp.text import counted, digest, span

T = TypeVar("T")

_LONGEST_EVENT = 64 * 2**20
_RENDERING_SECONDS = 60


@dataclass(frozen=True)
class Files:
    """A playbook's or package's files, by relative path."""

    contents: Mapping[str, bytes]
    executable: frozenset[str] = frozenset()
    origin: Path | None = None  # where the paths started

    @classmethod
    def stored(cls, listed: Mapping[str, Sequence[Any]], by_digest: Mapping[str, bytes], origin: str = "") -> Files:
        if lost := [name for name, (stored, _) in listed.items() if stored not in by_digest]:
            raise PlayError(f"the stored copy of {lost[0]} is gone; run `encamp up` with the file to store it again")
        contents = {name: by_digest[stored] for name, (stored, _) in listed.items()}
        executable = frozenset(name for name, (_, is_executable) in listed.items() if is_executable)
        return cls(contents, executable, Path(origin) if origin else None)

    def unpack(self, folder: Path) -> Path:
        return folders.unpack(self.contents, self.executable, folder, self.origin)


@dataclass(frozen=True)
class Play:
    """One run of a playbook, laid out."""

    top: Path  # where the paths of its files start
    inventory: Path
    variables: Mapping[str, Any]
    limit: Sequence[str] | None = None
    config: Path | None = None  # a folder to render first, with the variables
    settings: Mapping[str, str] = field(default_factory=dict)  # Ansible's, unless the user has set them


LayOut = Callable[[Path, Sequence[Host]], Play]
"""Given the run's folder, and the hosts as they are reached from there."""


@dataclass(frozen=True)
class Runner:
    """`scratch` is a private folder, which keeps nothing but installed requirements."""

    scratch: Path
    progress: Callable[[str], None]
    sandboxed: bool = False
    hidden: Sequence[Path] = ()  # from the sandbox, wherever they are
    every: float = 5.0
    deadline: float = 0.0  # for attempts while a host is unreachable

    async def play(
        self, files: Files, playbook: str, hosts: Sequence[Host], chosen: Sequence[str], lay_out: LayOut
    ) -> Transcript:
        """Raises PlayError. `chosen` are the names of the hosts that it is meant for."""
        installed = await self._install(files, playbook)

        async def attempt() -> Transcript:
            async with AsyncExitStack() as stack:
                folder, do = await stack.enter_async_context(self._supervised())
                reached = hosts
                if self.sandboxed:
                    reached = await stack.enter_async_context(lent(hosts, chosen, self.scratch, folder))
                play = lay_out(folder, [tuning.marked_if_disposable(host) for host in reached])
                directory = _directory(play.top, playbook)
                # In files, since a command line is there for all to see.
                variables = folders.write_private(folder / "vars.yaml", dump(dict(play.variables), for_ansible=True))
                targets = [host for host in hosts if host.name in chosen]
                job = {
                    "directory": str(directory),
                    "playbook": str(play.top / playbook),
                    "inventory": str(play.inventory),
                    "variables": variables,
                    "limit": play.limit,
                    "environment": self._environment(directory, targets, installed, play.settings),
                    "sandbox": self._sandbox(folder, readable=[installed] if installed else []),
                    **({"config": str(play.config), "context": play.variables} if play.config else {}),
                }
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

    async def _install(self, files: Files, playbook: str) -> Path | None:
        """The folder of the roles and collections that the playbook declares. It is kept, so `down` needs no Galaxy."""
        places = dict.fromkeys((PurePosixPath(playbook).parent, PurePosixPath(playbook).parent.parent))
        named = (
            str(place / kind / f"requirements.{ending}")
            for place in places
            for kind in ("", "roles", "collections")
            for ending in ("yml", "yaml")
        )
        if not (declared := [name for name in named if files.contents.get(name, b"").strip(b"-\n ")]):
            return None
        text = b"\n".join(files.contents[name] for name in declared).decode(errors="replace")
        # A source may be one of the files, and then a change to it counts.
        sources = {
            name: digest(content)
            for name, content in files.contents.items()
            if any(part in text for part in PurePosixPath(name).parts if part not in ("roles", "collections"))
        }
        installed = self.scratch / f"requirements-{digest([text, sources])[:16]}"
        if not installed.exists():
            self.progress("installing roles and collections")
            with folders.private_folder(self.scratch) as draft:
                async with self._supervised() as (folder, do):
                    top = files.unpack(folder)
                    environment = self._environment(_directory(top, playbook), (), draft, {})
                    if (settings := _directory(top, playbook) / "ansible.cfg").is_file():
                        environment.setdefault("ANSIBLE_CONFIG", str(settings))
                    job = {"requirements": [str(top / name) for name in declared], "environment": environment}
                    await do({**job, "sandbox": self._sandbox(folder, writable=[draft])}, "ansible-galaxy")
                with suppress(OSError):  # another step has installed the same meanwhile
                    draft.rename(installed)
        return installed

    def _environment(
        self, directory: Path, hosts: Sequence[Host], installed: Path | None, settings: Mapping[str, str]
    ) -> dict[str, str]:
        home = sandbox.HOME if self.sandboxed else None
        return tuning.environment_for(directory, hosts, home=home, installed=installed, settings=settings)

    def _sandbox(self, folder: Path, **paths: Sequence[Path]) -> list[str] | None:
        return sandbox.command(folder, hidden=self.hidden, **paths) if self.sandboxed else None

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[tuple[Path, Callable[[Any, str], Awaitable[Transcript]]]]:
        """The supervisor starts before anything is written, so that it can clean up after a kill at any moment."""
        with folders.private_folder(self.scratch) as folder:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "encamp.playbooks.supervisor", folder),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                start_new_session=True,  # so that it outlives a signal to our group, and can clean up
                limit=_LONGEST_EVENT,
            )
            stdin, stdout = process.stdin, process.stdout
            assert stdin
            assert stdout

            async def do(job: Any, program: str) -> Transcript:
                transcript = Transcript(self.progress)
                stdin.write(json.dumps(job).encode() + b"\n")
                try:
                    async for line in stdout:
                        transcript.take(_event(line))
                except ValueError:
                    raise PlayError(f"{program} gave a result over the limit of 64 MiB; make it smaller") from None
                transcript.judge(await process.wait(), program)
                return transcript

            try:
                yield folder, do
            finally:
                stdin.close()
                while await stdout.read(2**16):
                    pass
                await process.wait()


def _directory(top: Path, playbook: str) -> Path:
    """Ansible reads the ansible.cfg of the folder that it starts in."""
    beside = (top / playbook).parent
    return next((at for at in (beside, top) if (at / "ansible.cfg").is_file()), beside)


def _event(line: bytes) -> Mapping[str, Any]:
    if line.startswith(b'{"event"'):
        with suppress(ValueError):
            return dict(json.loads(line))
    return {"event": "error", "text": line.decode(errors="replace")}
