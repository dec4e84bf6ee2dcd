"""The routes, the stored operation and the listener's guards. The three drivers' work is in tests/real/driver."""

import asyncio
import json
import logging
import ssl
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from encamp.compat.driver import ansible, kegd
from encamp.compat.driver.command import OWNER
from encamp.compat.driver.listener import Settings
from encamp.compat.driver.queue import RequestQueue
from encamp.compat.driver.wire import RESULTS_TOPIC, Request
from encamp.errors import InputError
from encamp.playbooks.folders import private_folder
from encamp.playbooks.package import StepResult
from encamp.playbooks.transcript import PlayError, TaskError, UnreachableError
from encamp.store.driver_requests import DriverRequests
from encamp.store.store import Store
from tests.driver.support import EXECUTE, Caller, listening, request, zipped
from tests.support import eventually

HEALTH = "/ansible/management/health"


@pytest.fixture
def steps(monkeypatch):
    """Stands in for Ansible. It raises or returns `ending`, and hangs while that is None."""
    made = SimpleNamespace(seen=[], ending=StepResult({"a": 1}, {"vm": {"id": "1", "type": "t"}, "old": None}))

    async def run_step(runner, files, package, step, properties):
        assert runner.sandboxed
        with private_folder(runner.scratch):
            made.seen.append(properties)
        if made.ending is None:
            await asyncio.Event().wait()
        if isinstance(made.ending, Exception):
            raise made.ending
        return made.ending

    monkeypatch.setattr(ansible, "run_step", run_step)
    monkeypatch.setattr(ansible.sandbox, "require", lambda: "")
    return made


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("driver")) as made:
        yield made


def outbox(home):
    with closing(Store(home, key_file=home / "key")) as store:
        return list(DriverRequests(store).unsent(100).values())


def test_a_step_is_accepted_run_with_plain_values_and_traced(caller, steps, caplog):
    caplog.set_level(logging.INFO, "encamp")
    key = {"type": "key", "keyName": "k", "privateKey": "hidden"}
    given = {"bare": 5, "map": {"type": "map", "value": {"a": [1]}}, "none": {"type": "string"}, "login": key}
    body = request(resourceProperties=given, associatedTopology={"old": {"id": "0", "type": "t"}, "gone": None})
    answer = caller.submit("ansible", body, **{"tenantId": "t1", "X-TraceCtx-TransactionId": "tx"})
    name = answer["requestId"]
    assert (answer, caller.headers["tenantId"]) == (
        {"requestId": name, "associatedTopology": {}, "version": "1.0.0"},
        "t1",
    )
    parts = {"outputs": {"a": 1}, "associatedTopology": steps.ending.topology, "version": "1.0.0"}
    assert caller.result("ansible", name) == {"requestId": name, "status": "COMPLETE", **parts}
    assert steps.seen[0].resource == {"bare": 5, "map": {"a": [1]}, "none": None, "login": key}
    assert steps.seen[0].topology == {"old": {"id": "0", "type": "t"}}
    caller.execute("ansible", request())
    traces = {(each.fields["requestId"] == name, each.fields.get("tracectx.transactionid")) for each in caplog.records}
    assert traces == {(True, "tx"), (False, None)}
    assert caller.status("openstack", name)["status"] == 400
    find = {**body, "instanceName": "x"}
    assert caller.call("/ansible/api/driver/references/find", find) == (200, {"result": None})
    assert caller.call(HEALTH)[1]["vitals"] == {"app": {"status": "OK"}}


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (TaskError("refused hunter2", {"a": 1}), "INFRASTRUCTURE_ERROR"),
        (UnreachableError("refused hunter2", {"a": 1}, []), "RESOURCE_NOT_FOUND"),
        (PlayError("refused hunter2", {"a": 1}), "INTERNAL_ERROR"),
    ],
)
def test_a_failure_has_its_code_its_outputs_and_no_secret(caller, steps, ending, code):
    steps.ending = ending
    result = caller.execute("ansible", request(location={"admin_password": "hunter2"}))
    assert (result["status"], result["outputs"]) == ("FAILED", {"a": 1})
    assert result["failureDetails"] == {"failureCode": code, "description": "refused ***"}


def test_a_missing_playbook_a_bug_and_a_huge_result_are_internal_errors(caller, steps):
    for step, ending, said in (
        ("Start", None, "no playbook for Start"),
        ("Install", KeyError("x"), "unexpected KeyError"),
        ("Install", StepResult({"a": "x" * 10**6}, {}), "over the limit"),
    ):
        steps.ending = ending
        details = caller.execute("ansible", request(step))["failureDetails"]
        assert (details["failureCode"], said in details["description"]) == ("INTERNAL_ERROR", True)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        *(({name: None}, f"no `{name}`") for name in request()),
        ({"lifecycleName": "../Install"}, "not a safe step name"),
        ({"lifecycleName": 5}, "must be text"),
        ({"driverFiles": "bm8gemlw"}, "not a readable zip"),
        ({"driverFiles": "é"}, "not a readable zip"),
        ({"driverFiles": zipped({"../a": ""})}, "outside its folder"),
        ({"driverFiles": zipped({"/a": ""})}, "outside its folder"),
        ({"driverFiles": zipped({"a": "", "a/b": ""})}, "also a file"),
        ({"deploymentLocation": {"name": "x"}}, "no `type`"),
        ({"deploymentLocation": {"name": "x", "properties": [1]}}, "must be an object"),
        ({"resourceProperties": {"a": {"value": 1}}}, "resourceProperties.a has no `type`"),
        ({"resourceProperties": {"a": {"type": "key"}}}, "no `privateKey`"),
        ({"resourceProperties": {"deployment_location": 1}}, "cannot be called"),
        ({"associatedTopology": {"a": {"id": 1}}}, "no `type` for 'a'"),
        ({"requestProperties": {"a": float("nan")}}, "not valid JSON"),
        ({"requestProperties": json.loads("[" * 70 + "]" * 70)}, "64 levels"),
    ],
)
def test_a_bad_request_is_a_400_that_says_why(caller, steps, change, said):
    assert said in caller.refusal("ansible", {**request(), **change})
    assert not steps.seen


def test_a_zip_is_held_to_the_size_of_a_bundle(caller, steps, monkeypatch):
    monkeypatch.setattr("encamp.compat.driver.archive.MAX_BYTES", 1000)
    assert "over the limit" in caller.refusal("ansible", request(files={"a": "0" * 1001}))


def test_a_restart_finishes_what_was_accepted_and_nothing_is_stored_in_clear(tmp_path, steps):
    ending, steps.ending = steps.ending, None
    with listening(tmp_path) as first:
        name = first.submit("ansible", request(location={"password": "hunter2"}), tenantId="t1")["requestId"]
        eventually(lambda: steps.seen)
        with listening(tmp_path) as second:  # which must leave it to the one that is alive
            assert second.status("ansible", name)["status"] == "IN_PROGRESS"
        assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    steps.ending = ending
    for _ in range(2):
        with listening(tmp_path) as later:
            result = later.result("ansible", name)
    assert len(steps.seen) == 2
    (message,) = outbox(tmp_path)
    assert (message.topic, json.loads(message.value), message.key, message.tenant) == (
        RESULTS_TOPIC,
        result,
        None,
        "t1",
    )


def test_a_request_waits_for_its_subjects_writer_and_leaves_no_environment(tmp_path, steps, monkeypatch):
    monkeypatch.setattr(ansible.AnsibleDriver, "subject", lambda self, request: request.properties.system["resourceId"])
    monkeypatch.setattr(ansible.AnsibleDriver, "most_at_once", 1)
    monkeypatch.setattr("encamp.compat.driver.queue._LOOKING_SECONDS", 0.05)
    with listening(tmp_path) as caller, closing(Store(tmp_path, key_file=tmp_path / "key")) as store:
        writer = store.lock(OWNER, "held")
        assert writer.acquire("another server")
        waiting = caller.submit("ansible", request(resource="held"))["requestId"]
        assert caller.execute("ansible", request(resource="free"))["status"] == "COMPLETE"
        assert caller.status("ansible", waiting)["status"] == "IN_PROGRESS"
        writer.release()
        assert caller.result("ansible", waiting)["status"] == "COMPLETE"
        assert store.environments() == []


@pytest.mark.parametrize(
    ("key", "value", "name"),
    [(None, b"\xff", "made-up"), (b"k", b"[]", "k"), (b"k", b"{}", "k"), (b"k", b'{"request_id": "r"}', "r")],
)
def test_a_malformed_message_gets_one_failed_result_however_often_it_comes(tmp_path, key, value, name):
    with closing(Store(tmp_path)) as store:
        for _ in range(2):
            asyncio.run(RequestQueue(store, publishes=True).consume("ansible", "queue", key, value, "made-up"))
    result, copy = outbox(tmp_path)
    assert [json.loads(result.value)[part] for part in ("requestId", "status")] == [name, "FAILED"]
    assert (copy.topic, copy.value) == ("queue_failed", value)


def test_without_a_login_it_answers_no_web_page(caller):
    for headers in ({"Origin": "https://example.test"}, {"Host": "example.test"}):
        assert caller.call(f"/ansible{EXECUTE}", request(), **headers)[0] == 403


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"driver_listen": "0.0.0.0:8293"}, "has no login"),
        ({"driver_listen": "[::]:8293"}, "has no login"),
        ({"driver_listen": "8293"}, "not HOST:PORT"),
        ({"driver_listen": "localhost:1", "driver_token_file": "/dev/null"}, "16 characters"),
        ({"driver_listen": "localhost:1", "driver_client_ca": "ca.pem"}, "go with --driver-tls-cert"),
        ({"driver_listen": "localhost:1", "driver_tls_cert": "/dev/null"}, "cannot use"),
        ({"driver_token_file": "token"}, "go with --driver-listen"),
        ({"kafka_requests": ["ansible"]}, "needs a broker"),
    ],
)
def test_settings_that_cannot_work_or_would_be_open_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        Settings.read(**options)


def test_a_token_admits_only_its_holder(tmp_path, steps):
    (tmp_path / "token").write_text("0123456789abcdef\n")
    assert not Settings.read(driver_listen="0.0.0.0:1", driver_token_file=tmp_path / "token").is_open
    with listening(tmp_path, driver_token_file=tmp_path / "token") as caller:
        for given, status in (("", 401), ("Bearer 0123456789abcdeg", 401), ("Bearer 0123456789abcdef", 202)):
            assert caller.call(f"/ansible{EXECUTE}", request(), Authorization=given)[0] == status
        assert (caller.status("ansible", "x")["status"], caller.call(HEALTH)[0]) == (401, 200)


def test_mutual_tls_admits_only_the_authoritys_certificates(tmp_path):
    server, ours, theirs = (str(tmp_path / f"{name}.pem") for name in ("server", "ours", "theirs"))
    for file in (server, ours, theirs):
        new = ["-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
        subprocess.run(
            ["openssl", "req", "-x509", *new, "-keyout", file, "-out", file], check=True, capture_output=True
        )
    with pytest.raises(InputError, match="has no login"):
        Settings.read(driver_listen="0.0.0.0:1", driver_tls_cert=server)
    with listening(tmp_path, driver_tls_cert=server, driver_client_ca=ours) as plain:

        def call_as(file):
            context = ssl.create_default_context(cafile=server)
            if file:
                context.load_cert_chain(file)
            return Caller(plain.port, context).call(HEALTH)[0]

        assert call_as(ours) == 200
        for file in (None, theirs):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                call_as(file)


@pytest.mark.parametrize(
    ("name", "label", "subdomain"),
    [
        ("My_Shop__v1.2", "my-shop-v1-2-id", "my-shop-v1.2-id"),
        (f"shop__{'x' * 60}__web", "shop-web-id", f"shop-{'x' * 60}-web-id"),
        ("x" * 300, "id", "id"),
    ],
)
def test_templates_get_names_that_kubernetes_accepts(name, label, subdomain):
    body = request(systemProperties={"resourceName": name, "resourceId": "ID"})
    job = SimpleNamespace(request=Request.posted(json.dumps(body).encode(), None, {}))
    system = kegd.context_of(job)["system_properties"]
    assert (system["resource_label"], system["resourceSd"], system["resourceIdLabel"]) == (label, subdomain, "id")
    assert 0 < len(system["resource_name_label"]) <= 63
