"""The routes under /v1. Bodies are bare objects, and replies are wrapped in one key."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from encamp.compat.blazar import addresses, handing_over, hosts, leases, protocol
from encamp.compat.blazar.protocol import RefusalError
from encamp.errors import BusyError, EncampError, InputError, NoCapacityError, NotFoundError, PermanentError
from encamp.pool import host_changes, hypervisors, reassignment
from encamp.pool import ledger as ledgers
from encamp.pool.changes import RemoveHosts
from encamp.pool.ledger import Ledger
from encamp.records import Site
from encamp.server import logs
from encamp.server.room import CrowdedError
from encamp.server.server import Identity, Server
from encamp.service.wire import UnauthorizedError
from encamp.store.audit import note
from encamp.store.database import UnavailableError

_STATUSES: dict[type[EncampError], int] = {
    UnauthorizedError: 401,
    NotFoundError: 404,
    host_changes.InUseError: 409,
    InputError: 400,
    NoCapacityError: 400,  # over an owner's limit. A full pool is a RefusalError
    BusyError: 409,
}
Reply = dict[str, Any] | None
Later = Coroutine[Any, Any, Reply]  # the rest of a route's work, which needs the engine
_Handler = Callable[["_Call"], Any]  # which gives a reply


class _Call:
    """One request. Each of its public methods is a route, and is `async` if it needs a cloud."""

    def __init__(self, server: Server, request: Request, caller: Identity, body: bytes) -> None:
        self._server, self._request, self._caller, self._data = server, request, caller, body
        self._id = request.path_params.get("id", "")
        self._mine = {} if self._caller.admin else {"owner": self._caller.owner}

    def list_leases(self) -> Reply:
        with self._reading() as ledger:
            found, short = leases.find(ledger, **self._mine), leases.degraded(ledger)
        return {"leases": [self._shown(each, short) for each in found]}

    def create_lease(self) -> Reply | Later:
        wanted = protocol.read(protocol.NewLease, self._body())
        with self._writing() as ledger:
            lease = leases.new(ledger, self._caller.owner, wanted)
            if not lease.project:
                leases.book(ledger, lease, lease.asks)
                leases.store(ledger, lease)
                self._noting("create", lease)(ledger)
        self._id = lease.id
        if lease.project:
            return self._after(handing_over.create(self._server, lease, self._noting("create", lease)), self.show_lease)
        return self.show_lease()

    def show_lease(self) -> Reply:
        with self._reading() as ledger:
            lease, short = leases.get(ledger, self._id, **self._mine), leases.degraded(ledger)
        return {"lease": self._shown(lease, short)}

    def update_lease(self) -> Reply | Later:
        change = protocol.read(protocol.LeaseChange, self._body())

        def changed() -> leases.Lease:
            lease, _ = self._lease()
            leases.change(lease, change, int(self._server.clock()))
            return lease

        lease, is_live = self._lease()
        if is_live:
            note, rebooks = self._noting("update", lease), change.is_more_than_a_name
            work = handing_over.update(self._server, lease, changed, note, rebooks=rebooks)
            return self._after(work, self.show_lease)
        with self._writing() as ledger:
            if not lease.project:  # again, now that nothing else can change it
                lease = leases.get(ledger, self._id)
            leases.change(lease, change, ledger.now)
            if change.is_more_than_a_name:
                leases.book(ledger, lease, lease.asks if lease.end > ledger.now else [])
            leases.store(ledger, lease)
            self._noting("update", lease)(ledger)
        return self.show_lease()

    def delete_lease(self) -> Reply | Later:
        def erase() -> Reply:
            with self._writing() as ledger:
                leases.delete(ledger, leases.get(ledger, self._id))
                self._noting("delete", lease)(ledger)
            return None

        lease, is_live = self._lease()
        return self._after(handing_over.end(self._server, lease), erase) if is_live else erase()

    def list_addresses(self) -> Reply:
        with self._reading() as ledger:
            return {"floatingips": hosts.shown(ledger, addresses.every(ledger))}

    async def create_address(self) -> Reply:
        self._need_admin()
        wanted = protocol.read(protocol.NewAddress, self._body())
        place = await addresses.locate(self._server, wanted)
        with self._writing() as ledger:
            added = addresses.add(ledger, wanted, place)
            self._note(ledger, "floatingip.create", added.name)
            return {"floatingip": hosts.shown(ledger, [added])[0]}

    def show_address(self) -> Reply:
        with self._reading() as ledger:
            return {"floatingip": hosts.shown(ledger, [addresses.get(ledger, self._id)])[0]}

    def delete_address(self) -> Reply:
        self._need_admin()
        with self._writing() as ledger:
            name = addresses.get(ledger, self._id).name
            host_changes.remove(ledger, name)
            self._note(ledger, "floatingip.delete", name)
        return None

    def list_hosts(self) -> Reply:
        with self._reading() as ledger:
            return {"hosts": hosts.shown(ledger, hosts.every(ledger))}

    async def create_host(self) -> Reply:
        self._need_admin()
        extras = self._extras()
        name = extras.pop("name", "")
        if not name:
            raise RefusalError(403, "a host needs a name")
        with self._reading() as ledger:
            if name in ledger.hosts:
                raise RefusalError(409, f"{name} is enrolled already")
            host_changes.changed(ledger, name, extras)  # so that a bad extra is refused before the cloud is changed
        site = await self._cloud_of(name)
        if site:
            await hypervisors.enrol(
                self._server.store, self._server.clouds.at(site), site, [name], self._server.clock()
            )
        with self._writing() as ledger:
            return self._put_host(ledger, name, extras, "host.create")

    def show_host(self) -> Reply:
        with self._reading() as ledger:
            return {"host": hosts.shown(ledger, [hosts.get(ledger, self._id)])[0]}

    def update_host(self) -> Reply:
        self._need_admin()
        extras = self._extras()
        with self._writing() as ledger:
            return self._put_host(ledger, hosts.get(ledger, self._id).name, extras, "host.update")

    async def delete_host(self) -> Reply:
        self._need_admin()
        with self._reading() as ledger:
            name = hosts.get(ledger, self._id).name
        await self._server.service(self._caller.owner).pool.execute(RemoveHosts([name]))
        with self._writing() as ledger:
            self._note(ledger, "host.delete", name)
        return None

    def list_allocations(self) -> Reply:
        with self._reading() as ledger:
            names = [host.name for host in hosts.every(ledger)]
            return {"allocations": hosts.allocations(ledger, names, self._request.query_params, **self._mine)}

    def show_allocation(self) -> Reply:
        with self._reading() as ledger:
            names = [hosts.get(ledger, self._id).name]
            return {"allocation": hosts.allocations(ledger, names, self._request.query_params, **self._mine)[0]}

    def list_properties(self) -> Reply:
        detail, everything = (self._request.query_params.get(key, "").lower() == "true" for key in ("detail", "all"))
        with self._reading() as ledger:
            found = hosts.properties(ledger, detail=detail, private_too=everything and self._caller.admin)
        return {"resource_properties": found}

    def update_property(self) -> Reply:
        self._need_admin()
        is_private = protocol.read(protocol.Visibility, self._body()).private
        with self._writing() as ledger:
            reply = hosts.set_private(ledger, self._id, is_private)
            self._note(ledger, "property.update", reply["property_name"])
        return {"resource_property": reply}

    def refuse(self) -> Reply:
        raise NotFoundError(f"there is no route {self._request.method} /v1/{self._id[:80]}")

    def _lease(self) -> tuple[leases.Lease, bool]:
        """The lease, and whether it has an environment that is not down."""
        with self._reading() as ledger:
            lease = leases.get(ledger, self._id, **self._mine)
        return lease, bool(lease.project) and handing_over.follow(self._server, lease).status != "TERMINATED"

    def _shown(self, lease: leases.Lease, short: set[str]) -> dict[str, Any]:
        return leases.shown(lease, handing_over.follow(self._server, lease), int(self._server.clock()), short)

    def _noting(self, action: str, lease: leases.Lease) -> handing_over.Note:
        return lambda ledger: self._note(ledger, f"lease.{action}", lease.name, lease.owner)

    async def _after(self, work: Awaitable[None], reply: Callable[[], Reply]) -> Reply:
        await work
        return reply()

    def _put_host(self, ledger: Ledger, name: str, extras: dict[str, str], action: str) -> Reply:
        host_changes.put(ledger, host_changes.changed(ledger, name, extras))
        reassignment.refill(ledger)
        self._note(ledger, action, name)
        return {"host": hosts.shown(ledger, [ledger.host(name)])[0]}

    async def _cloud_of(self, name: str) -> Site | None:
        """The first of the operator's clouds that has a hypervisor of this name."""
        for site in self._server.offer.sites.values():
            cloud = self._server.clouds.at(site)
            if "booking" in cloud.kinds:
                with suppress(PermanentError):  # where we are no administrator, none is ours to book
                    if any(each.name == name for each in await cloud.once(cloud.provider.hypervisors)):
                        return site
        return None

    def _body(self) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            body = json.loads(self._data)
            if isinstance(body, dict):
                return body
        raise InputError("the body must be a JSON object")

    def _extras(self) -> dict[str, str]:
        extras = protocol.extras(self._body())
        for name in extras:
            if name.lower() in hosts.FIXED:
                raise RefusalError(409, f"{name} cannot be set")
        return extras

    def _need_admin(self) -> None:
        if not self._caller.admin:
            with self._writing() as ledger:
                self._note(ledger, "refused", "change the pool", outcome="forbidden")
            raise RefusalError(403, "Policy doesn't allow this: it needs an administrator's token")

    def _note(self, ledger: Ledger, action: str, subject: str, owner: str | None = None, outcome: str = "done") -> None:
        who = {"actor": self._caller.owner, "token": self._caller.token, "request_id": logs.REQUEST_ID.get()}
        what = {"action": f"blazar.{action}", "subject": subject, "outcome": outcome}
        note(ledger.connection, time=self._server.clock(), owner=owner or self._caller.owner, **who, **what)

    def _reading(self) -> AbstractContextManager[Ledger]:
        return ledgers.reading(self._server.store.database, self._server.clock())

    def _writing(self) -> AbstractContextManager[Ledger]:
        return ledgers.writing(self._server.store.database, self._server.clock())


# In the order of matching.
_ROUTES: tuple[tuple[str, str, _Handler], ...] = (
    ("GET", "/leases", _Call.list_leases),
    ("POST", "/leases", _Call.create_lease),
    ("GET", "/leases/{id}", _Call.show_lease),
    ("PUT", "/leases/{id}", _Call.update_lease),
    ("DELETE", "/leases/{id}", _Call.delete_lease),
    ("GET", "/floatingips", _Call.list_addresses),
    ("POST", "/floatingips", _Call.create_address),
    ("GET", "/floatingips/{id}", _Call.show_address),
    ("DELETE", "/floatingips/{id}", _Call.delete_address),
    ("GET", "/os-hosts", _Call.list_hosts),
    ("POST", "/os-hosts", _Call.create_host),
    ("GET", "/os-hosts/allocations", _Call.list_allocations),
    ("GET", "/os-hosts/properties", _Call.list_properties),
    ("PATCH", "/os-hosts/properties/{id}", _Call.update_property),
    ("GET", "/os-hosts/{id}", _Call.show_host),
    ("PUT", "/os-hosts/{id}", _Call.update_host),
    ("DELETE", "/os-hosts/{id}", _Call.delete_host),
    ("GET", "/os-hosts/{id}/allocation", _Call.show_allocation),
    ("GET POST PUT PATCH DELETE", "/{id:path}", _Call.refuse),
)


def router(server: Server) -> APIRouter:
    """Blazar's routes, with their prefix /v1."""
    routes = APIRouter(prefix="/v1", include_in_schema=False)
    for methods, path, handle in _ROUTES:
        routes.add_api_route(path, _endpoint(server, handle), methods=methods.split(), name=f"blazar.{handle.__name__}")
    return routes


async def _body_of(request: Request) -> bytes:
    try:
        return await request.body()
    except HTTPException as error:  # from the server's limits on a body
        raise RefusalError(error.status_code, error.detail) from None


async def _answer(server: Server, request: Request, handle: _Handler) -> Any:
    token, threads = request.headers.get("X-Auth-Token"), server.threads
    if not token:
        raise UnauthorizedError("send a token of this server's as X-Auth-Token")
    caller = await request.state.admit(token)
    call = _Call(server, request, caller, await _body_of(request))
    if inspect.iscoroutinefunction(handle):
        return await threads.at_work(handle(call))
    reply = await (threads.reads if request.method == "GET" else threads.writes).run(caller.owner, handle, call)
    return await threads.at_work(reply) if inspect.iscoroutine(reply) else reply


def _endpoint(server: Server, handle: _Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            reply = await _answer(server, request, handle)
            status = {"DELETE": 204, "POST": 201}.get(request.method, 200)
        except (UnavailableError, CrowdedError):
            raise  # the middleware answers, in words that do not name the database
        except EncampError as error:
            known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
            status = error.status if isinstance(error, RefusalError) else next(known, 503)
            reply = {"error_code": status, "error_message": str(error), "error_name": status}
        headers = {"OpenStack-API-Version": "reservation 1.0"}
        return Response(reply and json.dumps(reply), status, headers, "application/json")

    return endpoint
