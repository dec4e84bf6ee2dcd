"""The Beaker provider and the real engine, against a stand-in for the server."""

import time
from xml.etree import ElementTree

import pytest

from encamp.errors import EncampError, InputError, NoCapacityError, PermanentError
from encamp.providers.beaker import BeakerProvider, client_conf, requirements
from encamp.service.service import Service, UpOptions
from encamp.testing import ProviderContract
from tests.providers.beaker_hub import PASSWORD, Hub

HOUR, MARGIN = 3600, 900


class QuickBeaker(BeakerProvider):
    pace = (0.001, 0.01)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    (tmp_path / "client.conf").write_text(hub.config())
    monkeypatch.setenv("BEAKER_CLIENT_CONF", str(tmp_path / "client.conf"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(client_conf, "SITES_FILE", str(tmp_path / "site.conf"))
    yield hub
    hub.close()


def file_with(machine="", top=""):
    return (
        f"name: camp\n{top}\nproviders: {{lab: {{type: beaker, listing_lag: 0.05s}}}}\n"
        f"machines: {{box: {{image: Fedora-4%, ready: none, {machine}}}}}\n"
    )


@pytest.fixture
def service(tmp_path, hub, run):
    service = Service(tmp_path / "state", providers={"beaker": QuickBeaker})
    yield service
    run(service.aclose())


@pytest.fixture
def up(tmp_path, service, run):
    def bring_up(machine="", top=""):
        (tmp_path / "encamp.yaml").write_text(file_with(machine, top))
        return run(service.up(tmp_path / "encamp.yaml", UpOptions()))

    return bring_up


class TestBeaker(ProviderContract):
    provider = QuickBeaker

    @pytest.fixture
    def contract_file(self, hub):
        yield file_with()
        assert hub.held == []


def test_the_reservation_follows_the_ttl_and_extend_also_after_the_login_has_expired(up, hub, service, run):
    hub.after["jobs.upload"] = lambda: None
    up(top="ttl: 2h")
    [job] = hub.jobs
    assert job.seconds_left == pytest.approx(2 * HOUR + MARGIN, abs=120)

    hub.sessions.clear()
    hub.before["jobs.patch"] = hub.sessions.clear
    job.whiteboard += " do not touch"
    run(service.extend("camp", 3 * HOUR))
    assert job.seconds_left == pytest.approx(5 * HOUR + MARGIN, abs=120)

    run(service.down("camp"))
    assert (job.status, job.whiteboard) == ("Completed", "box of camp do not touch")


def test_with_no_ttl_only_a_new_duration_moves_the_end_and_a_machine_taken_back_is_made_anew(up, hub):
    up()
    [job] = hub.jobs
    assert job.seconds_left == pytest.approx(24 * HOUR, abs=120)
    job.end = time.time() + HOUR
    up("beaker: {whiteboard: nightly}")
    assert job.whiteboard.startswith("nightly [")
    assert job.seconds_left <= HOUR
    up("beaker: {duration: 3d}")
    assert job.seconds_left == pytest.approx(72 * HOUR, abs=120)

    job.end = 0
    assert [machine.id for machine in up().machines] == ["J:2"]


def test_clones_are_left_alone_and_a_job_whose_whiteboard_was_rewritten_is_released(up, hub, service, run):
    up()
    [job] = hub.jobs
    clones = [hub.job(hub.jobs_upload(user, job.xml)) for user in ("alice", "bob")]
    clones[0].whiteboard, job.whiteboard = job.whiteboard, "mine now"
    run(service.down("camp"))
    assert hub.held == clones


def test_a_failed_installation_is_tried_again_and_no_fitting_system_falls_back(up, hub):
    hub.fates = {1: "bad install", 2: "no system"}
    up("memory: 1TiB, fallback: [{memory: 4GiB}]", "on_failure: retry")
    assert [job.recipe.find("hostRequires/memory").get("value") for job in hub.jobs] == ["1048576", "1048576", "4096"]
    assert hub.held == hub.jobs[2:]


@pytest.mark.parametrize(
    ("machine", "fate", "error", "said"),
    [
        ("", "bad install", EncampError, r"J:1 is Reserved on 192.0.2.1: Installation failed \(http.*/bkr/jobs/1\)"),
        ("", "no system", NoCapacityError, "does not match any systems"),
        ("timeout: 0.05s", "queue", EncampError, "timed out .* J:1 is New"),
        ("beaker: {tasks: {name: /absent}}", None, EncampError, r"Beaker: Invalid task\(s\): /absent"),
        ("beaker: {arch: s390x}", None, InputError, "encamp.yaml:4: .* no distro that fits Fedora-4%, s390x"),
        ("beaker: {force: a.test, host_requires: pool = x}", None, InputError, "remove one"),
    ],
)
def test_a_failure_gives_its_cause_and_holds_no_machine(up, hub, machine, fate, error, said):
    hub.fates[1] = fate
    with pytest.raises(error, match=said):
        up(machine, "on_failure: abort")
    assert hub.held == []


@pytest.mark.parametrize(
    ("written", "xml"),
    [
        ("memory>=4096", '<memory op=">=" value="4096"/>'),
        (' hostname like "%.lab.test"\n', '<hostname op="like" value="%.lab.test"/>'),
        ("cpu/flag = vmx", '<cpu><flag op="=" value="vmx"/></cpu>'),
        ("disk/size < 2 TB", '<disk><size op="&lt;" value="2" units="TB"/></disk>'),
        ("key_value/HVM == 1", '<key_value key="HVM" op="==" value="1"/>'),
        ("device/driver = e1000", '<device op="=" driver="e1000"/>'),
        ('<hostRequires><not><pool value="a"/></not></hostRequires>', '<not><pool value="a"/></not>'),
    ],
)
def test_a_condition_is_words_or_xml(written, xml):
    [element] = requirements.parse(written, requirements.HOST)
    assert ElementTree.canonicalize(ElementTree.tostring(element)) == ElementTree.canonicalize(xml)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("memroy > 1", "did you mean 'memory'"),
        ('<or><cpu><flags value="vmx"/></cpu></or>', "did you mean 'flag'"),
        ("memory >= 4GiB", "whole number of MiB"),
        ("memory => 4096", "not an operator"),
        ("memory >=", "not a condition"),
        ("pool = a and memory > 1", "more than one condition"),
        ("cpu = 4", "takes no value"),
        ("<pool>a</pool>", "text outside"),
        ("<pool/>", "takes a `value`"),
        ('<memory op="<" value="1"/>', "&lt;"),
        ('<hostRequires force="a.test"/>', "write `force: NAME`"),
    ],
)
def test_a_condition_that_beaker_would_pass_over_or_misread_is_refused(written, said):
    with pytest.raises(ValueError, match=said):
        requirements.parse(written, requirements.HOST)


def test_the_users_login_file_goes_over_the_sites_and_a_faulty_line_is_not_shown(hub, tmp_path):
    (tmp_path / "site.conf").write_text(hub.config())
    own = tmp_path / "client.conf"
    own.write_bytes(b"\xef\xbb\xbf me='bob' # \r\n\r\n#PASSWORD = 'old'\r\nUSERNAME = me\r\nSSL_VERIFY = False")
    settings = client_conf.read(str(own))
    assert (settings["USERNAME"], settings["PASSWORD"], settings["SSL_VERIFY"]) == ("bob", PASSWORD, False)

    for line in ("PASSWORD = hunter2", 'export PASSWORD="hunter2"'):
        own.write_text(f"\n{line}\n")
        with pytest.raises(PermanentError, match=r'client.conf:2: write it as PASSWORD = "text"$'):
            client_conf.read(str(own))
