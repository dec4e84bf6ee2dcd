"""The helm program. It does a release's work while the reconciler watches, and never outlives this process."""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from encamp.provider import PermanentError, ProviderError, TransientError
from encamp.providers.kubernetes.api import Api

# Its input ends when we do, even by `kill -9`. It then kills helm, so that a release that is pending under the
# environment's lock has nobody at work on it. It starts before any secret is in the folder, and removes that.
_TETHER = """
folder=$1; shift; trap 'cd / && rm -rf "$folder"' EXIT
exec 3<&0; read -r go || exit 1
"$@" 3<&- & helm=$!
exec >/dev/null 2>&1
{ read -r end <&3; kill -s KILL $helm; } & watch=$!
wait $helm; status=$?
kill $watch; wait $watch; exit $status
"""
# These would send helm to another cluster or store than the one that we look at, or make it print the values.
_NOT_INHERITED = re.compile(r"HELM_(KUBE\w+|DRIVER\w*|NAMESPACE|DEBUG)")
_IS_AWAY = re.compile(r"cluster unreachable|etcdserver: |http2: client connection lost", re.IGNORECASE)
_LAST_BYTES = 2000


class HelmError(PermanentError):
    """helm has failed, and this is what it said."""


@dataclass(frozen=True)
class Work:
    """What is being done to one release."""

    purpose: str
    task: asyncio.Task[None]

    @property
    def failure(self) -> BaseException | None:
        return self.task.exception() if self.task.done() and not self.task.cancelled() else None


def program() -> str:
    found = shutil.which("helm")
    if not found:
        raise PermanentError("there is no `helm` program on the PATH; install Helm 3.13 or later")
    return found


class Helm:
    def __init__(self, api: Api, home: Path) -> None:
        self._api, self._home = api, home
        self.work: dict[str, Work] = {}  # by the release's id: what is under way, or has failed

    async def start(self, release: str, purpose: str, steps: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Sets about it, unless that is under way already. Any other work on the release is ended first."""
        earlier = self.work.get(release)
        if earlier and earlier.purpose == purpose and not earlier.task.done():
            return
        await self.stop(release)
        work = self.work[release] = Work(purpose, asyncio.create_task(steps()))

        def forget_unless_failed(_: object) -> None:
            if not work.failure and self.work.get(release) is work:
                del self.work[release]

        work.task.add_done_callback(forget_unless_failed)

    async def stop(self, release: str) -> None:
        work = self.work.pop(release, None)
        if work:
            work.task.cancel()
            await asyncio.wait([work.task])

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self.work)))

    def command(self, folder: Path) -> list[str]:
        return [program()]

    def environment(self) -> Mapping[str, str]:
        return {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}

    async def run(self, namespace: str, words: Sequence[str], files: Mapping[str, bytes] | None = None) -> None:
        """Runs helm in a private folder that has these files, since a command line is there for all to see."""
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix="helm-", dir=self._home, ignore_cleanup_errors=True) as folder,
            tempfile.TemporaryFile(dir=folder) as said,
        ):
            command = [*self.command(Path(folder)), "--kubeconfig=kubeconfig", f"--namespace={namespace}", *words]
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _TETHER, "sh", folder, *command),
                cwd=folder,
                env={**self.environment(), "KUBECACHEDIR": f"{folder}/cache"},
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=said,
                start_new_session=True,  # so that it outlives a signal to our group, and can clean up
            )
            assert process.stdin
            try:
                for name, content in {**(files or {}), "kubeconfig": self._kubeconfig()}.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(content)
                process.stdin.write(b"\n")
                await process.wait()
            finally:
                process.stdin.close()
                await process.wait()
            if process.returncode:
                raise _error(_last_words(said).replace(f"{folder}/", "") or f"it exited with {process.returncode}")

    def _kubeconfig(self) -> bytes:
        """The provider's own context, with the server that was stored at `up`."""
        context = self._api.context
        cluster = {**context.cluster, "server": context.server, "proxy-url": context.proxy() or ""}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": context.user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        return json.dumps(config, default=str).encode()


def _last_words(said: IO[bytes]) -> str:
    """Returns Helm's error, without the warnings before it.

    By whole lines, since half of a secret would not be hidden.
    """
    size = said.seek(0, os.SEEK_END)
    said.seek(0)
    text = said.read(2**20).decode(errors="replace")
    start = re.search(r"^(?:Error|fatal error): (?:[A-Z]+ FAILED: )?", text, re.MULTILINE)
    text = text[start.end() :] if start else text
    if len(text) > _LAST_BYTES:
        text = text[:_LAST_BYTES].rpartition("\n")[0] or f"its error of {size} bytes is too long to show"
    return text.replace("Use --debug flag to render out invalid YAML", "").strip()


def _error(said: str) -> ProviderError:
    if said.startswith("unknown flag"):
        return PermanentError(f"this helm is too old ({said}); install Helm 3.13 or later")
    return TransientError(f"helm: {said}") if _IS_AWAY.search(said) else HelmError(f"helm: {said}")
