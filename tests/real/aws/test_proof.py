"""Nothing is taken for gone, replaced or forced on the word of a listing, a profile or a clock."""

import pytest

from encamp.errors import InputError, OperationError
from encamp.providers.aws.volume import Attachment
from tests.providers.support import state_put_back
from tests.real.aws.bed import DEBIAN, Account

pytestmark = pytest.mark.real
EVERYTHING = """
    networks: {backend: {cidr: 10.10.0.0/24}}
    volumes: {data: {size: 1GiB}}
    machines: {box: {networks: [backend], volumes: [data], public_ip: true, ready: none}}
"""
ONE_INSTANCE = "machines: {box: {ready: none, aws: {default_security_group: true}}}"


def changes(account):
    return [call["action"] for call in account.calls() if not call["action"].startswith(("Describe", "Get"))]


def test_what_listings_leave_out_is_neither_made_again_nor_forgotten(camp, account):
    camp.up(EVERYTHING)
    account.behave(unlisted=[""])
    account.calls()
    camp.up()
    assert changes(account) == []
    camp.do("down")
    assert account.everything() == []


def test_an_instance_that_is_known_late_is_launched_once(camp, account):
    account.behave(lag=2.0)  # four times what the provider is told to expect
    box = camp.up(ONE_INSTANCE, listing_lag="0.5s")["box"]
    assert changes(account).count("RunInstances") == 1
    assert [each["InstanceId"] for each in account.instances()] == [box.id]
    camp.do("down")
    assert account.everything() == []


def test_an_instance_whose_tags_were_stripped_is_still_terminated(camp, account):
    box = camp.up(ONE_INSTANCE)["box"]
    account.ec2.delete_tags(Resources=[box.id], Tags=[{"Key": tag["Key"]} for tag in account.instances()[0]["Tags"]])
    assert camp.up()["box"].id == box.id
    camp.do("down")
    assert account.everything() == []


def test_another_profile_is_another_cloud_only_if_it_is_another_account(camp, account, monkeypatch, tmp_path):
    accounts = {"same": account.number, "other": Account().number}
    profiles = (f"[{name}]\naws_access_key_id={key}\naws_secret_access_key=x\n" for name, key in accounts.items())
    (tmp_path / "credentials").write_text("".join(profiles))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    camp.up(EVERYTHING)
    before = account.everything()

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_PROFILE", "same")
    account.calls()
    camp.up()
    assert changes(account) == []

    monkeypatch.setenv("AWS_PROFILE", "other")
    with pytest.raises(InputError, match=r"machines\.box: box must be replaced \(its provider changed"):
        camp.up()
    assert account.everything() == before
    camp.do("down")
    assert account.everything() == []


@pytest.mark.parametrize("retain", ["true", "false"])
def test_a_mounted_volume_that_is_to_stay_is_never_detached_by_force(camp, account, monkeypatch, retain):
    monkeypatch.setattr(Attachment, "timeout", 8.0)  # longer than the engine waits before it would force
    volumes = f"volumes: {{data: {{size: 1GiB, retain: {retain}}}}}\n"
    camp.up(volumes + "machines: {box: {volumes: [data], ready: none}}")
    account.behave(mounted=True)
    with pytest.raises(OperationError, match="unmount it first"):
        camp.up(volumes + "machines: {box: {ready: none}}")
    assert {call["params"]["Force"] for call in account.calls() if call["action"] == "DetachVolume"} == {"false"}

    account.behave(mounted=False)
    camp.up()
    camp.do("down", purge=True)
    assert account.everything() == []


def test_a_mounted_volume_is_forced_off_an_external_machine_only_to_be_deleted(camp, account):
    theirs = account.ec2.run_instances(ImageId=DEBIAN, MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]
    before = account.everything()
    machine = f"{{external: true, name: {theirs}, volumes: [data], ready: none}}"
    camp.up(f"volumes: {{data: {{size: 1GiB}}}}\nmachines: {{box: {machine}}}")
    account.behave(mounted=True)
    camp.do("down")
    assert [call["params"]["Force"] for call in account.calls() if call["action"] == "DetachVolume"] == [
        "false",
        "true",
    ]
    assert account.everything() == before


def test_a_machine_that_a_restored_state_adopts_serves_later_commands(camp, account):
    camp.up("machines: {a: {ready: none}}")
    with state_put_back(camp.folder / "camp-state"):
        first = camp.up("machines: {a: {ready: none}, b: {ready: none}}")
    for _ in range(2):
        again = camp.up()["b"]
        assert (again.id, again.address) == (first["b"].id, first["b"].address)
    camp.do("down")
    assert account.everything() == []
