"""The Kubernetes provider with its real client, against written-down answers. tests/real/kubernetes has a cluster."""

import asyncio
import json

import pytest

from encamp.provider import NoCapacityError, Observed, PermanentError, Phase, Query, TransientError
from encamp.providers.kubernetes import KubernetesProvider, kubeconfig, pod_spec
from encamp.providers.kubernetes.options import KubernetesOptions
from tests.providers.support import LABELS, Lookups, closed_port, request_for

NAME = request_for("machine").name
HEAD = "providers: {k8s: {type: kubernetes, kubeconfig: /nowhere}}\ndefaults: {provider: k8s, image: debian}\n"
LONG_AGO = "2020-01-01T00:00:00Z"
READY = {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "machine", "ready": True}]}


@pytest.fixture
def connect(canned, tmp_path, run):
    made = []

    def connect(user=(), **options):
        config = {
            "users": [{"name": "it", "user": dict(user)}],
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": canned.url}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "qa"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        made.append(KubernetesProvider(KubernetesOptions(kubeconfig=str(tmp_path / "kubeconfig"), **options), tmp_path))
        return made[-1]

    yield connect
    for provider in made:
        run(provider.close())


@pytest.fixture
def kinds(connect):
    provider = connect()
    return {name: kind(provider) for name, kind in provider.kinds.items()}


def pod(status, **metadata):
    spec = {"containers": [{"name": "machine"}], "restartPolicy": "Never"}
    return {"metadata": {"name": NAME, "labels": LABELS, **metadata}, "spec": spec, "status": status}


def container(**state):
    return {"containerStatuses": [{"name": "machine", "image": "debian", "state": state}]}


def pulling(message, since="2999-01-01T00:00:00Z"):
    return {**container(waiting={"reason": "ErrImagePull", "message": message}), "startTime": since}


def unschedulable(message):
    return {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": message}]}


@pytest.mark.parametrize(
    ("status", "body", "kind", "refused", "words"),
    [
        (401, {}, PermanentError, None, "log in to the cluster again"),
        (403, {"message": "exceeded quota: small"}, NoCapacityError, None, "small"),
        (403, {"message": 'serviceaccount "default" not found'}, TransientError, True, "serviceaccount"),
        (403, {"message": "User u cannot create pods"}, PermanentError, None, "ask the cluster's administrator"),
        (404, {"message": "no qa", "details": {"kind": "namespaces"}}, PermanentError, None, "create it"),
        (422, {"message": "It is invalid"}, PermanentError, None, "It is invalid"),
        (429, {"message": "Too many"}, TransientError, True, "Too many"),
        (503, "<h1>Away</h1>", TransientError, False, "answered 503"),
        (200, "<h1>Hello</h1>", TransientError, False, "does not answer as Kubernetes does"),
        (None, "", TransientError, False, "dropped the connection"),
    ],
)
def test_an_error_is_classed_and_is_refused_only_if_nothing_happened(
    connect, canned, run, status, body, kind, refused, words
):
    canned.answer("POST /pods", body, status)
    with pytest.raises(kind, match=words) as caught:
        run(connect().api.create("/pods", {"metadata": {"name": NAME}}))
    assert getattr(caught.value, "refused", None) == refused


def test_a_refused_connection_did_nothing(connect, run):
    with pytest.raises(TransientError, match="nothing answers") as caught:
        run(connect(server=f"http://127.0.0.1:{closed_port()}").diagnose())
    assert caught.value.refused


def test_a_pod_is_made_as_declared_and_a_repeated_create_finds_it(folder, kinds, canned, run):
    settings = "command: echo $(A), cpus: 0.1, memory: 1GiB, kubernetes: {pod: {containers: [{name: side}]}}"
    request = request_for("machine", folder.spec(HEAD + f"machines: {{a: {{{settings}}}}}"))
    canned.answer("POST /api/v1/namespaces/qa/pods", {"reason": "AlreadyExists"}, 409)
    canned.answer(f"GET .*/pods/{NAME}", pod({}))
    assert run(kinds["machine"].create(request)).id == NAME

    [body] = [call.json for call in canned.seen("POST ")]
    own, sidecar = body["spec"]["containers"]
    assert body["metadata"]["labels"].items() >= LABELS.items()
    assert (own["command"], sidecar) == (["echo", "$$(A)"], {"name": "side"})
    assert own["resources"]["limits"] == own["resources"]["requests"] == {"cpu": "100m", "memory": "1048576Ki"}
    assert own["lifecycle"]["postStart"]["exec"]["command"][-2:] == ["root", "own key"]


@pytest.mark.parametrize(
    ("found", "phase", "error", "words"),
    [
        (pod({}), Phase.PENDING, None, "waiting for a node"),
        (pod(READY), Phase.READY, None, ""),
        (pod(READY, deletionTimestamp="now", finalizers=["x"]), Phase.DELETING, None, "finalizer x"),
        (pod(unschedulable("Insufficient cpu")), Phase.FAILED, NoCapacityError, "Insufficient cpu"),
        (pod(unschedulable("has unbound immediate PersistentVolumeClaims")), Phase.PENDING, None, "unbound"),
        (pod({"phase": "Failed", "reason": "Evicted"}), Phase.FAILED, None, "Evicted"),
        (pod({**unschedulable("full"), "nominatedNodeName": "n"}), Phase.PENDING, None, "full"),
        (pod(pulling("debian: not found")), Phase.FAILED, PermanentError, "cannot pull"),
        (pod(pulling("TLS handshake timeout")), Phase.PENDING, None, "TLS handshake"),
        (pod(pulling("TLS handshake timeout", LONG_AGO)), Phase.FAILED, None, "TLS handshake"),
        (pod(pulling("QPS exceeded", LONG_AGO)), Phase.PENDING, None, "QPS"),
        (pod(container(terminated={"exitCode": 0})), Phase.FAILED, PermanentError, "must keep running"),
    ],
)
def test_a_pod_reads_the_same_in_a_listing_and_by_id(kinds, canned, run, found, phase, error, words):
    canned.answer(r"GET .*/pods\?", {"items": [found], "metadata": {}})
    canned.answer(f"GET .*/pods/{NAME}", found)
    [listed] = run(kinds["machine"].observe(Query(LABELS)))
    for each in listed, run(kinds["machine"].observe_by_id(request_for("machine", id=NAME))):
        assert (each.phase, each.error and type(each.error), words in each.message) == (phase, error, True)


def test_somebody_elses_copy_of_the_labels_is_not_ours(kinds, canned, run):
    canned.answer(r"GET .*/pods\?", {"items": [pod(READY, name="copy")], "metadata": {}})
    assert run(kinds["machine"].observe(Query(LABELS))) == []


@pytest.mark.parametrize("name", KubernetesProvider.kinds)
def test_each_kind_is_gone_on_a_404_alone_and_is_deleted_by_its_id_alone(kinds, canned, run, name):
    request = request_for(name, {"host_path": None}, id="the-id")
    canned.answer("the-id", {}, 503)
    with pytest.raises(TransientError):
        run(kinds[name].observe_by_id(request))
    canned.answer("the-id", {}, 404)
    assert run(kinds[name].observe_by_id(request)) is None
    run(kinds[name].delete(Observed("the-id", Phase.READY, LABELS)))
    assert len(canned.seen(r"DELETE \S+/the-id")) == 1


def test_a_host_path_volume_is_not_gone_while_its_persistent_volume_is_left(kinds, canned, run):
    canned.answer("persistentvolumeclaims/the-id", {}, 404)
    canned.answer("persistentvolumes/the-id", {"metadata": {"name": "the-id"}, "status": {"phase": "Released"}})
    found = run(kinds["volume"].observe_by_id(request_for("volume", {"host_path": "/srv"}, id="the-id")))
    assert (found.phase, found.message) == (Phase.FAILED, "its claim has been deleted")
    run(kinds["volume"].delete(found))
    assert canned.seen("DELETE /api/v1/persistentvolumes/the-id")


@pytest.mark.parametrize(("hard", "used", "never"), [("2", "1500m", False), ("500m", "0", True), ("2", "1", None)])
def test_a_quota_is_short_for_now_or_for_ever(connect, canned, run, hard, used, never):
    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"cpu": hard}}, "status": {"used": {"cpu": used}}}
    canned.answer("GET .*/resourcequotas", {"items": [quota], "metadata": {}})
    admit = connect().admit([request_for("machine", resolved={"needs": {"requests.cpu": 1.0}})], Lookups())
    if never is None:
        assert run(admit) == {}
    else:
        with pytest.raises(NoCapacityError, match="the quota small") as caught:
            run(admit)
        assert caught.value.never == never


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("machines: {a: {volumes: [{size: 1G, boot: true}]}}", "a pod's volume is a folder"),
        ("machines: {a: {kubernetes: {labels: {encamp.id: x}}}}", "is Encamp's own"),
        ("machines: {a: {connection: exec, public_ip: true}}", "nothing to publish"),
        ("networks: {n: {}}", "needs one, such as 10.10.0.0/24"),
        ("volumes: {v: {kubernetes: {node: n}}}", "goes with `host_path`"),
    ],
)
def test_an_impossible_setting_is_refused_from_the_file_alone(folder, entry, words):
    assert words in folder.problem(HEAD + entry).message


def plug_in(tmp_path, script):
    (tmp_path / "plug-in").write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
    (tmp_path / "plug-in").chmod(0o755)
    return {"exec": {"command": "./plug-in", "apiVersion": "client.authentication.k8s.io/v1"}}


def test_a_plug_in_runs_once_for_all_calls_shows_its_prompt_and_outlasts_a_deadline(
    connect, canned, run, tmp_path, capsys
):
    script = """echo >>runs; echo open this URL >&2; until [ -e typed ]; do sleep 0.01; done
    echo "{\\"status\\": {\\"token\\": \\"t$(wc -l <runs)\\"}}" """
    api = connect(plug_in(tmp_path, script)).api
    canned.answer("GET", {})

    async def calls():
        await asyncio.gather(*(api.call("GET", "/version") for _ in range(4)))

    with pytest.raises(TimeoutError):
        run(asyncio.wait_for(calls(), 0.05))
    (tmp_path / "typed").touch()
    run(calls())
    assert [call.headers["Authorization"] for call in canned.calls] == ["Bearer t1"] * 4
    canned.answer("GET", {}, 401)
    with pytest.raises(PermanentError, match="does not accept"):
        run(api.call("GET", "/version"))
    assert canned.calls[-1].headers["Authorization"] == "Bearer t2"
    assert "open this URL" in capsys.readouterr().err


def test_a_login_that_fails_says_what_would_mend_it(connect, run, tmp_path):
    for user, words in [
        (lambda: {"exec": {"command": "/absent", "installHint": "brew install it"}}, "/absent.*brew install it"),
        (lambda: plug_in(tmp_path, "echo session over >&2; exit 3"), "exited with 3: session over"),
        (lambda: plug_in(tmp_path, "echo hello"), "printed no token or certificate"),
        (lambda: {"auth-provider": {"name": "oidc"}}, "run kubectl once"),
    ]:
        with pytest.raises(PermanentError, match=words):
            run(connect(user()).diagnose())


def test_in_a_pod_the_login_is_its_service_accounts_unless_a_kubeconfig_is_named(tmp_path, monkeypatch):
    for name in ("token", "namespace"):
        (tmp_path / name).write_text("ci")
    monkeypatch.setattr(kubeconfig, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_PORT", raising=False)
    options = KubernetesOptions()
    assert (options.server, options.namespace) == ("https://127.0.0.1:443", "ci")
    assert KubernetesOptions(kubeconfig=str(tmp_path / "misspelt")).server is None


@pytest.mark.parametrize(("no_proxy", "proxy"), [("example.test, 192.0.2.0/24", None), ("10.0.0.0/8", "http://proxy")])
def test_no_proxy_takes_ranges(monkeypatch, no_proxy, proxy):
    monkeypatch.setenv("https_proxy", "proxy")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert kubeconfig.Context("it", "https://192.0.2.2:8443", "qa", {}, {}).proxy() == proxy


@pytest.mark.parametrize(("status", "words"), [(200, " (ProvisioningFailed: no disks left)"), (403, "")])
def test_a_stuck_pod_shows_the_latest_warning_of_its_claim(kinds, canned, run, status, words):
    stuck = pod({}, creationTimestamp=LONG_AGO)
    stuck["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": "data"}}]
    events = [
        {"involvedObject": {"name": name}, "reason": "ProvisioningFailed", "message": said, "lastTimestamp": at}
        for name, said, at in [("data", "earlier", "1"), ("data", "no disks left", "2"), ("other", "theirs", "3")]
    ]
    canned.answer(r"GET .*/pods\?", {"items": [stuck], "metadata": {}})
    canned.answer(r"GET .*/events\?", {"items": events, "metadata": {}}, status)
    [found] = run(kinds["machine"].observe(Query(LABELS, [request_for("machine", id=NAME)])))
    assert found.message == f"waiting for a node{words}"


@pytest.mark.parametrize(("options", "together"), [("{}", True), ("{config: {type: macvlan}}", False)])
def test_pods_on_a_default_bridge_are_kept_on_one_node(folder, kinds, canned, run, options, together):
    network = f"networks: {{n: {{cidr: 10.1.0.0/24, kubernetes: {options}}}}}"
    graph = folder.graph(HEAD + network + "\nmachines: {a: {networks: n, connection: exec}}")
    spec = graph["machines.a"].spec
    canned.answer("POST", pod({}))
    resolved = run(kinds["machine"].check(request_for("machine", spec), Lookups(graph)))
    body = pod_spec.pod_body(request_for("machine", spec, resolved))
    assert ("affinity" in body["spec"], "encamp.bridged" in body["metadata"]["labels"]) == (together, together)


@pytest.mark.parametrize(
    ("status", "body", "console"),
    [(200, "booting\nup\n", "booting\nup\n"), (400, {"message": "is waiting to start"}, ""), (404, {}, "")],
)
def test_the_console_is_the_log_of_the_machines_container(kinds, canned, run, status, body, console):
    canned.answer(f"GET /api/v1/namespaces/qa/pods/{NAME}/log.*container=machine", body, status)
    assert run(kinds["machine"].console(request_for("machine", id=NAME))) == console
