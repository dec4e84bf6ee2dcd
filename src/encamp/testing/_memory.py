"""The provider for clouds in memory: `Service(providers={"memory": provider_for(main=cloud)})`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from encamp.provider import (
    Declared,
    Fault,
    Kind,
    Label,
    Lookups,
    Machine,
    Network,
    NoCapacityError,
    Observed,
    Phase,
    Provider,
    Query,
    Request,
    Resource,
    Rollback,
    SettingError,
    Settings,
    Volume,
    is_pending,
    reference,
)
from encamp.testing._cloud import MemoryCloud, Thing

T = TypeVar("T")


def _observed(thing: Thing, phase: Phase) -> Observed:
    outputs = {"address": thing.address} if thing.kind == "machine" else {}
    failed = phase == Phase.FAILED
    message = "the build failed" if failed else "it is mounted; unmount it first" if thing.busy else ""
    return Observed(thing.id, phase, dict(thing.labels), outputs, message, thing.error if failed else None, thing.key)


class _MemoryKind(Kind["MemoryProvider"]):
    name: ClassVar[str]

    async def _call(self, verb: str, key: str, act: Callable[[MemoryCloud, float], T]) -> T:
        cloud = self.provider.cloud
        return await cloud.call(verb, self.name, key, lambda at: act(cloud, at))

    async def find(self, request: Request) -> Observed | None:
        listed = await self._call("find", request.key, lambda cloud, at: cloud.listing(self.name, {}, at))
        return next((_observed(*each) for each in listed if request.spec["name"] in (each[0].name, each[0].id)), None)

    async def observe(self, query: Query) -> Iterable[Observed]:
        listed = await self._call("observe", "", lambda cloud, at: cloud.listing(self.name, query.labels, at))
        return (_observed(*each) for each in listed)

    async def observe_by_id(self, request: Request) -> Observed | None:
        found = await self._call("get", request.key, lambda cloud, at: cloud.get(request.id or "", at))
        return _observed(*found) if found else None

    async def create(self, request: Request) -> Observed:
        def create(cloud: MemoryCloud, at: float) -> Observed:
            thing = cloud.create(request, at)
            return _observed(thing, thing.phase(at) or Phase.PENDING)

        return await self._call("create", request.key, create)

    async def update(self, request: Request, observed: Observed) -> Observed | None:
        await self._call("update", request.key, lambda cloud, at: cloud.update(request, observed.id, at))
        return None

    async def delete(self, observed: Observed) -> None:
        await self._call(
            "delete", observed.labels.get(Label.RESOURCE, ""), lambda cloud, at: cloud.delete(observed.id, at)
        )

    async def delete_many(self, batch: Sequence[Observed]) -> None:
        await self._call("delete", "", lambda cloud, at: [cloud.delete(each.id, at) for each in batch])  # type: ignore[func-returns-value]


class _Marker(_MemoryKind):
    name = "marker"
    holds_data = False


class _Network(_MemoryKind):
    name = "network"
    holds_data = False
    understands = frozenset({"cidr"})

    def expand(self, declared: Declared[Network]) -> Iterable[Resource]:
        return [Resource(declared.key, self.name, {"cidr": declared.settings.cidr})]


class _Volume(_MemoryKind):
    name = "volume"
    understands = updatable = frozenset({"size"})

    def expand(self, declared: Declared[Volume]) -> Iterable[Resource]:
        return [Resource(declared.key, self.name, {"size": declared.settings.size})]


class _Attachment(_MemoryKind):
    name = "attachment"
    holds_data = False

    async def force_detach(self, observed: Observed) -> None:
        await self._call("force", observed.raw, lambda cloud, at: cloud.delete(observed.id, at, force=True))


class _Machine(_MemoryKind):
    name = "machine"
    understands = frozenset({"image", "size", "networks", "volumes", "environment"})
    outputs = frozenset({"address"})
    stoppable = True
    faults = frozenset(Fault)

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        machine, key = declared.settings, declared.key
        networks = tuple(f"networks.{each.network}" for each in machine.networks)
        spec = {"image": machine.image or "linux", "size": machine.size, "environment": machine.environment}
        yield Resource(key, self.name, {**spec, "needs": [reference(each) for each in networks]}, uses=networks)
        for disk in machine.volumes:
            volume = f"volumes.{disk.volume}"
            needs = {"needs": [reference(key), reference(volume)]}
            yield Resource(f"attachments.{declared.name}-{disk.volume}", "attachment", needs, (volume,), key)

    async def check(self, request: Request, lookups: Lookups) -> Mapping[str, Any]:
        async def find(name: str) -> dict[str, str]:
            images = await self._call("check", name, _images)
            if name not in images and name not in images.values():
                raise SettingError("image", f"there is no image {name!r}")
            return {"id": images.get(name, name)}

        if is_pending(request.spec["image"]):
            return {}
        return {"image_id": (await lookups.pin("image", request.spec["image"], find))["id"]}

    async def inflict(self, request: Request, fault: Fault) -> Observed | None:
        await self._call(fault, request.key, lambda cloud, at: cloud.inflict(request.id, fault, at))
        return None

    async def partition(self, request: Request, peers: Sequence[Observed]) -> None:
        await self._call("partition", request.key, lambda cloud, _: cloud.partition(request.id, (p.id for p in peers)))


def _images(cloud: MemoryCloud, at: float) -> dict[str, str]:
    return cloud.images | {each.name: each.id for each in cloud.alive("image", at=at) if not each.doomed}


class _Image(_MemoryKind):
    name = "image"


class _Snapshot(_MemoryKind):
    """Holds the contents of one machine or volume."""

    name = "snapshot"
    holds_data = False

    async def prepare_restore(self, rollback: Rollback) -> bool:
        def stop(cloud: MemoryCloud, at: float) -> None:
            for machine in cloud.alive("machine", at=at):
                if machine.id == subject.id and machine.phase(at) in (Phase.READY, Phase.STOPPED):
                    cloud.inflict(machine.id, Fault.HARD_STOP, at)

        [subject] = rollback.subjects
        if subject.kind == "machine":
            await self._call("prepare", subject.key, stop)
        return True

    async def restore(self, rollback: Rollback) -> Mapping[str, str] | None:
        [subject] = rollback.subjects
        restored = await self._call("restore", subject.key, lambda cloud, at: cloud.restore(rollback, at))
        return {subject.key: restored} if restored else None


class _Options(Settings):
    cloud: str = "main"


class MemoryProvider(Provider):
    Options = _Options
    clouds: ClassVar[Mapping[str, MemoryCloud]]
    grace = 10.0
    call_timeout = 20.0

    @property
    def cloud(self) -> MemoryCloud:
        return self.clouds[self.options.cloud]

    @property
    def place(self) -> str:
        return str(self.options.cloud)

    async def cloud_identity(self) -> str:
        return self.cloud.identity

    async def diagnose(self) -> str:
        return f"the cloud {self.place}, in memory"

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        cloud = self.cloud
        machines = [request for request in requests if request.kind == "machine"]
        used = await cloud.call("admit", "", "", lambda at: {each.id for each in cloud.alive("machine", at=at)})
        free = cloud.quota - len(used - {request.id for request in machines})
        if machines and len(machines) > free:
            message = f"{len(machines)} wanted, and the quota leaves {free}"
            raise NoCapacityError(message, never=len(machines) > cloud.quota, keys=[each.key for each in machines])
        return {}

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        volumes = tuple(each.key for each in own if each.kind == "volume")
        for each in own:
            if each.kind in ("machine", "volume"):
                after = volumes if each.kind == "machine" else ()
                yield Resource(each.key, "snapshot", {"of": each.id}, uses=(each.key,), after=after)


def provider_for(traits: Mapping[str, Any] | None = None, **clouds: MemoryCloud) -> type[MemoryProvider]:
    """A provider type over `clouds`. `traits`, such as `relabels`, are set on every kind."""
    idempotent = all(cloud.weather.repeats != "twin" for cloud in clouds.values())
    kinds = {
        kind.name: type(kind.__name__, (kind,), {"idempotent": idempotent, **(traits or {})})
        for kind in (_Marker, _Image, _Network, _Volume, _Machine, _Attachment, _Snapshot)
    }
    return type("MemoryProvider", (MemoryProvider,), {"clouds": clouds, "kinds": kinds})
