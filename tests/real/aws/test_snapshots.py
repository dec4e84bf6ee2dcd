"""Faults, snapshots and images. No guest runs, so a volume's origin stands for its contents."""

import pytest

from encamp.errors import InputError, OperationError
from encamp.guests import scripts
from encamp.service.commands.power import Pause, Reboot, Stop
from encamp.service.commands.snapshot import Delete, Restore, Save
from tests.real.aws.bed import DEBIAN, file_for, tags
from tests.real.aws.test_crashes import kill_during, quick_command  # noqa: F401 (a fixture)

pytestmark = pytest.mark.real
FILE = """
    volumes: {data: {size: 1GiB}, kept: {size: 1GiB, retain: true}}
    machines: {box: {volumes: [{size: 2GiB}, data, kept], ready: none, aws: {tags: {team: qa}}}}
"""
IMAGE = f"""
    images: {{base: {{from: {DEBIAN}, configure: [{{shell: "true"}}]}}}}
    machines: {{box: {{image: "${{images.base.id}}", ready: none}}}}
"""


def disks(account):
    """By device: the volume, its snapshot, whether it goes with the machine, and the key in its labels."""
    [instance], volumes = account.instances(), account.volumes()
    mapped = {each["DeviceName"]: each["Ebs"] for each in instance["BlockDeviceMappings"]}
    assert {each["VolumeId"] for each in mapped.values()} == set(volumes), "a volume is left over"
    return {
        device: (
            volume["VolumeId"],
            volume.get("SnapshotId"),
            each["DeleteOnTermination"],
            tags(volume).get("encamp.resource"),
        )
        for device, each in mapped.items()
        for volume in [volumes[each["VolumeId"]]]
    }


def restored(account, earlier, saved):
    """Asserts that each disk but the retained one is new, and comes from the snapshot of what was `saved` there."""
    now, snapshots = disks(account), {each["VolumeId"]: each["SnapshotId"] for each in account.snapshots()}
    assert (len(snapshots), now.keys(), now["/dev/sdh"]) == (3, saved.keys(), saved["/dev/sdh"])
    for device in now.keys() - {"/dev/sdh"}:
        assert now[device][0] != earlier[device][0]
        assert now[device][1:] == (snapshots[saved[device][0]], *saved[device][2:])
    return now


def test_a_hard_stop_runs_the_steps_again_for_the_new_address_and_a_reboot_keeps_it(camp, account):
    (camp.folder / "site.yml").write_text("[{hosts: box, gather_facts: false, tasks: [{debug: {var: ansible_host}}]}]")
    first = camp.up("machines: {box: {resolve_names: false}, other: {ready: none}}\nconfigure: [{playbook: site.yml}]")
    account.calls()
    camp.do("execute", Reboot(["other"]))
    assert [call["action"] for call in account.calls() if call["action"][:8] != "Describe"] == ["RebootInstances"]
    for refused in (Pause(), Reboot(hard=True)):
        with pytest.raises(InputError, match="the aws provider cannot do that"):
            camp.do("execute", refused)

    camp.do("execute", Stop(["box"], hard=True))
    [stop] = [call["params"] for call in account.calls() if call["action"] == "StopInstances"]
    assert stop["SkipOsShutdown"] == "true"
    now = {each.name: each.address for each in camp.do("start").machines}
    assert (now["box"] != first["box"].address, now["other"]) == (True, first["other"].address)
    assert now["box"] in camp.service.log("camp", camp.service.logs("camp")[0].step)
    camp.do("down")


def test_a_restore_swaps_every_disk_but_the_retained_one_and_keeps_the_address(camp, account):
    account.behave(transition=0.05, mounted=True)
    box = camp.up(FILE)["box"]
    camp.do("execute", Save())
    saved = disks(account)

    [again] = camp.do("execute", Restore()).machines
    assert (again.id, again.address) == (box.id, box.address)
    now = restored(account, saved, saved)
    assert {tags(each).get("team") for each in account.volumes().values() if "encamp.id" not in tags(each)} == {"qa"}

    camp.do("stop")
    assert camp.do("execute", Restore()).status == "ready"
    now = restored(account, now, saved)

    account.behave(tasks_fail=True)
    with pytest.raises(OperationError, match="to replace its root volume, has failed"):
        camp.do("execute", Restore())
    account.behave(tasks_fail=False)
    camp.up()
    restored(account, now, saved)

    camp.do("execute", Delete())
    assert account.snapshots() == []
    camp.do("execute", Save())
    camp.do("down")
    assert account.everything() == [saved["/dev/sdh"][0]]


def test_a_restore_that_is_cut_short_at_each_step_leaves_nothing_over(project, camp, account):
    account.behave(transition=0.05)
    camp.up(FILE)
    saved = disks(account)
    camp.do("execute", Save())
    steps = ["CreateVolume", "DetachVolume", "DeleteVolume", "AttachVolume", "ModifyInstanceAttribute", "DeleteTags"]
    for action in [*steps, "CreateReplaceRootVolumeTask"]:
        account.behave(faults=[{"action": action, "done": True, "code": "CutShort", "status": 400}])
        with pytest.raises(OperationError, match="CutShort"):
            camp.do("execute", Restore())
    camp.up()
    now = restored(account, saved, saved)

    project.write(file_for(FILE))
    project.environ["ENCAMP_HOME"] = str(camp.folder / "camp-state")
    kill_during(project, account, "snapshot restore", "CreateVolume", "CreateVolume")
    kill_during(project, account, "status", "CreateReplaceRootVolumeTask")
    camp.up()
    restored(account, now, saved)

    # With the machine's own disk off it, and then no state.
    kill_during(project, account, "snapshot restore", "DetachVolume", "DetachVolume")
    project.environ["ENCAMP_HOME"] = str(project.home)
    project.run("down", "--id", camp.status.id, "--provider", "ec2")
    assert account.everything() == [saved["/dev/sdh"][0]]


def test_backups_with_our_tags_are_spared_and_rights_on_snapshots_and_images_are_not_needed(project, camp, account):
    project.write(file_for(FILE))
    camp.up(FILE)
    [data] = [each for each in account.volumes().values() if tags(each).get("encamp.resource") == "volumes.data"]
    copied = [{"ResourceType": "snapshot", "Tags": data["Tags"]}]
    backup = account.ec2.create_snapshot(VolumeId=data["VolumeId"], TagSpecifications=copied)["SnapshotId"]
    camp.do("down", purge=True)
    assert account.everything() == [backup]

    camp.up("machines: {box: {ready: none, aws: {keep_root_disk: true}}}")
    with pytest.raises(InputError, match="has `keep_root_disk`"):
        camp.do("execute", Save())
    refusal = {"code": "UnauthorizedOperation", "status": 403, "times": 100}
    account.behave(faults=[{"action": action, **refusal} for action in ("DescribeSnapshots", "DescribeImages")])
    project.run("down", "--id", camp.status.id, "--provider", "ec2")
    assert account.instances() == []


def test_an_image_keeps_its_bases_user_and_its_snapshots_go_with_it_after_a_kill(project, camp, account, monkeypatch):
    async def seal_nothing(*_):  # every test shares the one sshd
        return ""

    monkeypatch.setattr(scripts, "run", seal_nothing)
    account.behave(transition=0.05, lag=0.1, keeps_snapshots=True)
    assert camp.up(IMAGE)["box"].user == "admin"
    [image] = account.images()
    assert [each["ImageId"] for each in account.instances()] == [image["ImageId"]]
    actions = [call["action"] for call in account.calls()]
    assert actions.index("StopInstances") < actions.index("CreateImage")
    camp.do("down")
    assert account.kinds() == ["ami", "snap"]

    project.environ["ENCAMP_HOME"] = str(camp.folder / "camp-state")
    kill_during(project, account, "image delete base", "DeregisterImage")
    assert account.kinds() == ["snap"]
    project.write(file_for(IMAGE))
    erase = ("down", "--id", tags(image)["encamp.id"], "--provider", "ec2")
    project.run(*erase, env={"ENCAMP_HOME": str(project.home)})
    assert account.everything() == []
