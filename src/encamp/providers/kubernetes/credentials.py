"""What a kubeconfig's user logs in with. The `exec` program loads this, so its imports stay light."""

from __future__ import annotations

import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from encamp.providers.kubernetes.kubeconfig import Context, KubeconfigError

Issued = Mapping[str, str]
"""What a plug-in has issued: a `token`, or `clientCertificateData` and `clientKeyData`."""

_SECONDS_FOR_LAST_WORDS = 0.5


def tls(context: Context, issued: Issued) -> ssl.SSLContext:
    """Verifies as kubectl does. Python's own default has been stricter since 3.13, and refuses MicroK8s's CA."""

    def pem(settings: dict[str, str], name: str) -> bytes:
        if settings.get(f"{name}-data"):
            return base64.b64decode(settings[f"{name}-data"])
        return Path(settings[name]).read_bytes() if settings.get(name) else b""

    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority = pem(context.cluster, "certificate-authority")
    if authority:
        made.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    elif context.cluster.get("insecure-skip-tls-verify"):
        made.check_hostname, made.verify_mode = False, ssl.CERT_NONE
    else:
        made.load_default_certs()
    certificate = pem(context.user, "client-certificate") or issued.get("clientCertificateData", "").encode()
    if certificate:
        key = pem(context.user, "client-key") or issued.get("clientKeyData", "").encode()
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL reads a key from a file only
            file.write(certificate + b"\n" + key)
            file.flush()
            made.load_cert_chain(file.name)
    return made


def authorization(context: Context, issued: Issued) -> str | None:
    """The value of the Authorization header, if the login takes one."""
    user = context.user
    token = Path(user["tokenFile"]).read_text().strip() if user.get("tokenFile") else user.get("token")
    token = token or issued.get("token")
    if not token and user.get("auth-provider"):
        # kubectl renews it, and writes it back to the file.
        token = (user["auth-provider"].get("config") or {}).get("id-token")
        if not token:
            raise KubeconfigError("its `auth-provider` has no id-token; run kubectl once, or use a credential plug-in")
    if token:
        return f"Bearer {token}"
    if user.get("username"):
        return "Basic " + base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode()).decode()
    return None


def needs_plugin(context: Context) -> bool:
    return bool(context.user.get("exec") and not (context.user.get("token") or context.user.get("tokenFile")))


def has_expired(issued: Issued) -> bool:
    end = issued.get("expirationTimestamp")
    return bool(end and datetime.fromisoformat(end) <= datetime.now(UTC))


class Plugin:
    """One run of a context's credential plug-in, which starts at once."""

    def __init__(self, context: Context) -> None:
        settings: dict[str, Any] = context.user["exec"]
        spec: dict[str, Any] = {"interactive": False}
        if settings.get("provideClusterInfo"):
            spec["cluster"] = {**context.cluster, "server": context.server}
        info = {"apiVersion": settings.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        own = {str(each["name"]): str(each["value"]) for each in settings.get("env") or ()}
        self._name = str(settings.get("command"))
        try:
            self._process = subprocess.Popen(
                [self._name, *map(str, settings.get("args") or ())],
                env={**os.environ, **own, "KUBERNETES_EXEC_INFO": json.dumps(info)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            fix = " ".join(str(settings.get("installHint") or "install it").split())
            raise KubeconfigError(f"cannot run its plug-in {self._name}: {error.strerror}; {fix}") from None
        self._said = b""

    def result(self) -> Issued:
        """Waits for it to end. What it says on the way, such as a URL to open, goes to the user."""
        process = self._process
        assert process.stdout
        printer = threading.Thread(target=self._show, args=(process.stderr,), daemon=True)
        printer.start()
        with process.stdout:
            printed = process.stdout.read()
        if process.wait():
            printer.join(_SECONDS_FOR_LAST_WORDS)  # no longer: a browser that it has opened holds the pipe too
            said = " ".join(self._said.decode(errors="replace").split())
            ending = f"exited with {process.returncode}" + (f": {said}" if said else "")
            raise KubeconfigError(f"its plug-in {self._name} {ending}; log in to the cluster again")
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            issued: Issued = {name: value for name, value in json.loads(printed)["status"].items() if value}
            if issued.keys() & {"token", "clientCertificateData"}:
                return issued
        raise KubeconfigError(f"its plug-in {self._name} printed no token or certificate; see that kubectl works")

    def stop(self) -> None:
        self._process.kill()

    def _show(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := os.read(pipe.fileno(), 4096):
                self._said = (self._said + data)[-300:]
                print(data.decode(errors="replace"), end="", file=sys.stderr, flush=True)
