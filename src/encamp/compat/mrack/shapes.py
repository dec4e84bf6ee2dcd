"""The shapes that mrack's files must have. Keys that are not named here may hold anything."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from encamp.values import Line, Text

Table = dict[Any, Any]


def _layout(groups: Any) -> Any:
    for name, group in groups.items():
        parts = [group.get(key) for key in ("children", "hosts", "vars")] if isinstance(group, dict) else [group]
        if not all(isinstance(part, dict | None) for part in parts):
            raise ValueError(f"the group {name!r} must be a mapping, as must its `children`, `hosts` and `vars`")
        _layout(parts[0] or {})
    return groups


def _switch(value: Any) -> Any:
    return {} if isinstance(value, bool | None) else value


Layout = Annotated[Table, AfterValidator(_layout)]


class Shape(BaseModel):
    model_config = ConfigDict(extra="ignore", defer_build=True)


class _Login(Shape):
    ssh_key_filename: Line | None = None
    username: Text | None = None


class _Subnets(Shape):
    subnet_ids: list[Line] | None = None


class _Host(_Login):
    name: Annotated[str, Field(pattern=r"^[^\s#]+$")]
    os: Line
    group: Line
    groups: list[Line] | None = None
    provider: Line | None = None
    size: Line | None = None
    network: Line | None = None
    ip: Line | None = None
    password: Text | None = None
    ansible_inventory: Table | None = None
    pytest_multihost: Table | None = None
    pytest_mh: Table | None = None
    aws: _Subnets | None = None
    beaker: Table | None = None


class _Domain(Shape):
    name: Line
    hosts: list[_Host]
    ansible_inventory: Table | None = None


class _Ansible(Shape):
    layout: Layout | None = None


class _JobConfig(Shape):
    outputs: list[Literal["ansible-inventory", "pytest-multihost", "pytest-mh"]] | None = None
    ansible: _Ansible | None = None


class Metadata(Shape):
    domains: list[_Domain]
    provider: Line | None = None
    network: Line | None = None
    config: _JobConfig | None = None
    ansible_inventory: Table | None = None


class _Check(Shape):
    enabled: bool = True
    disabled_providers: list[Line] | None = None
    enabled_providers: list[Line] | None = None
    port: Annotated[int, Field(ge=1, le=65535)] = 22
    timeout: Annotated[float, Field(gt=0)] = 10


class _Checks(_Check):
    group: dict[Any, _Check] | None = None
    os: dict[Any, _Check] | None = None


class _AfterProvisioning(Shape):
    ssh: Annotated[_Checks, BeforeValidator(_switch)] | None = None


class _Ssh(Shape):
    options: Table | None = None


class Section(_Login):
    """What any provider's section may hold, as may the top level."""

    images: Table | None = None
    users: Table | None = None
    strategy: Literal["abort", "retry"] = "abort"
    max_retry: Annotated[int, Field(ge=0)] = 1


class Provisioning(Section):
    provider: Line | None = None
    python: Table | None = None
    mhcfg: _Login | None = None
    ssh: _Ssh | None = None
    inventory_layout: Layout | None = None
    post_provisioning_check: _AfterProvisioning | None = None


class _OpenStack(Section):
    flavors: Table
    networks: dict[Any, list[Line]] | None = None
    pubkey: Line | None = None


class _Aws(Section):
    security_groups: list[Line] | None = None
    instance_tags: Table | None = None
    flavors: Table | None = None
    options: Table | None = None
    groups: dict[Any, Table | None] | None = None


class _Podman(Section):
    pubkey: Line | None = None
    podman_options: Table | None = None
    network_options: list[Text] | None = None
    extra_commands: list[Text] | None = None


class _Virt(Section):
    options: Table | None = None
    groups: dict[Any, Table | None] | None = None


class _Beaker(Section):
    distros: Table | None = None
    distro_variants: Table | None = None
    reserve_duration: Annotated[int, Field(gt=0)] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None


class _Task(Shape):
    name: Line
    params: list[Annotated[str, Field(pattern="=")]] | None = None


def _scripts(value: Any) -> Any:
    parts = list(value.values()) if isinstance(value, dict) else value
    if not (isinstance(parts, list) and all(isinstance(part, str | None) for part in parts)):
        raise ValueError("must be a list of lines, or a mapping of `pre-install`, `script` and `post-install`")
    return value


class BeakerRequest(Shape):
    """A Beaker host's settings, from whichever level each has come."""

    distro: Line
    priority: Literal["Low", "Medium", "Normal", "High", "Urgent"]
    tasks: list[_Task]
    distro_tags: list[Line]
    host_requires: Table | None = Field(alias="hostRequires")
    ks_append: Annotated[Any, AfterValidator(lambda value: value and _scripts(value))]
    watchdog: Table | None
    job_owner: Line | None
    pubkey: Line | None
    pubkeys: list[Line] | None


SECTIONS: dict[str, type[Section]] = {
    "aws": _Aws,
    "beaker": _Beaker,
    "openstack": _OpenStack,
    "podman": _Podman,
    "static": Section,
    "virt": _Virt,
}


class _Stored(Shape):
    name: str
    provider: str
    host_id: str | None
    operating_system: Text | None
    status: str
    ip_addrs: list[str]
    username: str | None
    password: str | None
    error: Any
    rawdata: Any
    meta_extra: Table | None = None


class State(Shape):
    hosts: list[_Stored] = Field(default_factory=list)
