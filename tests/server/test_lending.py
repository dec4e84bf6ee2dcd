"""Rule 13: a server lends no privilege. None of these files gets as far as a cloud."""

import base64
import gzip
import tarfile

import pytest

from encamp.errors import InputError
from encamp.provider import Settings
from encamp.server import bodies, uploads
from encamp.spec import unpacking, upload
from encamp.spec.bundle import UPLOADED, Bundle
from tests.server.rig import LAB, ONE, Server, bundle


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    base = tmp_path_factory.mktemp("strict")
    (base / "private").write_text("the server's own")
    providers = {
        **LAB,
        "box": {
            "type": "podman",
            "socket": str(base / "none.sock"),
            "defaults": {"image": "i", "podman": {"sysctls": {"a": "1"}}},
        },
        "hidden": {"type": "memory", "defaults": {"ready": "none", "size": "${secret.OPERATORS}"}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(base))
        patch.setenv("OPERATORS", "the-operators-secret")
        with Server(base, providers, allow=["podman.devices"]) as server:
            server.private, server.alice = base / "private", server.caller("alice")
            yield server


def check(server, file):
    body = bodies.Upload(file=file)
    uploads.check(server.core, "alice", "x", body, uploads.source_of(server.core, body))


def box(settings, provider="lab"):
    return f"machines: {{m: {{provider: {provider}, {settings}}}}}"


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("machines: {m: {}}", "runs its machines as the server's own user"),
        (box("", "local"), "runs its machines as the server's own user"),
        (box("address: 127.0.0.1", "static"), "own SSH identity"),
        (box("image: i", "kubernetes"), "this server has no kubernetes"),
        (box("podman: {privileged: true}", "podman"), "allow `podman.privileged`"),
        (box("fallback: [{provider: local}]"), "own user"),
        ("vars: {p: local}\ndefaults: {provider: '${vars.p}'}\nmachines: {m: {}}", "own user"),
        ("providers: {mine: {type: local}}\n" + box("", "mine"), "only the operator defines providers"),
        ("providers: {local: {}}\n" + box("", "local"), "only the operator defines providers"),
        ("providers: {lab: {type: local}}\n" + ONE, "only the operator defines providers"),
        ("providers: {lab: {cloud: other}}\n" + ONE, "only the operator defines providers"),
        ("vars: {p: {x: {type: local}}}\nproviders: ${vars.p}\n" + box("", "x"), "only the operator defines"),
        (box("size: '${env.OPERATORS}'"), "OPERATORS is not set"),
        (box("size: '${secret.OPERATORS}'"), "OPERATORS is not set"),
        (box("ssh: {key: PRIVATE}"), "allow `ssh.key`"),
        ("providers: {lab: {defaults: {ssh: {key: PRIVATE}}}}\n" + ONE, "allow `ssh.key`"),
        (box("ssh: {options: {ProxyCommand: 'true'}}"), "allow `ssh.options`"),
        (box("ssh: {jump: me@127.0.0.1}"), "allow `ssh.jump`"),
        (box("external: true"), "allow `external.machine`"),
        (box("external: if-exists"), "allow `external.machine`"),
        ("volumes: {v: {provider: lab, external: true}}", "allow `external.volume`"),
        (box("networks: [{port: p}]"), "allow `networks.port`"),
        (box("connection: exec, external: true"), "allow `connection.exec`"),
        ("lease: {for: 1h, warn: {run: 'true'}}\n" + ONE, "runs no caller's command"),
        (box("podman: {privileged: true}", "box"), "allow `podman.privileged`"),
        (box("podman: {binds: ['/:/host']}", "box"), "allow `podman.binds`"),
        (box("podman: {sysctls: {a: 2}}", "box"), "allow `podman.sysctls`"),
        ("defaults: {podman: {capabilities: [ALL]}}\n" + box("", "box"), "allow `podman.capabilities`"),
        (box("image: 'docker-archive:PRIVATE'", "box"), "allow `podman.image`"),
        (box("ports: ['0.0.0.0:80:80']", "box"), "allow `podman.ports`"),
        (ONE + "configure: [{playbook: PRIVATE}]", "no path outside"),
        (ONE + "configure: [{playbook: ../../..PRIVATE}]", "no path outside"),
        (ONE + "configure: [{playbook: '~/x'}]", "no path outside"),
        (ONE + "configure: [{playbook: absent.yml}]", "cannot read absent.yml"),
        (ONE + "configure: [{playbook: site.yml, files: ['../..PRIVATE']}]", "matches no file"),
        (ONE + "configure: [{package: FOLDER}]", "package"),
        ("clusters: {k: {template: FOLDER, provider: lab}}", "template"),
        ("clusters: {k: {template: kubernetes, provider: local}}", "local"),
    ],
)
def test_it_is_refused(strict, file, words):
    file = file.replace("PRIVATE", str(strict.private)).replace("FOLDER", str(strict.private.parent))
    body, calls = {"file": file, "bundle": bundle(("site.yml", b"- hosts: all"))}, len(strict.cloud.calls)
    for method, path in (("PUT", "environments/x"), ("POST", "environments/x/plan")):
        message = strict.alice(method, path, body, status=422).error["message"]
        assert words in message
        assert "is not a private key" not in message, "it has opened the file"
    assert not any(call.verb != "observe" for call in strict.cloud.calls[calls:])


def test_a_plug_in_says_which_of_its_options_are_harmless(strict, monkeypatch):
    class Options(Settings):
        colour: str = ""
        device: str = ""

    provider = strict.core.clouds.catalog.provider_class("memory")
    monkeypatch.setattr(provider.kinds["machine"], "Options", Options)
    monkeypatch.setattr(provider, "harmless_options", frozenset({"colour"}))
    check(strict, box("memory: {colour: red}"))
    with pytest.raises(InputError, match=r"allow `memory\.device`"):
        check(strict, box("memory: {colour: red, device: sda}"))


@pytest.mark.parametrize(
    ("provider_type", "sdk"),
    [("podman", "json"), ("aws", "botocore"), ("kubernetes", "lightkube"), ("openstack", "keystoneauth1")],
)
def test_every_option_that_a_provider_calls_harmless_exists(strict, provider_type, sdk):
    pytest.importorskip(sdk)
    provider = strict.core.clouds.catalog.provider_class(provider_type)
    options = {name for kind in provider.kinds.values() for name in kind.Options.model_fields}
    assert provider.harmless_options
    assert provider.harmless_options < options


@pytest.mark.parametrize(("zone", "risks"), [("nova", []), ("nova:host-1", ["availability_zone"])])
def test_a_zone_that_forces_a_host_needs_an_allowance(strict, zone, risks):
    pytest.importorskip("keystoneauth1")
    provider = strict.core.clouds.catalog.provider_class("openstack")
    assert list(provider.risks(None, {"availability_zone": zone})) == risks


def test_what_the_operator_allows_or_sets_passes_and_the_operators_secrets_stay_theirs(strict):
    check(strict, box("podman: {devices: [/dev/fuse]}", "box"))
    file = "providers: {hidden: {type: memory, defaults: {role: '${secret.MINE}'}}}\n"
    file += "machines: {a: {}, b: {ssh: {jump: a}}}"
    strict.alice.up("fine", file, env={"MINE": "my-own"})
    assert strict.cloud.alive("machine")[0].spec["size"] == "the-operators-secret"
    logins = strict.alice("GET", "environments/fine/logins", status=200)
    assert (logins.json["secrets"], "the-operators-secret" in logins.text) == (["my-own"], False)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([("../up", b"x")], "outside its folder"),
        ([("a/../../up", b"x")], "outside its folder"),
        ([("/absolute", b"x")], "outside its folder"),
        ([("link", b"", {"type": tarfile.SYMTYPE, "linkname": ".."}), ("link/up", b"x")], "is a link"),
        ([("link", b"", {"type": tarfile.LNKTYPE, "linkname": "../up"})], "is a link"),
        ([("pipe", b"", {"type": tarfile.FIFOTYPE})], "special file"),
        ([("a", b"x"), ("a/b", b"x")], "both as a file and as a folder"),
        ([("a\nb", b"x")], "not printable"),
    ],
)
def test_a_bundle_stays_in_its_folder(strict, members, words):
    body = {"file": ONE, "bundle": bundle(*members)}
    assert words in strict.alice("PUT", "environments/x", body, status=422).error["message"]


def test_broken_and_oversized_bundles_are_refused(strict):
    def refusal(packed, status):
        body = {"file": ONE, "bundle": packed if isinstance(packed, str) else base64.b64encode(packed).decode()}
        return strict.alice("PUT", "environments/x", body, status=status).error["message"]

    def swollen(kind):
        """A header, and 320 MiB of zeros in 320 KiB."""
        header = tarfile.TarInfo("big")
        header.type, header.size = kind, 320 * 2**20
        return gzip.compress(header.tobuf()) + gzip.compress(bytes(2**20)) * 320

    assert "not base64" in refusal("?", 422)
    assert "not a whole" in refusal(b"plain text", 422)
    assert "not a whole" in refusal(base64.b64decode(bundle(("a", bytes(range(256)) * 99)))[:150], 422)
    assert "256 MiB unpacked" in refusal(swollen(tarfile.REGTYPE), 413)
    assert "256 MiB unpacked" in refusal(swollen(tarfile.XHDTYPE), 413)
    claimed = {"Content-Length": str(200 * 2**20)}
    assert "64 MiB" in strict.alice("PUT", "environments/x", b"", claimed, 413).error["message"]
    assert "4 MiB" in strict.alice("PUT", "environments/x", {"file": "#" * 5 * 2**20}, status=413).error["message"]
    with pytest.raises(InputError, match="64 MiB packed"):
        unpacking.unpack(bytes(64 * 2**20 + 1))


def test_uploaded_files_are_gathered_as_those_on_a_disk_are(tmp_path):
    files = {
        "ci/site.yml": b"- {hosts: all, vars_files: [../common/*.yml], tasks: [{script: run.sh}]}",
        "ci/roles/web/tasks/main.yml": b"- copy: {src: '{{ x }}.conf'}",
        "ci/run.sh": b"true",
        "ci/a.conf": b"",
        ".env": b"not named",
        "common/vars.yml": b"{}",
        "data/deep/er/x.csv": b"",
        "ansible.cfg": b"",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "ci/run.sh").chmod(0o755)
    uploaded = unpacking.unpack(upload.pack({name: (content, name.endswith(".sh")) for name, content in files.items()}))
    here, there = (
        (each.playbook("ci/site.yml", ["data/**/*.csv"]), each.folder("ci/roles", ""))
        for each in (Bundle(str(tmp_path)), Bundle(UPLOADED, uploaded=uploaded))
    )
    assert here == there
    assert set(files) - set(there[0]) == {".env"}
