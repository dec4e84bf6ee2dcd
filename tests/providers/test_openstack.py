"""The OpenStack provider with its real SDK, against written-down answers. tests/real/openstack has the services."""

import base64
import dataclasses
import json
import os

import pytest

from encamp.provider import NoCapacityError, Observed, PermanentError, Phase, Query, TransientError
from encamp.providers.openstack import OpenStackProvider, labels
from encamp.providers.openstack.options import OpenStackOptions
from tests.providers.support import LABELS, Lookups, request_for

SERVICES = {
    "compute": "nova/v2.1",
    "network": "neutron",
    "image": "glance",
    "volumev3": "cinder",
    "orchestration": "heat",
    "identity": "keystone",
    "placement": "placement",
}
WITH_IDS = [
    name for name in OpenStackProvider.kinds if name not in ("interface", "membership", "attachment", "association")
]
WIRING = {"interfaces": [{"as": "lan", "network": "n1"}], "offers": [[{"id": "n1", "name": "lan"}]], "management": None}
MACHINE = request_for(
    "machine", {"password": False, "connection": "ssh", "ip_version": 4}, {**WIRING, "image": {}}, id="s1"
)


pytestmark = pytest.mark.filterwarnings("ignore:Support for InfluxDB")  # the SDK says it whatever the settings


def catalog(canned, token=(), **regions):
    """By service type, the regions that have it, in order."""
    services = [
        {
            "type": service,
            "endpoints": [
                {"interface": "public", "region_id": region, "url": f"{canned.url}/{region}/{path}"}
                for region in regions.get(service, ["One"])
            ],
        }
        for service, path in SERVICES.items()
    ]
    token = {
        "methods": ["password"],
        "expires_at": "2999-01-01T00:00:00Z",
        "project": {"id": "p1"},
        "catalog": services,
        **dict(token),
    }
    canned.answer("POST /v3/auth/tokens", {"token": token}, 201, X_Subject_Token="token")


@pytest.fixture
def connect(canned, monkeypatch, tmp_path, run):
    for variable in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("no_proxy", "*")
    catalog(canned)
    canned.answer(r"GET \S+/nova/v2.1/ ", {"version": {"version": "2.100"}})
    made = []

    def connect(**entry):
        auth = {"auth_url": f"{canned.url}/v3", "user_id": "u", "password": "p", "project_id": "p1"}
        file = tmp_path / "clouds.yaml"
        file.write_text(json.dumps({"clouds": {"lab": {"auth_type": "v3password", "auth": auth, **entry}}}))
        made.append(OpenStackProvider(OpenStackOptions(cloud="lab", clouds_file=str(file)), tmp_path))
        return made[-1]

    yield connect
    for provider in made:
        run(provider.close())


@pytest.fixture
def kinds(connect):
    provider = connect()
    return {name: kind(provider) for name, kind in provider.kinds.items()}


def server(status="ACTIVE", task=None, **more):
    return {"id": "s1", "name": "box", "status": status, "OS-EXT-STS:task_state": task, "metadata": LABELS, **more}


@pytest.mark.parametrize(
    ("status", "body", "kind", "refused", "words"),
    [
        (409, {"NeutronError": {"message": "Quota exceeded for resources"}}, NoCapacityError, None, "Quota exceeded"),
        (400, {"NeutronError": {"message": "Invalid input."}}, PermanentError, None, "Neutron answered 400: Invalid"),
        (403, {"forbidden": {"message": "Project p1 is over a limit for VGPU"}}, NoCapacityError, None, "VGPU"),
        (429, "slow down", TransientError, True, "slow down"),
        (503, "<h1>Away</h1>", TransientError, False, "503: Away"),
        (200, "<h1>Log in to the proxy</h1>", TransientError, False, "no JSON"),
        (None, "", TransientError, False, "no whole answer"),
    ],
)
def test_an_error_is_classed_and_is_refused_only_if_nothing_happened(
    kinds, canned, run, status, body, kind, refused, words
):
    canned.answer("POST .*/networks", body, status)
    with pytest.raises(kind, match=words) as caught:
        run(kinds["network"].create(request_for("network")))
    assert getattr(caught.value, "refused", None) == refused
    assert len(canned.seen("POST .*/networks")) == 1, "the SDK must not repeat a create by itself"


@pytest.mark.parametrize(
    ("status", "kind", "words"), [(401, PermanentError, "check its credentials"), (503, TransientError, "Keystone: no")]
)
def test_a_failed_login_says_so(connect, canned, run, status, kind, words):
    canned.answer("POST /v3/auth/tokens", {"error": {"message": "no"}}, status)
    with pytest.raises(kind, match=words):
        run(connect().cloud_identity())


@pytest.mark.parametrize(
    ("entry", "region"), [({}, "One"), ({"region_name": "One"}, "One"), ({"region_name": "Two"}, "Two")]
)
def test_the_identity_names_the_region_that_every_service_is_asked_in(connect, canned, run, entry, region):
    catalog(canned, compute=["One", "Two"], network=["Two", "One"])
    canned.answer(f"GET /{region}/neutron/v2.0/networks", {"networks": []})
    provider = connect(**entry)
    assert run(provider.cloud_identity()) == f"OpenStack project p1 in {region}"
    assert run(provider.kinds["network"](provider).observe(Query(LABELS))) == []


def test_a_server_is_booted_in_one_call_with_what_the_check_found(folder, kinds, canned, run):
    image = {"id": "i1", "name": "debian-12", "status": "active"}
    canned.answer("GET .*/images", {"images": [image]})
    canned.answer("GET .*/flavors/detail", {"flavors": [{"id": "f1", "name": "small", "vcpus": 2, "ram": 512}]})
    canned.answer("GET .*/networks", {"networks": [{"id": "n1", "name": "lan", "shared": True}]})
    canned.answer("POST .*/servers ", {"server": {"id": "s1"}}, 202)
    settings = "image: debian-12, size: small, user_data: hello, volumes: [{size: 1500MiB, boot: true}]"
    spec = {**folder.spec(f"machines: {{a: {{provider: openstack, {settings}}}}}"), "key_name": "pair"}

    resolved = run(kinds["machine"].check(request_for("machine", spec), Lookups()))
    assert resolved["needs"].items() >= {("cores", 2), ("ports", 1), ("GiB of volumes", 2)}
    assert run(kinds["machine"].create(request_for("machine", spec, resolved))).id == "s1"
    [body] = [call.json["server"] for call in canned.seen("POST .*/servers ")]
    assert (body["flavorRef"], body["networks"], body["metadata"]) == ("f1", [{"uuid": "n1"}], LABELS)
    assert body["tags"] == ["encamp", "encamp.store=store", "encamp.id=env"]
    assert base64.b64decode(body["user_data"]) == b"hello"
    assert body["block_device_mapping_v2"][0].items() >= {("uuid", "i1"), ("volume_size", 2)}


@pytest.mark.parametrize(
    ("item", "phase", "error"),
    [
        (server(), Phase.READY, None),
        (server("BUILD"), Phase.PENDING, None),
        (server("ACTIVE", "powering-off"), Phase.PENDING, None),
        (server("SHUTOFF"), Phase.STOPPED, None),
        (server("SHELVED"), Phase.INCOMPLETE, None),
        (server("ACTIVE", "deleting"), Phase.DELETING, None),
        (server("SOFT_DELETED"), Phase.FAILED, None),
        (server("ERROR", fault={"message": "The migration failed."}), Phase.FAILED, None),
        (server("ERROR", fault={"message": "No valid host was found."}), Phase.FAILED, NoCapacityError),
    ],
)
def test_a_server_reads_the_same_in_a_listing_and_by_id(kinds, canned, run, item, phase, error):
    port = {"id": "p", "device_id": "s1", "network_id": "n1", "fixed_ips": [{"ip_address": "10.0.0.5"}]}
    canned.answer("GET .*/ports", {"ports": [port]})
    canned.answer("GET .*/servers/detail", {"servers": [item]})
    canned.answer("GET .*/servers/s1", {"server": item})
    [found] = run(kinds["machine"].observe(Query(LABELS, [MACHINE])))
    assert repr(found) == repr(run(kinds["machine"].observe_by_id(MACHINE)))
    assert (found.phase, found.error and type(found.error), found.lost) == (phase, error, False)
    assert phase != Phase.READY or found.outputs["addresses"] == {"lan": "10.0.0.5"}


@pytest.mark.parametrize(("body", "status"), [({"server": {"id": "s1", "status": "UNKNOWN"}}, 200), ("", 500)])
def test_a_server_whose_cell_is_down_is_not_gone(kinds, canned, run, body, status):
    canned.answer("GET .*/servers/s1", body, status)
    with pytest.raises(TransientError):
        run(kinds["machine"].observe_by_id(MACHINE))


@pytest.mark.parametrize(
    ("after", "forced"), [(server(task="deleting"), 0), (server(task="soft-deleting"), 1), (server("SOFT_DELETED"), 1)]
)
def test_a_soft_delete_is_followed_by_a_real_one(kinds, canned, run, after, forced):
    canned.answer("(DELETE|POST) .*/servers/s1", "", 202)
    canned.answer("GET .*/servers/s1", {"server": after})
    for _ in range(3):
        run(kinds["machine"].delete(Observed("s1", Phase.READY)))
    assert len(canned.seen("POST .*/servers/s1/action.*forceDelete")) == 3 * forced
    assert len(canned.seen("GET .*/servers/s1")) == (3 if forced else 1), "one real delete tells for the whole cloud"


@pytest.mark.parametrize(
    ("key", "kind", "spec", "words"),
    [
        ("stacks.db", "stack", {}, "what stacks.db holds"),
        ("machines.db", "machine", {"volumes": {"size": 5}}, "machines.db boots from a volume"),
        ("attachments.box@theirs", "attachment", {"volume": "v1", "server": "theirs"}, "on an external machine"),
    ],
)
def test_what_cannot_be_restored_is_refused_at_the_save(connect, key, kind, spec, words):
    own = [request_for("volume", id="v1"), dataclasses.replace(request_for(kind, spec, id="x"), key=key)]
    with pytest.raises(PermanentError, match=words):
        list(connect().snapshot(own, []))


@pytest.mark.parametrize("name", WITH_IDS)
def test_each_kind_is_gone_on_a_404_alone_and_is_deleted_by_its_id_alone(kinds, canned, run, name):
    request = request_for(name, id="the-id")
    canned.answer("the-id", "", 503)
    with pytest.raises(TransientError):
        run(kinds[name].observe_by_id(request))
    canned.answer("the-id", "", 404)
    canned.answer(r"GET \S+/(ports|stacks)\?", {"ports": [], "stacks": []})
    assert run(kinds[name].observe_by_id(request)) is None
    run(kinds[name].delete(Observed("the-id", Phase.READY, LABELS)))
    assert name in ("stack", "booking") or canned.seen(r"DELETE \S+/the-id")  # those two read it first


@pytest.mark.parametrize("description", [labels.to_text(LABELS), "somebody wrote over the labels"])
def test_a_network_answers_by_id_with_or_without_its_labels(kinds, canned, run, description):
    canned.answer("GET .*/networks/n1", {"network": {"id": "n1", "name": "lan", "description": description}})
    canned.answer("GET .*/subnets", {"subnets": []})
    found = run(
        kinds["network"].observe_by_id(request_for("network", {"cidr": "10.0.0.0/24", "ipv6_cidr": None}, id="n1"))
    )
    assert (found.phase, found.labels) == (Phase.INCOMPLETE, labels.from_text(description))


def test_an_attachment_is_found_though_the_listing_lacks_its_volume(kinds, canned, run):
    volume = {"id": "v1", "status": "in-use", "attachments": [{"server_id": "s1", "device": "/dev/vdb"}]}
    canned.answer("GET .*/volumes/detail", {"volumes": []})
    canned.answer("GET .*/volumes/v1", {"volume": volume})
    link = request_for("attachment", {"as": "data", "volume": "v1", "server": "s1"})
    [found] = run(kinds["attachment"].observe(Query({}, [link])))
    assert (found.phase, found.outputs["devices"]) == (Phase.READY, {"data": "/dev/disk/by-id/virtio-v1"})


def test_pages_are_followed_by_their_marker_and_not_by_their_link(kinds, canned, run):
    link = {"rel": "next", "href": "http://behind-the-proxy.invalid/servers/detail?marker=s1"}
    canned.answer("GET .*/servers/detail", {"servers": [server()], "servers_links": [link]})
    canned.answer("GET .*/servers/detail.*tags=.*marker=s1", {"servers": [server(id="s2")]})
    assert [each.id for each in run(kinds["machine"].observe(Query(LABELS)))] == ["s1", "s2"]


@pytest.mark.parametrize(("limit", "used", "never"), [(10, 7, False), (3, 0, True), (10, 6, None), (-1, 99, None)])
def test_a_quota_is_short_for_now_or_for_ever(connect, canned, run, limit, used, never):
    canned.answer("GET .*/nova/v2.1/limits", {"limits": {"absolute": {"maxTotalCores": limit, "totalCoresUsed": used}}})
    admit = connect().admit([dataclasses.replace(MACHINE, id=None, resolved={"needs": {"cores": 4}})], Lookups())
    if never is None:
        assert run(admit) == {}
    else:
        with pytest.raises(NoCapacityError, match=r"4 (more )?cores") as caught:
            run(admit)
        assert (caught.value.never, caught.value.keys) == (never, (MACHINE.key,))
