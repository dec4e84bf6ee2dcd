"""The Podman provider without Podman: what it would ask for, and what it makes of the answers."""

import asyncio
import base64
import json
import sys
import tempfile

import pytest
from aiohttp import web

from encamp.provider import Machine, NoCapacityError, Observed, PermanentError, Phase, Request, TransientError
from encamp.providers.podman import PodmanProvider, addresses, registries, specs, startup
from encamp.providers.podman.service import PodmanOptions, Service
from encamp.spec import references
from tests.spec.conftest import folder  # noqa: F401

DEFAULT = "<networks.default@podman.name>"


@pytest.fixture
def spec_of(folder):  # noqa: F811
    def translated(settings="", rest=""):
        graph = folder.graph(f"machines: {{a: {{provider: podman, image: linux, {settings}}}}}\n{rest}")
        return references.fill(graph["machines.a"].spec, lambda name, _: f"<{name}>", last=True)

    return translated


def request_for(spec, publish_ssh=False):
    resolved = {"image": "sha", "publish_ssh": publish_ssh}
    return Request("machines.a", "machine", "lab-a-token", "token", {"a": "b"}, spec, resolved, id="c1")


def ask(question, answers):
    """Puts `question` to a provider whose Podman has a status and a body for each path, and 404 for any other."""

    async def answer(request):
        status, body = answers.get(request.path.removeprefix("/v4.0.0"), (404, {"cause": "", "message": "no such"}))
        return (
            web.json_response(body, status=status)
            if isinstance(body, dict | list)
            else web.Response(status=status, text=body)
        )

    async def main(socket):
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        if answers is not None:
            await web.UnixSite(runner, socket).start()
        provider = PodmanProvider(PodmanOptions(socket=socket), None)
        try:
            return await question({name: kind(provider) for name, kind in provider.kinds.items()})
        finally:
            await provider.close()
            await runner.cleanup()

    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # short enough for a socket
        return asyncio.run(main(f"{short}/podman.sock"))


def test_each_setting_has_its_place_in_the_create_request(spec_of, tmp_path):
    spec = spec_of(
        """domain: lab.test, cpus: 1.5, memory: 1GiB, entrypoint: init --, command: sshd -D, environment: {N: 1},
        networks: [{network: back, address: 10.1.0.5}], volumes: [data, {size: 1G, mount: /srv}],
        ports: [8080:80, 53/udp],
        podman: {capabilities: cap_net_admin, drop_capabilities: AUDIT_WRITE, binds: "./src:/src:ro",
        systemd: false}""",
        "networks: {back: {}}\nvolumes: {data: {}}",
    )
    expected = {
        "name": "lab-a-token",
        "labels": {"a": "b"},
        "image": "sha",
        "hostname": "a.lab.test",
        "entrypoint": ["init", "--"],
        "command": ["sshd", "-D"],
        "env": {"N": "1"},
        "Networks": {
            "<networks.back.name>": {
                "aliases": ["a", "a.lab.test"],
                "interface_name": "eth0",
                "static_ips": ["10.1.0.5"],
            }
        },
        "volumes": [
            {"Name": "<volumes.data.name>", "Dest": "/mnt/data"},
            {"Name": "<volumes.disk2@a.name>", "Dest": "/srv"},
        ],
        "portmappings": [
            {"container_port": 80, "host_port": 8080, "host_ip": "127.0.0.1", "protocol": "tcp"},
            {"container_port": 53, "host_port": 0, "host_ip": "127.0.0.1", "protocol": "udp"},
            {"container_port": 22, "host_port": 0, "host_ip": "127.0.0.1", "protocol": "tcp"},
        ],
        "resource_limits": {"memory": {"limit": 2**30}, "cpu": {"period": 100_000, "quota": 150_000}},
        "cap_add": ["SYS_CHROOT", "NET_ADMIN"],
        "mounts": [{"type": "bind", "source": str(tmp_path / "src"), "destination": "/src", "options": ["ro"]}],
        "systemd": "false",
    }
    body = specs.create_body(
        request_for(spec, publish_ssh=True), {"<networks.back.name>": {"static_ips": ["10.1.0.5"]}}
    )
    assert {name: body[name] for name in expected} == expected


def test_a_machine_without_an_entrypoint_keeps_the_spec_that_it_had_before_that_setting(spec_of):
    assert "entrypoint" not in spec_of()
    assert "connection" not in spec_of()
    bodies = [specs.create_body(request_for(spec_of(each)), {DEFAULT: {}}) for each in ("", "entrypoint: []")]
    assert [body["entrypoint"] for body in bodies] == [None, []]


def test_new_machines_get_numbers_that_no_other_has_and_a_replaced_one_keeps_its_own(spec_of):
    def machine(name, **resolved):
        return Request(f"machines.{name}", "machine", "", "", {}, spec_of(), resolved)

    network = Request("networks.default@podman", "network", "", "", {}, {})
    held = [network, *(machine(name, numbers={"default": n}, is_alone=True) for name, n in (("a", 0), ("b", 2)))]
    placed = addresses.share_out([machine("b"), machine("c"), machine("d")], held)
    assert [(each["numbers"]["default"], each["is_alone"]) for each in placed.values()] == [
        (2, True),
        (1, True),
        (3, True),
    ]
    # Nothing is known of the address of one that was adopted, or that an earlier release has made.
    assert not addresses.share_out([machine("c")], [*held, machine("old")])["machines.c"]["is_alone"]


@pytest.mark.parametrize(
    ("image", "risks"),
    [("${images.base.id}", []), ("dir:${images.base.id}", ["image"]), ("${machines.a.hostname}", ["image"])],
)
def test_on_a_server_only_a_built_image_may_be_named_by_reference(image, risks):
    assert list(PodmanProvider.risks(Machine(image=image), {})) == risks


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("image: null", "needs one"),
        ("image: x, memory: 1MiB", "at least 6MiB"),
        ("image: x, volumes: [{size: 1G, mount: srv}]", "absolute path"),
        ("image: x, volumes: [{size: 1G, boot: true}]", "is a folder"),
        ("image: x, podman: {capabilities: NET_ADMN}", "did you mean 'NET_ADMIN'"),
        ("image: x, podman: {binds: src}", "is not SOURCE:/TARGET"),
    ],
)
def test_what_a_container_cannot_be_is_refused_with_the_fix(folder, settings, words):  # noqa: F811
    assert words in folder.problem(f"machines: {{a: {{provider: podman, {settings}}}}}").message


@pytest.mark.parametrize(
    ("settings", "image", "found"),
    [
        ("", {"command": ["sshd"]}, set()),
        ("command: sleep infinity", {}, {"no_sshd", "stop_seconds"}),
        ("command: sleep infinity, connection: exec", {}, {"stop_seconds"}),
        ("connection: exec", {"command": ["/bin/bash"]}, {"stop_seconds"}),
        ("command: \"bash -c 'while true; do sleep 30; done'\"", {}, {"no_sshd", "stop_seconds"}),
        ("command: \"sh -c 'sshd; sleep infinity'\"", {}, set()),
        ("command: sleep infinity, podman: {setup: [sshd]}", {}, {"stop_seconds"}),
        ("command: sleep infinity", {"entrypoint": ["/start-sshd-then"]}, {"entrypoint_hint"}),
        ("command: tail -f /dev/null, entrypoint: []", {"entrypoint": ["python"]}, {"no_sshd", "stop_seconds"}),
    ],
)
def test_what_stands_in_the_way_of_a_login_is_known_from_the_start(spec_of, settings, image, found):
    assert startup.findings(spec_of(settings), image).keys() == found


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (500, {"cause": "database is locked", "message": "database is locked"}, TransientError),
        (500, {"cause": "that name is already in use", "message": "the name x is already in use"}, TransientError),
        (500, {"cause": "address already in use", "message": "bind: address already in use"}, PermanentError),
        (500, {"cause": "", "message": "write: no space left on device"}, NoCapacityError),
        (500, {"cause": "", "message": "failed to find free IP in range"}, NoCapacityError),
        (500, {"cause": "invalid argument", "message": "invalid argument"}, PermanentError),
        (503, "<html>busy</html>", TransientError),
        (400, "not JSON", PermanentError),
    ],
)
def test_each_refusal_is_classed_and_keeps_podmans_words(spec_of, status, body, error):
    answers = {f"/libpod/networks/{DEFAULT}/json": (200, {}), "/libpod/containers/create": (status, body)}
    with pytest.raises(error, match=body["message"] if isinstance(body, dict) else body):
        ask(lambda kinds: kinds["machine"].create(request_for(spec_of())), answers)


def test_a_socket_that_nobody_answers_has_certainly_made_nothing(spec_of):
    with pytest.raises(TransientError, match="podman system service") as raised:
        ask(lambda kinds: kinds["machine"].create(request_for(spec_of())), None)
    assert raised.value.refused


@pytest.mark.parametrize(
    ("kind", "section"), [("machine", "containers"), ("volume", "volumes"), ("network", "networks")]
)
def test_only_a_404_says_that_something_is_gone(spec_of, kind, section):
    request = request_for(spec_of())
    assert ask(lambda kinds: kinds[kind].observe_by_id(request), {}) is None
    ask(lambda kinds: kinds[kind].delete(Observed("c1", Phase.READY)), {})
    with pytest.raises(TransientError):
        ask(lambda kinds: kinds[kind].observe_by_id(request), {f"/libpod/{section}/c1/json": (503, "busy")})


def test_a_container_that_is_asked_for_by_id_comes_with_its_way_in(spec_of):
    container = {
        "Id": "c1",
        "Name": "lab-a-token",
        "State": {"Status": "running"},
        "Config": {"Labels": {"a": "b"}},
        "NetworkSettings": {
            "Networks": {"<networks.default@podman.name>": {"IPAddress": "10.1.0.5"}},
            "Ports": {"22/tcp": [{"HostIp": "", "HostPort": "40022"}]},
        },
    }
    request = request_for(spec_of(), publish_ssh=True)
    found = ask(lambda kinds: kinds["machine"].observe_by_id(request), {"/libpod/containers/c1/json": (200, container)})
    assert (found.phase, found.labels) == (Phase.READY, {"a": "b"})
    assert [found.outputs[name] for name in ("address", "port", "addresses")] == [
        "127.0.0.1",
        40022,
        {"default": "10.1.0.5"},
    ]


@pytest.mark.parametrize(
    ("image", "login"),
    [
        ("quay.test/team/app:1", {"quay.test": "team"}),
        ("quay.test/teammate/app@sha256:0", {"quay.test": "all"}),
        ("me/app", {"docker.io": "hub"}),
        ("quay.test.evil/team/app", {}),
    ],
)
def test_a_pull_is_sent_the_login_of_its_own_registry_alone(tmp_path, monkeypatch, image, login):
    users = {"quay.test": "all", "quay.test/team": "team", "https://index.docker.io/v1/": "hub"}
    auths = {scope: {"auth": base64.b64encode(f"{user}:secret".encode()).decode()} for scope, user in users.items()}
    (tmp_path / "auth.json").write_text(json.dumps({"auths": auths}))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    sent = json.loads(base64.urlsafe_b64decode(registries.headers(image).get("X-Registry-Auth", "e30=")))
    assert {registry: each["username"] for registry, each in sent.items()} == login


def test_a_network_that_stays_behind_a_200_is_no_success():
    answers = {"/libpod/networks/c1": (200, [{"Err": {}}]), "/libpod/networks/c1/json": (200, {"id": "c1"})}
    with pytest.raises(TransientError, match="podman network rm c1"):
        ask(lambda kinds: kinds["network"].delete(Observed("c1", Phase.READY)), answers)


def test_on_a_mac_the_socket_is_that_of_podmans_machine(tmp_path, monkeypatch):
    (tmp_path / "podman").write_text('#!/bin/sh\n[ "$1 $2" = "machine inspect" ] && echo /in/the/machine.sock\n')
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    service = Service(PodmanOptions(socket=None, environment={"CONTAINERS_CONF": "/dev/null"}))
    with asyncio.Runner() as runner, monkeypatch.context() as patch:
        runner.get_loop()
        patch.setattr(sys, "platform", "darwin")
        assert str(runner.run(service.socket())) == "/in/the/machine.sock"
    assert "podman machine start" in service.refused()
