"""The private API service, and pulling. Both use the bed's storage, through a service that Encamp starts."""

import base64
import hashlib
import io
import json
import os
import secrets
import shutil
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.real.podman.bed import on
from tests.support import eventually, read_until

pytestmark = pytest.mark.real
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@pytest.fixture
def runtime(project):
    """With no socket named, and the folder where the private one will appear."""
    assert "CONTAINERS_STORAGE_CONF" in project.environ
    folder = Path(tempfile.mkdtemp())  # tmp_path is too long for a socket
    del project.environ["CONTAINER_HOST"]
    project.environ["XDG_RUNTIME_DIR"] = str(folder)
    yield folder
    project.clean_up()
    shutil.rmtree(folder)


def traces(runtime):
    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    return [*(line for line in commands if f"unix://{runtime}" in line), *runtime.rglob("*.sock")]


def test_with_no_socket_a_private_service_serves_one_command_and_goes(project, declare, bed, name, runtime):
    declare("machines: {box: {count: 2}}")
    assert "a private API service" in project.run("doctor").stdout
    project.run("up")
    assert traces(runtime) == []
    assert on(project, "box-1", "getent ahostsv4 box-2")
    project.run("down")
    assert (traces(runtime), bed.everything(name)) == ([], [])

    declare("machines: {box: {ready: {command: 'false'}}}")
    process = project.start("up")
    read_until(process, "waiting for login")
    assert traces(runtime)
    process.kill()
    process.communicate()
    eventually(lambda: not any(isinstance(trace, str) for trace in traces(runtime)))
    project.run("down")
    assert (traces(runtime), bed.everything(name)) == ([], [])


def test_a_named_socket_that_nobody_serves_is_reported_with_the_fix(project, declare, tmp_path):
    declare("machines: {box: {}}")
    said = project.run("check", status=1, env={"CONTAINER_HOST": f"unix://{tmp_path}/no.sock"}).stderr
    assert f"podman system service --time 0 unix://{tmp_path}/no.sock" in said


def _image():
    """Nothing but a static program that waits, and a random file so that no Podman has the layer."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        archive.add(shutil.which("catatonit"), "wait")
        archive.addfile(tarfile.TarInfo(secrets.token_hex()))
    blobs = {}

    def blob(data, kind):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        blobs[digest] = data
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(data)}

    files = blob(layer.getvalue(), "layer.v1.tar")
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "config": {"Cmd": ["/wait", "-P"]},
        "rootfs": {"type": "layers", "diff_ids": [files["digest"]]},
    }
    described = blob(json.dumps(config).encode(), "config.v1+json")
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": [files]}
    return json.dumps(manifest).encode(), blobs, files["digest"]


@pytest.fixture
def registry(project, runtime, bed):
    manifest, blobs, layer = _image()
    answers = {"/v2/": b"{}", "/v2/tiny/manifests/1": manifest}
    answers.update((f"/v2/tiny/blobs/{digest}", data) for digest, data in blobs.items())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.login not in (None, self.headers.get("Authorization")):
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="tests"')
                self.send_header("Content-Length", "0")
                self.end_headers()
                return
            if self.path.endswith(layer):
                server.downloads += 1
                server.may_send.wait(60)
            body = answers.get(self.path, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}')
            self.send_response(200 if self.path in answers else 404)
            self.send_header("Content-Type", MANIFEST if body is manifest else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.downloads, server.host = 0, f"127.0.0.1:{server.server_port}"
        server.may_send, server.login = threading.Event(), None
        settings = project.write(f'[[registry]]\nlocation = "{server.host}"\ninsecure = true\n', "registries.conf")
        project.environ["CONTAINERS_REGISTRIES_CONF"] = str(settings)
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()
    project.clean_up()
    bed.podman("rmi", f"{server.host}/tiny:1", check=False)


def test_up_pulls_an_absent_image_once_with_progress_and_check_only_asks(project, declare, bed, name, registry):
    declare(f"machines: {{box: {{count: 3, image: '{registry.host}/tiny:2', ready: none}}}}")
    for command in ("check", "up"):
        said = project.run(command, status=2).stderr
        assert "encamp.yaml:3: machines.box.image" in said
        assert "manifest unknown" in said

    declare(f"machines: {{box: {{count: 3, image: '{registry.host}/tiny:1', ready: none}}}}")
    project.run("check")
    assert registry.downloads == 0
    process = project.start("up")
    read_until(process, f"pulling {registry.host}/tiny:1")
    registry.may_send.set()
    said = process.communicate()[1]
    assert process.returncode == 0, said
    assert registry.downloads == 1
    assert [each["State"] for each in bed.containers(name)] == ["running"] * 3


def test_a_private_image_is_pulled_with_the_users_login_and_consecutive_ports_stay_known(project, declare, registry):
    login = base64.b64encode(b"me:secret").decode()
    registry.login = f"Basic {login}"
    registry.may_send.set()
    declare(f"""
        machines: {{box: {{image: '{registry.host}/tiny:1', ready: none, ports: ['28080:80', '28081:81']}}}}
        outputs: {{second: "${{machines.box.ports.81}}"}}
    """)
    assert "run `podman login`" in project.run("up", status=2).stderr
    # The service is given no such variable, as one on another computer would not be.
    file = project.write(json.dumps({"auths": {registry.host: {"auth": login}}}), "auth.json")
    project.write(f'#!/bin/sh\nunset REGISTRY_AUTH_FILE\nexec {shutil.which("podman")} "$@"\n', "bin/podman").chmod(
        0o755
    )
    project.environ |= {"REGISTRY_AUTH_FILE": str(file), "PATH": f"{project.folder}/bin:{project.environ['PATH']}"}
    project.run("check")
    assert [project.json("up")["outputs"]["second"] for _ in range(2)] == [28081, 28081]
