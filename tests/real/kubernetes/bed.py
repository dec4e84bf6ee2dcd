"""The cluster as kubectl sees it, and a stand-in for the API server's address that can watch and meddle."""

import base64
import http.client
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.support import ROOT

SCRIPT = str(ROOT / "testbed" / "kubernetes")
IMAGE = "localhost/testbed/sshd:1"
KINDS = "pods,services,endpointslices,persistentvolumeclaims,persistentvolumes,network-attachment-definitions"


def kubeconfig():
    return yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())


class Bed:
    """One namespace of the cluster."""

    def __init__(self, namespace, cache):
        self.namespace, self._cache = namespace, cache

    def kubectl(self, *arguments, stdin=None):
        command = [os.environ["TESTBED_KUBECTL"], "--cache-dir", self._cache, "-n", self.namespace, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, kind, name, version="v1", **more):
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **more}
        self.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(body))

    def get(self, kinds=KINDS):
        """What carries the label of the environment that is named as the namespace is."""
        return json.loads(self.kubectl("get", kinds, "-l", f"encamp.env={self.namespace}", "-o", "json"))["items"]

    def names(self, kinds=KINDS):
        return sorted(f"{each['kind']}/{each['metadata']['name']}" for each in self.get(kinds))


class Front(ThreadingHTTPServer):
    """Passes plain HTTP on to the real API server. `answers` gives a status and a body for paths that start so."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        config = kubeconfig()
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.target = urlsplit(cluster["server"]).netloc
        self.tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        (folder / "client.pem").write_bytes(b"".join(map(base64.b64decode, user.values())))
        self.tls.load_cert_chain(folder / "client.pem")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.answers, self.watches = [], {}, []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def cut_watches(self):
        while self.watches:
            with suppress(OSError):
                self.watches.pop().shutdown(socket.SHUT_RDWR)


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        front = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "watch=true" in self.path:
            front.watches.append(self.connection)
        front.calls.append((self.command, self.path))
        for start, (status, text) in front.answers.items():
            if self.path.startswith(start):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(text.encode())
                return
        upstream = http.client.HTTPSConnection(front.target, context=front.tls)
        with suppress(OSError, http.client.HTTPException):
            upstream.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
            response = upstream.getresponse()
            self.send_response(response.status)
            self.end_headers()
            while data := response.read1():
                self.wfile.write(data)
        upstream.close()

    do_GET = do_POST = do_PATCH = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass
