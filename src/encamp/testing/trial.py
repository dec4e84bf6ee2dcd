"""The real engine on one provider, with every changing call noted, and its reply lost on demand."""

from __future__ import annotations

import asyncio
import dataclasses
import textwrap
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from encamp.engine.cloud import Cloud
from encamp.model import new_id
from encamp.provider import Kind, Label, Observed, Provider, Query, Request, TransientError
from encamp.service.providers import Directory
from encamp.service.report import Status
from encamp.service.service import Service, UpOptions
from encamp.spec.catalog import Catalog

_SLACK_SECONDS = 2.0


class Trial:
    def __init__(self, folder: Path, fragment: str, provider: type[Provider] | None) -> None:
        self.folder = folder
        self.file = folder / "encamp.yaml"
        self.file.write_text(textwrap.dedent(fragment), "utf-8")
        self.document: dict[str, Any] = yaml.safe_load(self.file.read_bytes()) or {}
        declared = self.document.get("providers") or {}
        assert len(declared) == 1, "the contract's `file` must declare exactly one provider under `providers`"
        [(self.provider_name, entry)] = declared.items()
        type_name = (entry or {}).get("type", self.provider_name)
        provider = provider or Catalog(folder).provider_class(type_name)
        kinds = {name: self._watched(kind) for name, kind in provider.kinds.items()}
        watched = type(provider.__name__, (provider,), {"kinds": kinds})
        self.service = Service(folder / "state", providers={type_name: watched})
        self.changes: list[str] = []
        self.made: dict[str, Request] = {}  # by token, with the id that its first create returned
        self.deleted: list[tuple[Kind[Any], Observed]] = []
        self.breaches: list[str] = []  # found inside a call, where the engine would swallow an assertion
        self.loses_replies = False
        self.after_create: Callable[[Kind[Any], Request, Observed], Awaitable[None]] | None = None
        self._lost: set[Hashable] = set()
        self._names: list[str] = []

    @property
    def cloud(self) -> Cloud:
        return self.service.clouds.at(Directory(self.service, self.file).sites(self.provider_name)[0])

    def variant(self, sections: Mapping[str, Any]) -> Path:
        """A file with the same provider and other resources."""
        path = self.folder / f"{new_id()}.yaml"
        kept: dict[str, Any] = {key: self.document[key] for key in ("providers", "vars") if key in self.document}
        path.write_text(yaml.safe_dump({**kept, **sections}))
        return path

    def fresh(self) -> UpOptions:
        self._names.append(f"contract-{new_id(6)}")
        return UpOptions(name=self._names[-1], ttl=3600.0)

    async def up(self, file: Path | None = None, name: str | None = None) -> Status:
        options = UpOptions(name=name) if name else self.fresh()
        status = await self.service.up(file or self.file, options)
        assert status.status == "ready", f"`up` left it {status.status}: {status.message}"
        return status

    def requests(self, environment: Status) -> list[Request]:
        return [request for request in self.made.values() if request.labels[Label.ID] == environment.id]

    async def observe(self, kind: str, labels: Mapping[str, str], expected: Sequence[Request] = ()) -> list[Observed]:
        async def listed() -> list[Observed]:
            return list(await self.cloud.kinds[kind].observe(Query(labels, expected)))

        return [found for found in await self.cloud.call(listed) if labels.items() <= found.labels.items()]

    async def listing(self, environment: Status, *, by_labels_alone: bool = False) -> list[Observed]:
        requests = [] if by_labels_alone else self.requests(environment)
        return [
            found
            for kind in self.cloud.kinds
            for found in await self.observe(
                kind, {Label.ID: environment.id or ""}, [request for request in requests if request.kind == kind]
            )
        ]

    async def soon(self, look: Callable[[], Awaitable[Any]], good: Callable[[Any], bool]) -> Any:
        """The first good answer, or the last one once listings can no longer be late."""
        provider, time = self.cloud.provider, asyncio.get_running_loop().time
        settled = time() + provider.grace + _SLACK_SECONDS
        while True:
            last = time() >= settled
            if good(answer := await look()) or last:
                return answer
            await asyncio.sleep(max(provider.pace[0], 0.05))

    async def close(self) -> None:
        self.loses_replies, self.after_create = False, None
        try:
            for name in reversed(self._names):
                await self.service.down(name, purge=True)
        finally:
            await self.service.aclose()

    def _reply(self, *call: Hashable) -> None:
        if self.loses_replies and call not in self._lost:
            self._lost.add(call)
            raise TransientError("the contract suite dropped this reply")

    def _watched(self, kind: Any) -> type[Kind[Any]]:
        trial = self

        class Watched(kind):  # type: ignore[misc]
            async def create(self, request: Request) -> Observed:
                trial.changes.append(f"create {request.key}")
                observed: Observed = await super().create(request)
                if request.token not in trial.made:
                    trial.made[request.token] = dataclasses.replace(request, id=observed.id)
                    if trial.after_create:
                        await trial.after_create(kind(self.provider), request, observed)
                trial._reply("create", request.token)
                return observed

            async def update(self, request: Request, observed: Observed) -> Observed | None:
                trial.changes.append(f"update {request.key}")
                result: Observed | None = await super().update(request, observed)
                trial._reply("update", request.token, observed.phase, request.running, request.changed)
                return result

            async def delete(self, observed: Observed) -> None:
                await self._deleting(super().delete(observed), [observed])

            async def delete_many(self, batch: Sequence[Observed]) -> None:
                await self._deleting(super().delete_many(batch), batch)

            async def _deleting(self, call: Awaitable[None], batch: Sequence[Observed]) -> None:
                trial.changes.extend(f"delete {observed.id}" for observed in batch)
                await call
                trial.deleted.extend((kind(self.provider), observed) for observed in batch)
                trial._reply("delete", *(observed.id for observed in batch))

        return Watched
