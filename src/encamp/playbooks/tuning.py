"""The environment that Ansible runs in: fast by default, and never at the cost of the user's own settings."""

from __future__ import annotations

import dataclasses
import importlib.util
import locale
import os
import re
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from encamp.model import Host

_MOST_FORKS = 50
_FOR_ANSIBLE = Path(__file__).with_name("for_ansible")
_SEARCH_PATHS = {
    "callback_plugins": "{home}/plugins/callback:/usr/share/ansible/plugins/callback",
    "roles_path": "{home}/roles:/usr/share/ansible/roles:/etc/ansible/roles",
    "collections_path": "{home}/collections:/usr/share/ansible/collections",
}
# A package's own inventory names machines that are as new as ours, and as impossible to vouch for.
FOR_OWN_INVENTORY = {"forks": "20", "host_key_checking": "false", "ssh_common_args": "-o UserKnownHostsFile=/dev/null"}


def environment_for(
    directory: Path,
    hosts: Sequence[Host],
    *,
    home: Path | None = None,
    installed: Path | None = None,
    settings: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Given a `home`, it inherits nothing from this process. `installed` holds roles and collections."""
    tuning = {
        "pipelining": "true",
        "forks": str(min(max(len(hosts), 5), _MOST_FORKS)),
        "python_interpreter": "auto_silent",
        "transform_invalid_group_chars": "ignore",
        "timeout": "30",
        **_mitogen(),
        **(settings or {}),
    }
    inherited = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"} if home else dict(os.environ)
    named = [Path(path).expanduser().absolute() for path in [inherited.get("ANSIBLE_CONFIG")] if path]
    file, own = _own_settings([*named, directory, *([] if home else [Path("~/.ansible.cfg"), Path("/etc/ansible")])])
    taken = {*own, *(["python_interpreter"] if "interpreter_python" in own else [])}
    # The variables would beat ansible.cfg, so the user's own settings are left out of them.
    environment = {f"ANSIBLE_{name.upper()}": value for name, value in tuning.items() if name not in taken}
    environment.update(inherited, ANSIBLE_NOCOLOR="1", ANSIBLE_RETRY_FILES_ENABLED="false")
    environment.update(("ANSIBLE_CONFIG", str(path)) for path in named)
    if not own:
        environment["ANSIBLE_CONFIG"] = str(_FOR_ANSIBLE / "ansible.cfg")
    environment["MAX_EVENT_RES"] = str(16 * 2**20)  # ansible-runner drops a longer result, with its outputs
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), inherited.get("PATH", os.defpath)])
    if home or locale.getencoding().lower() != "utf-8":
        environment["LC_ALL"] = "C.UTF-8"  # Ansible refuses to start otherwise
    if any(host.unprivileged and host.route and host.route.user == "root" for host in hosts):
        # Ansible skips `become` for root, which would slip past the machine's refusal.
        environment["ANSIBLE_BECOME_ALLOW_SAME_USER"] = "true"
    ours = {"callback_plugins": _FOR_ANSIBLE / "callback"}
    if installed:
        ours.update(roles_path=installed / "roles", collections_path=installed / "collections")
    ansible_home = inherited.get("ANSIBLE_HOME") or own.get("home", "~/.ansible")
    for name, first in ours.items():
        paths = own.get(name, _SEARCH_PATHS[name].format(home=ansible_home)).split(":")
        theirs = ":".join(path if path.startswith(("~", "$")) else str(file.parent / path) for path in paths)
        variable = f"ANSIBLE_{name.upper()}"
        environment[variable] = f"{first}:{inherited.get(variable, theirs)}"
    return environment


def marked_if_disposable(host: Host) -> Host:
    """Tells for_ansible/callback where bytecode may be kept. By address, as a task can point a host elsewhere."""
    if not host.disposable or not host.route:
        return host
    return dataclasses.replace(host, variables={**host.variables, "_encamp_disposable": host.route.address})


def _mitogen() -> dict[str, str]:
    """Where it is installed, a play may ask for its strategy. Not the default: even `raw` then needs Python."""
    found = importlib.util.find_spec("ansible_mitogen")
    if not found or not found.origin:
        return {}
    usual = "~/.ansible/plugins/strategy:/usr/share/ansible/plugins/strategy"
    return {"strategy_plugins": f"{usual}:{Path(found.origin).parent}/plugins/strategy"}


def _own_settings(places: Sequence[Path]) -> tuple[Path, dict[str, str]]:
    """The first configuration that exists, which is the only one Ansible reads."""
    for place in places:
        with suppress(OSError, RuntimeError):  # RuntimeError: there is no home
            file = place / "ansible.cfg" if place.is_dir() else place.expanduser()
            text = re.sub(r"[ \t];.*", "", file.read_text(errors="replace"))  # a comment after a value
            return file, {name: value.strip() for name, value in re.findall(r"^(\w+)[ \t]*[=:](.*)", text, re.M)}
    return Path(), {}
