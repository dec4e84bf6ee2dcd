"""Picks one context out of kubeconfig files. The `exec` program loads this, so its imports stay light."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import yaml

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_IN_CLUSTER = "in-cluster"
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class KubeconfigError(Exception):
    """Says in one line what to mend. It never quotes the file, which holds secrets."""


class Context(NamedTuple):
    name: str
    server: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any]

    def proxy(self) -> str | None:
        """The proxy that kubectl would use."""
        if self.cluster.get("proxy-url"):
            return str(self.cluster["proxy-url"])
        url = urlsplit(self.server)
        variable = f"{url.scheme}_proxy"
        proxy = os.environ.get(variable) or os.environ.get(variable.upper())
        if not proxy or url.hostname in _LOOPBACK:
            return None
        import urllib.request

        no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if urllib.request.proxy_bypass(url.netloc) or _is_in_a_range(url.hostname or "", no_proxy):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _is_in_a_range(host: str, no_proxy: str) -> bool:
    """kubectl takes ranges in NO_PROXY, which Python passes over."""
    import ipaddress

    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def usual_files() -> list[str]:
    named = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    return [str(Path(path).absolute()) for path in named] or ["~/.kube/config"]


def stamp(files: Sequence[str]) -> list[tuple[str, int, int, int]]:
    """A value that changes whenever one of the files comes, goes or is written."""
    found = []
    for file in files:
        with suppress(OSError):
            status = Path(file).stat()
            found.append((file, status.st_ino, status.st_size, status.st_mtime_ns))
    return found


def load(files: Sequence[str], name: str | None, server: str | None = None) -> Context:
    """Merges the files as kubectl does: the first to give a name wins, and absent ones are passed over."""
    where = " or ".join(files)
    present = [Path(file) for file in files if os.path.exists(file)]  # noqa: PTH110 (Path's own can raise)
    if not present:
        own = _in_cluster(files, name, server)
        if own:
            return own
        raise KubeconfigError(f"there is no kubeconfig at {where}; set $KUBECONFIG, or the provider's `kubeconfig`")
    named: dict[str, dict[str, dict[str, Any]]] = {"context": {}, "cluster": {}, "user": {}}
    for path in present:
        current = _read(path, named)
        name = name or current
    if name not in named["context"]:
        fault = f"no context {name!r}" if name else "no current context"
        choice = ", ".join(named["context"])
        fix = f"set the provider's `context` to one of {choice}" if choice else "log in to a cluster first"
        raise KubeconfigError(f"{where} has {fault}; {fix}")
    context = named["context"][name]
    cluster = named["cluster"].get(str(context.get("cluster")), {})
    server = server or str(cluster.get("server"))
    if not is_url(server):
        raise KubeconfigError(f"the context {name!r} in {where} leads to no https:// server; mend its cluster")
    user = named["user"].get(str(context.get("user")), {})
    return Context(name, server.rstrip("/"), str(context.get("namespace") or "default"), cluster, user)


def _in_cluster(files: Sequence[str], name: str | None, server: str | None) -> Context | None:
    """The login of the pod that we run in, unless a kubeconfig or a context was asked for."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    is_unasked = list(files) == [str(Path("~/.kube/config").expanduser())] and name in (None, _IN_CLUSTER)
    if not (host and is_unasked and (_SERVICE_ACCOUNT / "token").exists()):
        return None
    server = server or (f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}")
    namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    cluster, user = (
        {"certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt")},
        {"tokenFile": str(_SERVICE_ACCOUNT / "token")},
    )
    return Context(_IN_CLUSTER, server, namespace, cluster, user)


def is_url(server: str) -> bool:
    try:
        url = urlsplit(server)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _read(path: Path, named: dict[str, dict[str, dict[str, Any]]]) -> str | None:
    """Adds the file's entries to `named`, and returns its current context."""
    try:
        document = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
        for part, entries in named.items():
            for entry in document.get(f"{part}s") or ():
                settings = dict(entry.get(part) or {})
                settings.update({key: str(path.parent / settings[key]) for key in _PATHS if settings.get(key)})
                if "/" in (settings.get("exec") or {}).get("command", ""):
                    settings["exec"]["command"] = str(path.parent / settings["exec"]["command"])
                entries.setdefault(str(entry["name"]), settings)
        return str(document.get("current-context") or "") or None
    except OSError as error:
        raise KubeconfigError(f"cannot read the kubeconfig {path}: {error.strerror}; name one that you can") from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise KubeconfigError(f"{path} is not a kubeconfig; get a new one from the cluster") from None
