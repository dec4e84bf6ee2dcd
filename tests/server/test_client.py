"""What the commands do on a server that has no like on one's own computer."""

import json
import socket

import pytest

from encamp.spec.upload import in_zone
from tests.server.rig import ONE, Caller
from tests.support import eventually


def test_a_file_outside_the_folder_is_refused_with_its_line_and_never_sent(server, alice, cli):
    cli.use(alice)
    cli.write("- hosts: all", "../outside.yml")
    cli.write(ONE + "configure:\n  - playbook: ../outside.yml\n")
    assert "encamp.yaml:3: configure.0.playbook: a server takes no path outside" in cli.run("up", status=2).stderr
    cli.write("- import_playbook: ../outside.yml", "site.yml")
    cli.write(ONE + "configure: [{playbook: site.yml}]")
    assert "../outside.yml" in cli.run("up", status=2).stderr


def test_leases_the_pool_doctor_and_gc(server, alice, cli, monkeypatch):
    cli.use(server.caller("root", admin=True))
    cli.run("pool", "add", "metal", "address=127.0.0.1", "vcpus=8")
    cli.run("pool", "set", "metal", "vcpus=16")
    assert cli.json("gc")["garbage"] == []
    cli.use(alice)
    assert "only an administrator" in cli.run("pool", "remove", "metal", status=2).stderr
    assert [each["name"] for each in cli.json("doctor") if each["ok"]] == ["server", "ssh", "lab", "pool"]
    assert cli.json("gc", "--yes")["garbage"] == []
    assert "only an administrator" in cli.run("down", "--id", "other", "--provider", "lab", status=2).stderr

    monkeypatch.setenv("TZ", "Asia/Tokyo")  # which the server, though in this process, does not read again
    cli.write("lease: {start: 2100-01-02 09:00, for: 1h}\nmachines: {m: {where: vcpus >= 16}}")
    assert cli.json("up")["starts"] == "2100-01-02T00:00:00Z"
    assert cli.json("move", "2100-01-03", "10:00")["starts"] == "2100-01-03T01:00:00Z"
    assert cli.run("up", "-e", "rival", "--var", "x=1", status=2).stdout == ""
    assert [each["name"] for each in json.loads(cli.run("pool", "calendar", "--json").stdout)["bookings"]] == [
        "project"
    ]
    assert "metal" in cli.run("pool", "list").stdout

    cli.write(ONE + "lease: {start: +3s, for: 1h}")
    waited = cli.run("up", "-e", "soon", "--wait", "--json")
    assert (json.loads(waited.stdout)["status"], "machines.box ready" in waited.stderr) == ("ready", True)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2030-01-02", "2030-01-02 X"),
        ("2030-01-02 9:00 pm", "2030-01-02 9:00 pm X"),
        *((each, each) for each in ("now", "earliest", "+2h", "2030-01-02T09:00Z", "2030-01-02 09:00-05:00")),
    ],
)
def test_only_a_time_with_no_zone_gets_the_clients(written, meant):
    assert in_zone(written, "X") == meant


def test_a_second_command_waits_or_says_who_holds_it(server, alice, cli):
    cli.use(alice)
    server.cloud.fail("build", "machine", "slow")
    alice.submit("shop", "up", file=ONE)
    eventually(lambda: alice.state("shop") == "creating")
    assert "shop is held by `encamp up`" in cli.run("down", "-e", "shop", "--lock-timeout", "0", status=1).stderr
    assert [each["status"] for each in alice.get("operations")["items"]] == ["cancelled", "running"]


def test_a_wrong_address_or_token_is_said_plainly(server, alice, cli):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        closed = f"http://127.0.0.1:{unused.getsockname()[1]}"
    for url, token, status, words in (
        (closed, alice.token, 1, "no answer from the server"),
        ("127.0.0.1:8420", alice.token, 2, "ENCAMP_URL must be"),
        (server.url.replace("//", "//me:hunter@"), alice.token, 2, "ENCAMP_URL must be"),
        (server.url.replace("http", "https"), alice.token, 1, "no answer from the server"),
        (server.url, "", 2, "ENCAMP_TOKEN must hold"),
        (server.url, "hunter", 1, "is not this server's"),
    ):
        cli.use(Caller(url, token))
        said = cli.run("list", status=status).stderr
        assert (words in said, "hunter" in said) == (True, False), said
    cli.use(Caller(server.url + "/", alice.token + "\n"))
    assert cli.json("list") == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("limit: {machines: 3}", "server.yaml:1: limit: unknown key 'limit'; did you mean 'limits'?"),
        (
            "allow:\n  - podman.priviledged",
            "server.yaml:2: allow.0: there is no 'podman.priviledged' to allow; did you",
        ),
        ("providers:\n  box: {type: podman, sockit: x}", "server.yaml:2: providers.box.sockit: unknown key"),
        ("limits: {ttl: 4}", "is not a duration"),
    ],
)
def test_a_slip_in_the_operators_file_stops_the_start(cli, text, words):
    assert words in cli.run("serve", "--config", cli.write(text, "server.yaml"), status=2).stderr
