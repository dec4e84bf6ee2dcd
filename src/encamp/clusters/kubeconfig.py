"""How an administrator reaches a cluster, and the same as kubectl reads it."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

from encamp.outputs.dumping import dump


@dataclass(frozen=True)
class Login:
    cluster: str
    address: str
    server_name: str | None  # what the API server's certificate says, where that is not the address
    authority: str
    certificate: str
    key: str = field(repr=False)


def kubeconfig(logins: Sequence[Login]) -> str:
    """A kubeconfig with a context for each login, the first of them current."""

    def data(text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    clusters, users, contexts = [], [], []
    for login in logins:
        name, user = login.cluster, f"{login.cluster}-admin"
        server = {"server": login.address, "certificate-authority-data": data(login.authority)}
        if login.server_name:
            server["tls-server-name"] = login.server_name
        keys = {"client-certificate-data": data(login.certificate), "client-key-data": data(login.key)}
        clusters.append({"name": name, "cluster": server})
        users.append({"name": user, "user": keys})
        contexts.append({"name": name, "context": {"cluster": name, "user": user}})
    lists = {"clusters": clusters, "users": users, "contexts": contexts}
    return dump({"apiVersion": "v1", "kind": "Config", "current-context": logins[0].cluster, **lists})
