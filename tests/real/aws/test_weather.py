"""EC2 when it is short, slow or busy."""

from collections import Counter

import pytest

from encamp.errors import NoCapacityError, OperationError
from tests.real.aws.bed import ZONE_A, ZONE_B, ZONE_C, Account

pytestmark = pytest.mark.real


def placed(account):
    return sorted(
        (each["InstanceType"], each["Placement"]["AvailabilityZone"], each.get("InstanceLifecycle", "on-demand"))
        for each in account.machines().values()
    )


def test_spot_falls_back_to_another_type_then_another_zone_then_on_demand(camp, account):
    account.behave(
        transition=0.1,
        capacity=[
            {"spot": True, "type": "t3.small", "room": 1},
            {"spot": True, "type": "t3a.small", "zone": ZONE_A, "room": 1, "late": True},
            {"spot": True, "zone": ZONE_B, "room": 1},
        ],
    )
    camp.up(f"""
        machines:
          box:
            count: 4
            size: t3.small
            ready: none
            aws: {{spot: true, max_price: 0.05, zone: {ZONE_A}}}
            fallback:
              - {{size: t3a.small}}
              - {{size: t3a.small, aws: {{zone: {ZONE_B}}}}}
              - {{aws: {{spot: false, zone: {ZONE_C}}}}}
    """)
    assert placed(account) == [
        ("t3.small", ZONE_A, "spot"),
        ("t3.small", ZONE_C, "on-demand"),
        ("t3a.small", ZONE_A, "spot"),
        ("t3a.small", ZONE_B, "spot"),
    ]
    first = next(call["params"] for call in account.calls() if call["action"] == "RunInstances")
    terms = {key.rpartition(".")[2]: value for key, value in first.items() if ".SpotOptions." in key}
    assert (terms["SpotInstanceType"], float(terms["MaxPrice"])) == ("one-time", 0.05)
    camp.up()
    assert {call["action"][:8] for call in account.calls()} == {"Describe"}, "the choices are remembered"

    before, taken = placed(account), next(each for each in account.instances() if each["InstanceType"] == "t3a.small")
    account.behave(transition=0, reason="Server.SpotInstanceTermination")
    account.ec2.terminate_instances(InstanceIds=[taken["InstanceId"]])
    account.behave(reason="")
    assert sum("SpotInstanceTermination" in each.message for each in camp.do("status").machines) == 1
    assert taken["InstanceId"] not in [each.id for each in camp.up().values()]
    assert placed(account) == before
    camp.do("down")
    assert account.everything() == []


@pytest.mark.parametrize(
    ("behaviour", "settings", "words"),
    [
        ({"capacity": [{"room": 1}]}, "count: 2", "InsufficientInstanceCapacity: We currently do not have"),
        ({"addresses": 1}, "count: 2, public_ip: true", "AddressLimitExceeded"),
        ({}, "count: 12, networks: [{one_of: [a, b]}]", "too few free addresses in a, b for all to share one"),
    ],
)
def test_with_no_room_and_no_fallback_nothing_is_left(camp, account, behaviour, settings, words):
    subnets = [account.subnet("a", "172.31.200.0/28", ZONE_A), account.subnet("b", "172.31.201.0/28", ZONE_B)]
    account.behave(**behaviour)
    with pytest.raises(NoCapacityError, match=words):
        camp.up(f"capacity_wait: 0\nmachines: {{box: {{{settings}, ready: none}}}}", spread="never")
    assert account.everything() == sorted(subnets)


def test_throttling_pages_late_listings_and_lost_answers_make_no_twin(camp, account):
    lost = [{"action": action, "done": True, "times": 2} for action in ("RunInstances", "TerminateInstances")]
    throttled = {"action": "RunInstances", "code": "RequestLimitExceeded", "status": 503, "times": 12}
    account.behave(lag=0.5, transition=0.1, page=3, faults=[*lost, throttled])
    ours = camp.up("machines: {box: {count: 8, ready: none}}")
    calls = account.calls()
    assert {each.id for each in ours.values()} == {each["InstanceId"] for each in account.instances()}
    assert len({call["params"]["ClientToken"] for call in calls if call["action"] == "RunInstances"}) == 8
    assert Counter(call["error"] for call in calls)["RequestLimitExceeded"] == 12
    listings = [call["params"] for call in calls if call["action"] == "DescribeInstances"]
    assert any("NextToken" in each for each in listings)
    assert all("MaxResults" in each and "InstanceId.1" not in each for each in listings)

    account.behave(rate=10)
    camp.do("down")
    batches = [call["params"] for call in account.calls() if call["action"] == "TerminateInstances"]
    assert {sum(key.startswith("InstanceId.") for key in batch) for batch in batches} == {8}
    account.behave(rate=0)
    assert account.everything() == []


def test_an_early_not_found_means_pending(camp, account):
    early = [
        {"action": action, "code": "InvalidInstanceID.NotFound", "status": 400}
        for action in ("AttachVolume", "StopInstances")
    ]
    account.behave(faults=early)
    camp.up("volumes: {data: {size: 1GiB}}\nmachines: {box: {volumes: [data], ready: none}}")
    assert camp.do("stop").status == "stopped"
    assert Counter(call["error"] for call in account.calls())["InvalidInstanceID.NotFound"] == 2
    assert len(account.machines()) == 1


def test_a_refusal_names_the_permission_and_another_accounts_keys_never_make_down_forget(camp, account, monkeypatch):
    account.behave(faults=[{"action": "RunInstances", "code": "UnauthorizedOperation", "status": 403}])
    with pytest.raises(OperationError, match="allow ec2:RunInstances in the IAM policy"):
        camp.up("machines: {box: {ready: none}}")
    assert account.everything() == []

    camp.up()
    camp.run(camp.service.clouds.close())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", Account().number)
    with pytest.raises(OperationError, match=f"it is in AWS account {account.number}"):
        camp.do("down")
    camp.run(camp.service.clouds.close())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", account.number)
    camp.do("down")
    assert account.everything() == []


def test_calls_do_not_grow_with_the_number_of_machines(camp, account):
    def counted():
        """The listings by tag, and all other calls."""
        listings, others = Counter(), Counter()
        for call in account.calls():
            is_listing = call["params"].get("Filter.1.Name", "").startswith("tag:")
            (listings if is_listing else others)[call["action"]] += 1
        return listings, others

    camp.up("machines: {box: {count: 50, ready: none}}")
    listings, others = counted()
    assert others.pop("RunInstances") == 50
    del listings["DescribeInstances"]  # one for each beat of the pace, so more on a busy machine
    assert {*listings.values(), *others.values()} == {1}, (listings, others)

    camp.do("down")
    listings, others = counted()
    assert (listings + others).total() <= 10, (listings, others)
