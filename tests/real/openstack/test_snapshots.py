"""Faults, snapshots and images. No guest runs here, so the services' own records tell what was done."""

import json
import shutil

import pytest

from tests.real.openstack.proxy import behind_a_proxy
from tests.support import eventually

pytestmark = pytest.mark.real
FILE = """
    volumes: {data: {size: 1GiB}, kept: {size: 1GiB, retain: true}}
    machines: {box: {volumes: [kept, data, {size: 1GiB}], ready: none}}
"""
SEAL_NOTHING = "from encamp.guests import scripts\nasync def run(*_): return ''\nscripts.run = run\n"


def actions(lab, server):
    listed = lab.cloud("compute", "GET", f"/servers/{server}/os-instance-actions")["instanceActions"]
    assert not [each for each in listed if each["message"]], "one has failed"
    return [each["action"] for each in reversed(listed)]


def devices(lab, server):
    links = lab.cloud("compute", "GET", f"/servers/{server}/os-volume_attachments")["volumeAttachments"]
    return {each["volumeId"]: each["device"] for each in links}


def kill_at(lab, proxy, command, request, holding=b""):
    """The cloud has done the work, and its answer is on the way."""

    def kill(call):
        answer = call.forward()
        process.kill()
        return answer

    proxy.once(request, kill, holding)
    process = lab.start(*command.split())
    said = process.communicate()[1]
    assert not proxy.faults, said


@pytest.mark.cloud_guest  # no guest, but it takes minutes
def test_a_restore_is_finished_after_a_kill_at_each_step_and_spares_what_is_retained(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    before = lab.cloud.everything()
    proxy = behind_a_proxy(lab)
    lab.declare(FILE, listing_lag="2s")
    [box] = lab.json("up")["machines"]
    attached, kept = devices(lab, box["id"]), lab.cloud.named("volumes", "-kept-")["id"]
    lab.run("snapshot", "save")
    [image], snapshots = lab.cloud.all("images"), lab.cloud.all("snapshots")
    assert {each["volume_id"] for each in snapshots} == attached.keys() - {kept}
    assert actions(lab, box["id"])[-3:] == ["pause", "createImage", "unpause"]

    kill_at(lab, proxy, "snapshot restore", "DELETE .*/os-volume_attachments/")
    kill_at(lab, proxy, "status", "POST .*/action", b"revert")
    kill_at(lab, proxy, "status", "POST .*/action", b"rebuild")
    kill_at(lab, proxy, "status", "POST .*/os-volume_attachments")
    status = lab.json("status")
    assert (status["status"], status["machines"]) == ("ready", [box])
    server = lab.cloud.server(box["id"])
    assert (server["status"], server["image"]["id"], devices(lab, box["id"])) == ("ACTIVE", image["id"], attached)
    reverted = {json.loads(call.body)["revert"]["snapshot_id"] for call in proxy.seen("POST .*/volumes/.*/action")}
    assert reverted == {each["id"] for each in snapshots} == {each["id"] for each in lab.cloud.all("snapshots")}
    assert actions(lab, box["id"])[-1] == "start"
    assert not proxy.seen(f"DELETE .*{kept}")

    fields = {"volume_id": snapshots[0]["volume_id"], "force": True}
    later = lab.cloud.make("volumev3", "/snapshots", "snapshot", **fields)["id"]
    eventually(lambda: {each["status"] for each in lab.cloud.all("snapshots")} == {"available"})
    assert "goes back only to the latest" in lab.run("snapshot", "restore", status=2).stderr
    lab.cloud("volumev3", "DELETE", f"/snapshots/{later}")

    def as_ceph_does(call):
        return (409, {}, b"in use") if lab.cloud.all("servers") else call.forward()

    proxy.always("DELETE .*/images/", as_ceph_does)
    lab.run("down")
    assert lab.cloud.everything() == {**before, "volumes": [kept]}
    lab.run("down", "--purge")


def test_faults_keep_the_address_and_a_snapshot_is_found_with_no_state(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    before = lab.cloud.everything()
    lab.declare("ttl: 1h\nvolumes: {data: {size: 1GiB}}\nmachines: {box: {ready: none}}", listing_lag="2s")
    first = lab.json("up")
    [box] = first["machines"]
    assert "the openstack provider cannot do that" in lab.run("stop", "--hard", status=2).stderr
    lab.run("pause")
    assert lab.cloud.server(box["id"])["status"] == "PAUSED"
    lab.run("start")
    assert lab.json("reboot")["machines"] == lab.json("reboot", "--hard")["machines"] == [box]
    assert actions(lab, box["id"]) == ["create", "pause", "unpause", "reboot", "reboot"]

    lab.run("snapshot", "save")
    lab.run("snapshot", "restore")
    assert actions(lab, box["id"])[-3:] == ["stop", "rebuild", "start"]
    lab.run("extend", "1h")
    end = lab.cloud.server(box["id"])["metadata"]["encamp.expires"]
    assert end == lab.cloud.all("snapshots")[0]["metadata"]["encamp.expires"]
    assert end in lab.cloud.all("images")[0]["encamp_labels"].split()
    shutil.rmtree(lab.home)
    lab.run("down", "--id", first["id"], "--provider", "lab")
    assert lab.cloud.everything() == before


def test_an_image_outlives_down_and_somebodys_image_of_its_server_is_not_ours(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    before = lab.cloud.everything()
    lab.environ["PYTHONPATH"] = str(lab.write(SEAL_NOTHING, "shared-sshd/sitecustomize.py").parent)
    lab.declare("""
        images: {base: {from: blank, configure: [{shell: "true"}]}}
        machines: {box: {image: "${images.base.id}", ready: none}}
    """)
    lab.run("up")
    [image], [server] = lab.cloud.all("images"), lab.cloud.all("servers")
    assert server["image"]["id"] == image["id"]
    theirs = lab.cloud("compute", "POST", f"/servers/{server['id']}/action", createImage={"name": "mine"})["image_id"]
    assert lab.cloud.named("images", "mine")["encamp_labels"] == image["encamp_labels"]
    eventually(lambda: lab.cloud.named("images", "mine")["status"] == "active")

    lab.run("down")
    assert len(lab.cloud.all("images")) == 2
    lab.run("image", "delete", "base")
    assert lab.cloud.everything() == {**before, "images": [theirs]}
