"""From a job to the encamp.yaml that makes the same hosts. `up` runs what `convert` writes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from encamp.compat.mrack import beaker, files, outputs, ownership, podman
from encamp.compat.mrack.job import SSH_OPTIONS, Host, Job, first, pick
from encamp.errors import InputError, Problem, SettingError
from encamp.spec.references import escaped
from encamp.ssh import keys
from encamp.text import digest, label_value
from encamp.values import as_list

_ANSIBLE_KEEPS = ("all", "ungrouped", "localhost")
_SPREAD = {"no": "never", "force": "always"}
_RETRIES = {"beaker": 2, "openstack": 5}


def machine_name(name: str) -> str:
    return f"host-{name}" if name in _ANSIBLE_KEEPS else label_value(name)


def provider_options(provider: str, section: Any) -> dict[str, Any]:
    """What it takes to reach the cloud that mrack would."""
    if provider == "virt":
        return {"type": "libvirt"}
    if provider == "beaker":
        return _pruned({"type": provider, "config": beaker.login_file()})
    if provider != "openstack" or os.environ.get("OS_AUTH_URL") or os.environ.get("OS_CLOUD"):
        return {"type": provider}
    profile = str((section if isinstance(section, dict) else {}).get("profile") or "openstack")
    return {"type": provider, "cloud": profile} if _is_a_cloud(profile) else {"type": provider}


def _is_a_cloud(name: str) -> bool:
    try:
        from openstack.config import OpenStackConfig

        return name in OpenStackConfig().get_cloud_names()
    except Exception:  # the provider says what is wrong with the SDK or with clouds.yaml
        return True


class Translation:
    """Writes a job's document. With no `environment` it is to be kept, so it has nothing of one run or user."""

    def __init__(self, job: Job, environment: str | None = None) -> None:
        job.check_can_be_made()
        self.warnings: list[str] = []
        self.requests: dict[str, dict[str, Any]] = {}  # by host name, as the state file has them
        self._job, self._environment = job, environment
        self._sections: dict[str, dict[str, Any]] = {
            name: {} for name in ("providers", "networks", "volumes", "security_groups", "machines")
        }
        self._problems: list[Problem] = []
        in_a_cloud = environment and any(host.provider in ("aws", "openstack") for host in job.hosts)
        self._labels = ownership.labels(required=job.conf.require_owner) if in_a_cloud else {}

    def document(self, hosts: Iterable[Host]) -> dict[str, Any]:
        hosts = list(hosts)
        for host in hosts:
            self._sections["machines"][machine_name(host.name)] = self._machine(host)
        if self._problems:
            raise InputError(self._problems)
        retries = [
            host.section.get("max_retry", _RETRIES.get(host.provider, 1))
            for host in hosts
            if host.section.get("strategy") == "retry"
        ]
        strategy = {"on_failure": "retry", "retries": max(retries)} if retries else {"on_failure": "abort"}
        document: dict[str, Any] = escaped(_pruned({**strategy, "capacity_wait": "60m", **self._sections}))
        return document

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def _refuse(self, host: Host, message: str) -> None:
        self._problems.append(self._job.problem(host, message))

    def _machine(self, host: Host) -> dict[str, Any]:
        if host.provider not in self._sections["providers"]:
            self._sections["providers"][host.provider] = provider_options(host.provider, host.section)
        self.requests[host.name] = {"name": host.name, "os": host.os, "group": host.own["group"]}
        own = {
            "aws": self._aws,
            "beaker": self._beaker,
            "openstack": self._openstack,
            "podman": self._podman,
            "static": self._static,
            "virt": self._virt,
        }
        machine = {
            "provider": host.provider,
            "hostname": host.name if machine_name(host.name) != host.name or "_" in host.name else None,
            "groups": [label_value(group) for group in _with_ancestors(self._job, host) if group not in _ANSIBLE_KEEPS],
            "role": host.own.get("role"),
            "os": "windows" if host.is_windows and not host.os.startswith("win") else host.os,
            # It would lengthen a short host name, which mrack leaves short.
            "domain": host.domain["name"] if "." in host.name or not self._environment else None,
            # mrack leaves a cloud's guests as they are, and its users' playbooks set up DNS.
            "resolve_names": False if host.provider in ("aws", "openstack") else None,
            **own[host.provider](host),
        }
        return machine if self._environment else {**machine, "vars": _variables(self._job, host)}

    def _login(self, host: Host, key: str | None) -> dict[str, Any]:
        check = host.check
        checked = check["enabled"] and (key is not None or host.provider in ("beaker", "podman", "virt"))
        if check["enabled"] and not checked:
            self._warn(f"{host.name} has no ssh_key_filename, so its login is not checked")
        given = {} if host.ssh_options == SSH_OPTIONS else host.ssh_options
        options = {name: {True: "yes", False: "no"}[it] if isinstance(it, bool) else it for name, it in given.items()}
        port = check["port"] if check["port"] != 22 and checked else None
        return {
            "user": host.user,
            "ssh": {"key": key, "port": port, "options": options},
            "ready": None if checked else "none",
            # mrack allows it once for the port and once more for the login.
            "timeout": f"{2 * float(check['timeout']):g}m" if host.provider != "static" else None,
        }

    def _key(self, host: Host) -> str | None:
        """The private key to name. mrack opens it only to log in, so one that is not needed now may be missing."""
        if host.key and ((host.check["enabled"] and host.provider != "podman") or not self._environment):
            return host.key
        pubkey = host.section.get("pubkey") if host.provider in ("beaker", "openstack", "podman") else None
        for path in filter(None, [host.key, pubkey and str(files.located(str(pubkey))).removesuffix(".pub")]):
            with suppress(SettingError):
                keys.public_half(path)
                return path
        return None

    def _static(self, host: Host) -> dict[str, Any]:
        return {"address": host.own["ip"], **self._login(host, self._key(host))}

    def _podman(self, host: Host) -> dict[str, Any]:
        section, domain = host.section, str(host.domain["name"])
        network = f"{section.get('default_network') or 'mrack'}-{domain.replace('.', '-')}"
        self.requests[host.name] |= {"image": host.image, "hostname": host.name, "domain": domain, "network": network}
        arguments = section.get("network_options") or ()
        self._sections["networks"][label_value(network)] = podman.network(arguments, self._warn)
        settings = podman.machine(section.get("podman_options") or {}, self._sections["volumes"], self._warn)
        public_keys = self._public_keys(section.get("pubkey"))
        settings["podman"] |= {"authorized_keys": public_keys, "setup": section.get("extra_commands")}
        login = self._login(host, self._key(host))
        return {"image": host.image, "networks": [label_value(network)], **login, **settings}

    def _virt(self, host: Host) -> dict[str, Any]:
        image = str(host.image)
        options = {name: _virt_option(host, name) for name in ("ram", "vcpus", "disksize")}
        self.requests[host.name] |= {"image_url": image, **options}
        if "coreos" in image or "rhcos" in image:
            self._refuse(host, "CoreOS takes Ignition, and Encamp gives guests cloud-init; choose another image")
        for name, value in options.items():
            if value and not value.isdecimal():
                self._refuse(host, f"its `{name}` is {value!r}; write a whole number, with no unit")
        cpus = options["vcpus"] or "2"
        return {
            "image": image if "://" in image else str(files.located(image)),
            "memory": f"{options['ram'] or 768}MiB",
            "cpus": int(cpus) if cpus.isdecimal() else None,
            "volumes": [{"size": f"{options['disksize']}GiB", "boot": True}] if options["disksize"] else None,
            **self._login(host, self._key(host)),
        }

    def _beaker(self, host: Host) -> dict[str, Any]:
        try:
            asked = beaker.request(host)
            options = beaker.options(asked, host.section.get("reserve_duration"))
        except ValueError as error:
            self._refuse(host, str(error))
            return {}
        self.requests[host.name] |= asked
        paths = dict.fromkeys([*(asked["pubkeys"] or ()), asked["pubkey"]])
        options["authorized_keys"] = [key for path in paths for key in self._public_keys(path)]
        machine = {"image": asked["distro"], **self._login(host, self._key(host)), "beaker": options}
        machine["timeout"] = f"{float(host.section.get('timeout') or 120):g}m"
        if asked["job_owner"]:
            name = machine["provider"] = label_value(f"beaker-{asked['job_owner']}")
            self._sections["providers"][name] = {**self._sections["providers"]["beaker"], "owner": asked["job_owner"]}
        return machine

    def _public_keys(self, path: Any) -> list[str]:
        if not path:
            return []
        try:
            text = files.read_text(str(path), "pubkey")
        except InputError as error:
            if self._environment:
                raise
            self._warn(f"{error}, so it is left out")
            return []
        if "PRIVATE KEY" in text:
            self._warn(f"the pubkey {path} is a private key, so only its public half is used")
            return []
        return [line for line in (" ".join(line.split()) for line in text.splitlines()) if line[:1] not in ("", "#")]

    def _networks(self, host: Host, names: list[Any], *, pool: bool) -> list[Any]:
        if pool:
            spread = _SPREAD.get(self._job.conf.network_spread, "if-needed")
            self._sections["providers"][host.provider]["spread"] = spread
            return [{"one_of": names}]
        return self._external("networks", host, names)

    def _external(self, section: str, host: Host, names: Iterable[Any]) -> list[str]:
        declared = {label_value(str(name)): str(name) for name in names}
        for key, name in declared.items():
            self._sections[section][key] = {"provider": host.provider, "external": True, "name": name}
        return list(declared)

    def _openstack(self, host: Host) -> dict[str, Any]:
        section, key = host.section, self._key(host)
        network = first(host.own.get("network"), self._job.metadata.get("network"), section.get("default_network"))
        pool = {str(name): each for name, each in (section.get("networks") or {}).items()}.get(str(network), [network])
        if not (network and pool):
            self._refuse(host, "has no network; set its `network`, or `default_network` in the provisioning config")
        if host.flavor is None:
            self._refuse(host, "no entry of `openstack.flavors` fits its size or group; add one, or a `default`")
        if not (key or section.get("keypair")):
            self._refuse(host, "nobody could log in; set `ssh_key_filename` or `openstack.keypair`")
        self.requests[host.name] |= {
            "flavor": host.flavor,
            "image": host.image,
            "key_name": section.get("keypair"),
            "network": pool[0] if len(pool) == 1 else None,  # else known once it is made
            **({"config_drive": section["enable_config_drive"]} if section.get("enable_config_drive") else {}),
            **({"metadata": self._labels} if self._labels else {}),
        }
        return {
            "image": host.image,
            "size": host.flavor,
            "networks": self._networks(host, pool, pool=len(pool) > 1),
            **self._login(host, key),
            "openstack": {
                "server_name": host.name.partition(".")[0] if host.is_windows else host.name,
                "key_pair": None if key else section.get("keypair"),
                "config_drive": bool(section.get("enable_config_drive")) or None,
                "metadata": self._labels,
            },
        }

    def _aws(self, host: Host) -> dict[str, Any]:
        section = host.section
        groups = [*(section.get("security_groups") or ()), *filter(None, [section.get("security_group")])]
        subnets, disk = _subnets(host), _aws_option(host, "disksize")
        request = self.requests[host.name]
        request |= {
            "image": host.image,
            "flavor": first(_aws_option(host, "flavor"), host.flavor),
            "disksize": int(disk) if str(disk).isdecimal() else disk,
            "security_group_ids": list(dict.fromkeys(groups)),
            "subnet_ids": subnets,
            "spot": host.lookup("spot"),
            "delete_volume_on_termination": first(host.lookup("delete_volume_on_termination"), True),
            "user_data": host.lookup("user_data", "user_data"),
            **({"metadata": self._labels} if self._labels else {}),
        }
        if not section.get("keypair"):
            self._refuse(host, "needs `aws.keypair` in the provisioning config; name a key pair that exists")
        # Not random, or every `up` would change it.
        suffix = digest([self._environment, host.name])[:6]
        tags = {name: str(value) for name, value in (section.get("instance_tags") or {}).items()}
        tags |= {"Name": host.name, "Hostname": f"{host.name.partition('.')[0]}-{suffix}", **self._labels}
        return {
            "image": self._ami(host),
            "size": request["flavor"],
            "networks": self._networks(host, subnets, pool=len(subnets) > 1),
            "security_groups": self._external("security_groups", host, groups),
            "volumes": [{"size": f"{disk}GiB", "boot": True}] if disk else None,
            "user_data": request["user_data"],
            **self._login(host, self._key(host)),
            "aws": {
                "key_pair": section.get("keypair"),
                "default_security_group": not groups or None,
                "spot": bool(request["spot"]) or None,
                "keep_root_disk": not request["delete_volume_on_termination"] or None,
                "tags": tags,
            },
        }

    def _ami(self, host: Host) -> Any:
        match host.image:
            case {"tag": {"name": name, "value": value}}:
                return f"tag:{name}={value}"
            case {"ssm": path}:
                return f"ssm:{path}"
            case dict():
                self._refuse(host, "its image must be an id, {tag: {name: N, value: V}} or {ssm: PATH}")
        return host.image


def _aws_option(host: Host, name: str) -> Any:
    groups = host.section.get("groups") or {}
    levels = [host.own, groups.get(host.own.get("size")), groups.get(host.own["group"]), host.section.get("options")]
    return next((level[name] for level in levels if level and level.get(name)), None)


def _virt_option(host: Host, name: str) -> str | None:
    levels = [host.own, (host.section.get("groups") or {}).get(host.own["group"]), host.section.get("options")]
    return next((str(level[name]) for level in levels if level and level.get(name)), None)


def _subnets(host: Host) -> list[Any]:
    own, levels = host.own.get("aws") or {}, (host.section, host.config)
    lists = (level.get("subnet_ids") for level in levels)
    found = [
        own.get("subnet_ids"),
        own.get("subnet_id"),
        *((pick(each, host.os) if isinstance(each, dict) else each) or None for each in lists),
        *(level.get("subnet_id") or None for level in levels),
    ]
    return list(as_list(first(*found, [])))


def _with_ancestors(job: Job, host: Host) -> list[str]:
    """The host's groups, and each group of the layout that holds one of them, as Encamp's groups are flat."""
    layout = [(name, set(map(str, group.get("children") or ()))) for name, group in outputs.walk(outputs.layout(job))]
    found = dict.fromkeys(host.groups)
    while True:
        parents = [name for name, children in layout if name not in found and children & found.keys()]
        if not parents:
            return list(found)
        found |= dict.fromkeys(parents)


def _variables(job: Job, host: Host) -> dict[str, Any]:
    """The inventory variables that are known before the host exists. The layout's rank lowest, as in Ansible."""
    groups = {"all", *_with_ancestors(job, host)}
    inherited: dict[str, Any] = {}
    for name, group in outputs.walk(outputs.layout(job)):
        if name in groups:
            inherited |= group.get("vars") or {}
    found = {"meta_provider": host.provider, **({"ansible_password": host.password} if host.password else {})}
    return {**inherited, **outputs.variables(job, host, found)}


def _pruned(settings: dict[str, Any]) -> dict[str, Any]:
    pruned = {key: _pruned(it) if isinstance(it, dict) and key != "vars" else it for key, it in settings.items()}
    return {key: value for key, value in pruned.items() if value not in (None, {}, [])}
