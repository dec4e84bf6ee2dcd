"""From a machine in the file to resources, and from a container's spec to Podman's create request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BeforeValidator, Field, field_validator

from encamp.provider import (
    Declared,
    IpAddress,
    Lines,
    Machine,
    Request,
    Resource,
    SettingError,
    Settings,
    Size,
    Text,
    as_list,
    is_pending,
    reference,
    suggest,
)
from encamp.providers.podman import hosting

_LOOPBACK = "127.0.0.1"
_CPU_PERIOD = 100_000
# sshd's privilege separation needs the first, and its login records the second.
_FOR_SSHD = ("SYS_CHROOT", "AUDIT_WRITE")
_LEAST_MEMORY = 6 * 2**20  # with less, the runtime itself cannot start
_LEAST_CPUS = 0.01  # the kernel's smallest quota
_CAPABILITIES = (
    *("ALL", "AUDIT_CONTROL", "AUDIT_READ", "AUDIT_WRITE", "BLOCK_SUSPEND", "BPF", "CHECKPOINT_RESTORE", "CHOWN"),
    *("DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "IPC_LOCK", "IPC_OWNER", "KILL", "LEASE"),
    *("LINUX_IMMUTABLE", "MAC_ADMIN", "MAC_OVERRIDE", "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE", "NET_BROADCAST"),
    *("NET_RAW", "PERFMON", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYSLOG", "SYS_ADMIN", "SYS_BOOT"),
    *("SYS_CHROOT", "SYS_MODULE", "SYS_NICE", "SYS_PACCT", "SYS_PTRACE", "SYS_RAWIO", "SYS_RESOURCE", "SYS_TIME"),
    *("SYS_TTY_CONFIG", "WAKE_ALARM"),
)

_Texts = Annotated[tuple[Text, ...], BeforeValidator(as_list, json_schema_input_type=Text | list[Text])]
_Addresses = Annotated[tuple[IpAddress, ...], BeforeValidator(as_list, json_schema_input_type=Text | list[Text])]


class PodmanMachineOptions(Settings):
    """What a Podman machine alone understands."""

    capabilities: Lines = Field((), description="To add, such as NET_ADMIN.")
    drop_capabilities: Lines = ()
    privileged: bool = False
    systemd: bool | Literal["auto"] = Field("auto", description="auto: when the command is init or systemd.")
    devices: Lines = Field((), description="Such as /dev/fuse.")
    sysctls: dict[str, Text] = Field(default_factory=dict)
    publish_ssh: bool | None = Field(None, description="Log in by a port on loopback. Default: when rootless.")
    authorized_keys: Lines = Field((), description="More public keys to let in.")
    setup: _Texts = Field((), description="Shell lines to run in it after its first start, before a login.")
    binds: hosting.Binds = Field((), description="This computer's folders, such as ./src:/src:ro.")
    tmpfs: hosting.Tmpfs = Field((), description="Such as /run.")
    security_options: hosting.SecurityOptions = Field((), description="As `podman run --security-opt` takes them.")
    shm_size: Size | None = None
    dns: _Addresses = Field((), description="Name servers.")
    extra_hosts: Lines = Field((), description="NAME:IP lines for its /etc/hosts.")

    @field_validator("capabilities", "drop_capabilities")
    @classmethod
    def _read_capabilities(cls, written: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name if is_pending(name) else name.upper().removeprefix("CAP_") for name in written)
        for name in names:
            if name not in _CAPABILITIES and not is_pending(name):
                raise ValueError(f"{name!r} is not a Linux capability; {suggest(name, _CAPABILITIES)}")
        return names


Interface = TypedDict("Interface", {"name": str, "as": str, "address": str | None})  # named in Podman, and in the file


class Mount(TypedDict):
    name: str
    mount: str


class Login(TypedDict):
    key: str | None
    port: int
    jump: bool


class ContainerSpec(TypedDict):
    image: str
    hostname: str | None
    aliases: list[str | None]
    networks: list[Interface]
    volumes: list[Mount]
    ports: list[dict[str, Any]]  # each a Port
    entrypoint: NotRequired[list[str]]
    command: Sequence[str] | None
    environment: dict[str, str]
    cpus: float | None
    memory: int | None
    user: str
    ssh: Login
    connection: NotRequired[Literal["exec"]]
    podman: dict[str, Any]  # PodmanMachineOptions, where they differ from the defaults


def _check_limits(machine: Machine) -> None:
    if machine.memory is not None and machine.memory < _LEAST_MEMORY:
        raise SettingError("memory", "a container needs at least 6MiB; write the unit, as in 512MiB")
    if machine.cpus is not None and machine.cpus < _LEAST_CPUS:
        raise SettingError("cpus", f"a container needs at least {_LEAST_CPUS}")


def resources(declared: Declared[Machine]) -> Iterator[Resource]:
    """The container, with the default network and the volumes of its own that it needs."""
    machine = declared.settings
    if not machine.image:
        raise SettingError("image", "a Podman machine needs one, with sshd in it unless it has `connection: exec`")
    _check_limits(machine)
    networks = []
    for interface in machine.networks:
        if not interface.network:
            raise SettingError("networks", "Podman has no ports or pools; name one network")
        networks.append((f"networks.{interface.network}", interface.network, interface.address))
    if not networks:
        # Podman's default network resolves no names, and everybody shares it.
        networks.append((f"networks.default@{declared.provider}", "default", None))
        yield Resource(networks[0][0], "network")
    volumes = []
    for number, disk in enumerate(machine.volumes, 1):
        if disk.boot or disk.device:
            raise SettingError("volumes", "a container's volume is a folder; give it a `mount`, not `boot` or `device`")
        if disk.mount and not (disk.mount.startswith("/") or is_pending(disk.mount)):
            raise SettingError("volumes", f"`mount` must be an absolute path, such as /{disk.mount}")
        key = f"volumes.{disk.volume}" if disk.volume else f"volumes.disk{number}@{declared.name}"
        volumes.append((key, disk.mount or f"/mnt/{disk.volume or f'disk{number}'}"))
        if not disk.volume:
            yield Resource(key, "volume")
    spec: ContainerSpec = {
        "image": machine.image,
        "hostname": declared.hostname,
        "aliases": list(dict.fromkeys([declared.name, declared.hostname, (declared.hostname or "").partition(".")[0]])),
        "networks": [
            {"name": reference(key, "name"), "as": name, "address": address} for key, name, address in networks
        ],
        "volumes": [{"name": reference(key, "name"), "mount": mount} for key, mount in volumes],
        "ports": [port.model_dump() for port in machine.ports],
        "command": machine.command and list(machine.command),
        "environment": machine.environment,
        "cpus": machine.cpus,
        "memory": machine.memory,
        "user": machine.user or "root",
        "ssh": {"key": declared.public_key, "port": machine.ssh.port or 22, "jump": bool(machine.ssh.jump)},
        "podman": declared.options.model_dump(mode="json", exclude_defaults=True),
    }
    if machine.entrypoint is not None:  # only then, or containers made before this setting would differ
        spec["entrypoint"] = list(machine.entrypoint)
    if machine.connection == "exec":
        spec["connection"], spec["ssh"]["key"] = "exec", None
    yield Resource(
        declared.key, "machine", spec, uses=(*(each[0] for each in networks), *(each[0] for each in volumes))
    )


def create_body(request: Request[ContainerSpec], attachments: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """What Podman's `containers/create` takes. `attachments` has its addresses on each network."""
    spec, own = request.spec, request.spec["podman"]
    ports = list(spec["ports"])
    ssh = {"port": spec["ssh"]["port"], "protocol": "tcp"}
    if request.resolved["publish_ssh"] and not any(ssh.items() <= port.items() for port in ports):
        ports.append(ssh)
    limits: dict[str, Any] = {}
    if spec["memory"]:
        limits["memory"] = {"limit": spec["memory"]}
    if spec["cpus"]:
        limits["cpu"] = {"period": _CPU_PERIOD, "quota": int(spec["cpus"] * _CPU_PERIOD)}
    dropped = own.get("drop_capabilities", ())
    return {
        "name": request.name,
        "labels": dict(request.labels),
        "image": request.resolved["image"],
        "raw_image_name": spec["image"],
        "hostname": spec["hostname"],
        "entrypoint": spec.get("entrypoint"),
        "command": spec["command"],
        "env": {name: str(value) for name, value in spec["environment"].items()},
        "netns": {"nsmode": "bridge"},
        "Networks": {
            network["name"]: {
                "aliases": spec["aliases"],
                "interface_name": f"eth{number}",
                **{name: value for name, value in attachments[network["name"]].items() if value},
            }
            for number, network in enumerate(spec["networks"])
        },
        "stdin": "connection" in spec,  # a stock image's command is often a shell, which then waits
        "stop_timeout": request.resolved.get("stop_seconds"),
        "volumes": [{"Name": volume["name"], "Dest": volume["mount"]} for volume in spec["volumes"]],
        "portmappings": [
            {
                "container_port": port["port"],
                "host_port": port.get("published") or 0,
                "host_ip": port.get("address") or _LOOPBACK,
                "protocol": port["protocol"],
            }
            for port in ports
        ],
        "systemd": {"auto": "true", True: "always", False: "false"}[own.get("systemd", "auto")],
        "privileged": own.get("privileged", False),
        "cap_add": [*(name for name in _FOR_SSHD if name not in dropped), *own.get("capabilities", ())],
        "cap_drop": dropped,
        "devices": [{"path": path} for path in own.get("devices", ())],
        "sysctl": own.get("sysctls", {}),
        "resource_limits": limits or None,
        **hosting.body(own),
    }
