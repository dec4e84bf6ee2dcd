"""A Service in front of one pod, for `public_ip` and `ports`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from encamp.provider import Declared, Lookups, Machine, Observed, Phase, Request, Resource, SettingError, reference
from encamp.providers.kubernetes.api import InvalidError, Object, item
from encamp.providers.kubernetes.objects import ObjectKind, metadata, notes_on, report

POD_LABEL = "encamp.pod"


class ServicePort(TypedDict):
    port: int
    protocol: str
    published: int | None


class ServiceSpec(TypedDict):
    type: str
    pod: str
    ports: list[ServicePort]
    public_ip: bool | str
    login: int | None


def service_for(declared: Declared[Machine]) -> Iterator[Resource]:
    machine, public = declared.settings, declared.settings.public_ip
    if not (public or machine.ports):
        return
    kind = declared.options.service_type or ("LoadBalancer" if public else "NodePort")
    if any(port.address not in (None, "0.0.0.0", "::") for port in machine.ports):
        raise SettingError("ports", "a Service is not published on one address; leave it out, or use `public_ip`")
    if isinstance(public, str) and kind != "LoadBalancer":
        raise SettingError("public_ip", "only a LoadBalancer takes a given address; write `true`")
    if public and kind == "ClusterIP":
        raise SettingError("public_ip", "a ClusterIP Service has none; remove this or `service_type`")
    ports = {(port.port, port.protocol): port.published for port in machine.ports}
    if len(ports) < len(machine.ports):
        raise SettingError("ports", "a port is listed twice; keep one")
    login = (machine.ssh.port or 22) if public and machine.connection == "ssh" else None
    if login:
        ports.setdefault((login, "tcp"), None)
    if not ports:
        raise SettingError("public_ip", "with `connection: exec` it has nothing to publish; add `ports`")
    spec: ServiceSpec = {
        "type": kind,
        "pod": reference(declared.key),
        "ports": [{"port": port, "protocol": protocol, "published": to} for (port, protocol), to in ports.items()],
        "public_ip": reference(declared.key, "node_address") if public and kind == "NodePort" else public,
        "login": login,
    }
    yield Resource(f"services.{declared.name}", "service", spec, part_of=declared.key)


class Service(ObjectKind):
    plural = "services"

    async def check(self, request: Request[ServiceSpec], lookups: Lookups) -> Mapping[str, Any]:
        kind = request.spec["type"]
        node_ports = 0 if kind == "ClusterIP" else len(request.spec["ports"])
        needs = {"services": 1, "services.loadbalancers": int(kind == "LoadBalancer"), "services.nodeports": node_ports}
        return {"needs": needs}

    async def create(self, request: Request[ServiceSpec]) -> Observed:
        try:
            return await super().create(request)
        except InvalidError as error:
            if "nodePort" not in str(error):
                raise
            raise InvalidError(f"{error}; in `ports`, publish another port, or leave the choice open") from None

    async def delete(self, observed: Observed) -> None:
        # It then stays listed until its endpoint slices have gone too.
        await self.api.delete(item(self.path, observed.id), propagationPolicy="Foreground")

    def body(self, request: Request[ServiceSpec]) -> Object:
        spec, ports = request.spec, []
        for each in spec["ports"]:
            port = {"port": each["port"], "targetPort": each["port"], "protocol": each["protocol"].upper()}
            if each["published"]:
                port["nodePort" if spec["type"] == "NodePort" else "port"] = each["published"]
            ports.append({"name": f"{each['protocol']}-{each['port']}", **port})
        service = {"type": spec["type"], "selector": {POD_LABEL: spec["pod"]}, "ports": ports}
        if spec["type"] == "LoadBalancer" and isinstance(spec["public_ip"], str):
            service["loadBalancerIP"] = spec["public_ip"]
        notes = {"public_ip": spec["public_ip"], "login": spec["login"]}
        return {"apiVersion": "v1", "kind": "Service", "metadata": metadata(request, **notes), "spec": service}

    def observed(self, found: Object) -> Observed:
        spec, notes = found["spec"], notes_on(found)
        outside = "nodePort" if spec["type"] == "NodePort" else "port"
        ports = {
            f"{port['targetPort']}/{port['protocol'].lower()}".removesuffix("/tcp"): port[outside]
            for port in spec.get("ports") or ()
        }
        service = {"name": found["metadata"]["name"], "address": spec.get("clusterIP")}
        outputs: dict[str, Any] = {"ports": ports, "service": service}
        public = notes.get("public_ip")
        if spec["type"] == "LoadBalancer":
            ingress = (found.get("status", {}).get("loadBalancer", {}).get("ingress") or [{}])[0]
            address = ingress.get("ip") or ingress.get("hostname")
            if not address:
                message = "waiting for a load balancer; if the cluster has none, set `service_type: NodePort`"
                return report(found, Phase.PENDING, message=message)
            service["address"] = address
            public = public and address
        if public:
            outputs.update(address=public, addresses={"public": public}, port=ports.get(str(notes.get("login"))))
        return report(found, Phase.READY, outputs)
