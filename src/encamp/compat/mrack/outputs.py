"""The inventory and the test frameworks' files, as mrack writes them."""

from __future__ import annotations

import copy
import dataclasses
import socket
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import yaml

from encamp.compat.mrack import files
from encamp.compat.mrack.job import Host, Job, first, pick
from encamp.compat.mrack.state import Entry, StateFile, raw
from encamp.errors import InputError

_DEFAULT = ("ansible-inventory", "pytest-multihost")
_MULTIHOST_KEYS = ("name", "role", "hostname", "shortname", "domain", "username", "password", "host_type")
_DIRECTORY_KEYS = {
    "ad_root": ("ad_top_domain", "ad_hostname", "ad_ip"),
    "ad_subdomain": ("ad_sub_domain", "ad_sub_hostname", "ad_sub_ip"),
}
_MOST_LOOKUPS = 32


@dataclass(frozen=True)
class ActiveHost:
    """A host of the metadata that is active in the state file."""

    host: Host
    entry: Entry
    external: str

    @property
    def ip(self) -> str:
        return str(self.entry["ip_addrs"][0])

    @property
    def user(self) -> Any:
        return first(self.entry["username"], self.host.user)

    @property
    def password(self) -> Any:
        return self.entry["password"] or self.host.password

    @property
    def port(self) -> int | None:
        """The port on loopback through which a rootless container is reached."""
        return raw(self.entry, "encamp").get("port")


def active_hosts(job: Job, state: StateFile) -> dict[str, ActiveHost]:
    active = state.active

    def made(host: Host) -> ActiveHost:
        entry = active[host.name]
        host = dataclasses.replace(host, provider=entry["provider"])
        return ActiveHost(host, entry, raw(entry, "encamp").get("address") or _external(host, entry["ip_addrs"][0]))

    # Side by side, since each name server that does not answer takes seconds to give up on.
    with ThreadPoolExecutor(_MOST_LOOKUPS) as threads:
        return {each.host.name: each for each in threads.map(made, (host for host in job.hosts if host.name in active))}


def _external(host: Host, address: str) -> str:
    try:
        return socket.gethostbyaddr(address)[0] if first(host.lookup("resolve_host"), True) else address
    except (OSError, ValueError):
        return address


def write(job: Job, state: StateFile, say: Callable[[str], None]) -> None:
    if not state.active:
        raise InputError(f"No hosts found: none is active in {state.path}. Run `up` first")
    made = active_hosts(job, state)
    for host in job.hosts:
        if host.name not in made:
            say(f"warning: {host.name} is not active in {state.path}")
    for name in first(job.settings.get("outputs"), _DEFAULT):
        content = _RENDERERS[name](job, made)
        files.write(job.conf.outputs[name], yaml.safe_dump(content, sort_keys=name != "pytest-mh"))
        say(f"Created: {job.conf.outputs[name]}")


def layout(job: Job) -> dict[str, Any]:
    written = first((job.settings.get("ansible") or {}).get("layout"), job.provisioning.data.get("inventory_layout"))
    groups: dict[str, Any] = copy.deepcopy(written or {})
    everything = groups["all"] = groups.get("all") or {}
    everything.update({key: everything.get(key) or {} for key in ("children", "hosts")})
    return groups


def walk(groups: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each group of a layout, depth first."""
    for name in groups:
        group = groups[name] = groups[name] or {}
        yield str(name), group
        yield from walk(group.get("children") or {})


def _inventory(job: Job, made: Mapping[str, ActiveHost]) -> dict[str, Any]:
    inventory = layout(job)
    groups = dict(reversed(list(walk(inventory))))  # of two with one name, the first takes the hosts
    for name, each in made.items():
        for group_name in each.host.groups:
            if group_name not in groups:
                groups[group_name] = inventory["all"]["children"][group_name] = {}
            groups[group_name]["hosts"] = {**(groups[group_name].get("hosts") or {}), name: {}}
        inventory["all"]["hosts"][name] = variables(job, each.host, _found(each))
    return inventory


def _found(made: ActiveHost) -> dict[str, Any]:
    """The variables that say where a host is and how to log in."""
    host, entry = made.host, made.entry
    options = " ".join(f"-o '{name}={value}'" for name, value in host.ssh_options.items())
    found = {
        "ansible_host": made.external,
        "ansible_user": made.user,
        "meta_ip": made.ip,
        "meta_provider": entry["provider"],
        "meta_provider_id": entry["host_id"],
        **_that_are_set(
            ansible_ssh_private_key_file=host.key or raw(entry, "encamp").get("key"),
            ansible_ssh_common_args=options,
            ansible_password=made.password,
            ansible_port=made.port,
        ),
        **(entry.get("meta_extra") or {}),
    }
    if entry["provider"] == "podman":
        # SSH cannot resolve a container's id, and Ansible's podman connection takes nothing else.
        found |= {"ansible_host": made.external, "ansible_podman_host": entry["host_id"]}
    return found


def variables(job: Job, host: Host, found: Mapping[str, Any]) -> dict[str, Any]:
    own, domain = host.own, host.domain
    short, _, rest = host.fqdn.partition(".")
    known = {
        "meta_fqdn": host.fqdn,
        "meta_hostname": short,
        "meta_domain": rest,
        "meta_dc_record": ",".join(f"DC={label}" for label in str(domain["name"]).split(".")),
        "meta_os_type": host.os_type,
        **_that_are_set(
            ansible_python_interpreter=pick(host.config.get("python"), host.os),
            meta_os=host.os,
            meta_role=own.get("role"),
            meta_netbios=own.get("netbios"),
        ),
        **({"meta_restraint_id": own["restraint_id"]} if "restraint_id" in own else {}),
        **({"meta_parent_domain": domain["parent"]} if "parent" in domain else {}),
        **found,
    }
    if host.is_windows:
        known |= {
            "ansible_connection": "winrm",
            "ansible_port": 5986,
            "ansible_winrm_server_cert_validation": "ignore",
            "meta_domain_level": own.get("domain_level", "top"),
        }
    known |= {key: value for key, value in own.items() if str(key).startswith("meta_")}
    for level in (job.metadata, domain, own):
        known |= level.get("ansible_inventory") or {}
    return copy.deepcopy(known)  # or the values that hosts share would be written as YAML aliases


def _multihost(job: Job, made: Mapping[str, ActiveHost]) -> dict[str, Any]:
    top = {key: value for key, value in job.metadata.items() if key not in ("phases", "config")}
    content = {**(job.provisioning.data.get("mhcfg") or {}), **top}
    if content.get("ssh_key_filename") and not top.get("ssh_key_filename"):
        content["ssh_key_filename"] = str(files.located(str(content["ssh_key_filename"])))
    content["domains"] = [
        {
            **{key: domain[key] for key in ("name", "type") if key in domain},
            "hosts": [_multihost_host(made[own["name"]]) if own["name"] in made else own for own in domain["hosts"]],
        }
        for domain in job.metadata["domains"]
    ]
    for each in made.values():
        values = (each.host.domain["name"], each.host.name, each.ip)
        content.update(zip(_DIRECTORY_KEYS.get(each.host.own["group"], ()), values, strict=False))
    return content


def _multihost_host(made: ActiveHost) -> dict[str, Any]:
    own = made.host.own
    return {
        **{key: own[key] for key in _MULTIHOST_KEYS if key in own},
        "ip": made.ip,
        "external_hostname": made.external,
        **_that_are_set(password=made.password, username=made.host.is_windows and made.user),
        **(own.get("pytest_multihost") or {}),
    }


def _mh(job: Job, made: Mapping[str, ActiveHost]) -> dict[str, Any]:
    def hosts(domain: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [_mh_host(made[own["name"]]) for own in domain["hosts"] if "role" in own and own["name"] in made]

    return {"domains": [{"id": domain["name"], "hosts": hosts(domain)} for domain in job.metadata["domains"]]}


def _mh_host(made: ActiveHost) -> dict[str, Any]:
    host = made.host
    login = _that_are_set(username=made.user, password=made.password) if host.os_type == "windows" else {}
    connection = {"type": "ssh", "host": made.external, **_that_are_set(port=made.port), **login}
    known = {"hostname": host.fqdn, "os": {"family": host.os_type}, "role": host.own["role"], "conn": connection}
    return _merged(known, host.own.get("pytest_mh") or {})


def _merged(under: Any, over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under) if isinstance(under, dict) else {}
    for key, value in over.items():
        merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _that_are_set(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


_RENDERERS = {"ansible-inventory": _inventory, "pytest-multihost": _multihost, "pytest-mh": _mh}
