"""Rules 2, 3, 4, 6, 9 and 12: what happens when calls and resources fail."""

import asyncio
import itertools

import pytest

from encamp.errors import BusyError, OperationError, PermanentError, TransientError
from encamp.model import Label, Phase
from encamp.service.logins import LoginChecker
from encamp.service.service import UpOptions
from encamp.testing._memory import MemoryProvider

SITE = "networks: {net: {}}\nmachines: {a: {networks: [net]}, b: {}}"


def test_the_token_is_on_disk_before_its_create_lands(lab):
    stored = []

    def look(thing):
        record = lab.service().store.records(thing.labels[Label.ID])[thing.key]
        stored.append((record.token, record.creates) == (thing.labels[Label.TOKEN], 1))

    lab.cloud.on_create = look
    lab.up(SITE)
    assert stored == [True] * 3


@pytest.mark.parametrize("repeats", ["twin", "replay", "refuse"])
@pytest.mark.parametrize("mishap", ["lost", "hang"])
def test_an_unanswered_create_is_found_behind_a_lagging_listing(lab, repeats, mishap):
    lab.cloud.weather.lag, lab.cloud.weather.repeats = 9, repeats
    lab.cloud.fail("create", "machines.a", mishap, times=1)
    assert lab.up(SITE).status == "ready"
    assert (len(lab.things()), lab.cloud.twins) == (3, [])


def test_absent_is_believed_only_after_the_grace_period(lab):
    lab.cloud.fail("create", "machines.a", TransientError("503"), times=1)
    lab.up(SITE)
    first, second = lab.times("create", "machines.a")
    assert MemoryProvider.grace <= second - first < MemoryProvider.grace + 1


def test_a_twin_that_lands_after_the_grace_period_is_swept(lab):
    lab.cloud.fail("create", "machines.a", TransientError("503"), times=1)
    lab.cloud.on_create = lambda thing: thing.key == "machines.a" and plant(thing)

    def plant(thing):
        lab.cloud.plant("machine", thing.name, thing.labels, foreign=False)

    status = lab.up(SITE)
    assert lab.ids()["machines.a"] == status.machines[0].id


def test_retry_after_is_obeyed_and_needs_no_grace_period(lab):
    lab.cloud.fail("create", "machines.a", TransientError("429", refused=True, retry_after=3), times=2)
    lab.up(SITE)
    gaps = [later - earlier for earlier, later in itertools.pairwise(lab.times("create", "machines.a"))]
    assert gaps == pytest.approx([3, 3], abs=0.1)


@pytest.mark.parametrize(("verb", "what"), [("create", TransientError("429", refused=True)), ("check", "hang")])
def test_every_call_has_a_deadline(lab, verb, what):
    lab.cloud.fail(verb, "machine", what)
    with pytest.raises(OperationError, match="tried for 2m"):
        lab.up(SITE)
    assert lab.things() == {}
    assert any(event.message.startswith("trying again: ") for event in lab.events), "it waited in silence"


def test_a_build_that_takes_too_long_times_out(lab):
    lab.cloud.fail("build", "machine", "slow")
    with pytest.raises(OperationError, match=r"machines.a: timed out after 1m"):
        lab.up("{on_failure: abort, machines: {a: {timeout: 1m}}}")
    assert lab.things() == {}


def test_retry_replaces_a_failed_build_and_nothing_else(lab):
    lab.cloud.fail("build", "machines.a", "fail", times=2)
    assert lab.up(SITE).status == "ready"
    assert (lab.cloud.count("create"), len(lab.things())) == ({"machine": 4, "network": 1}, 3)


@pytest.mark.parametrize(("policy", "tries"), [("retry", 3), ("abort", 1)])
def test_a_first_up_that_fails_leaves_nothing(lab, policy, tries):
    lab.cloud.fail("build", "machines.a", "fail")
    with pytest.raises(OperationError, match=r"(?s)machines.a: the build failed.*Nothing is left"):
        lab.up(f"on_failure: {policy}\n{SITE}")
    assert (lab.things(), len(lab.times("create", "machines.a"))) == ({}, tries)


def test_a_permanent_error_is_not_retried_and_keeps_the_clouds_words_but_no_secret(lab, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    lab.cloud.fail("create", "machine", PermanentError("400 bad value hunter2"))
    with pytest.raises(OperationError, match=r"400 bad value \*\*\*"):
        lab.up("machines: {a: {environment: {X: '${secret.WORD}'}}}")
    assert len(lab.times("create", "machines.a")) == 1
    assert "hunter2" not in repr([lab.events, lab.service().events("lab"), lab.status()])


def test_keep_finishes_the_rest_and_the_next_up_mends_it(lab):
    lab.cloud.fail("create", "network", PermanentError("403"), times=1)
    with pytest.raises(OperationError, match="Left as it is"):
        lab.up(f"on_failure: keep\n{SITE}")
    before = lab.ids()
    assert (list(before), lab.status().status) == (["machines.b"], "failed")
    assert lab.up().status == "ready"
    assert before.items() < lab.ids().items()


def test_abort_goes_back_to_the_last_ready_state(lab):
    lab.up(SITE)
    before = lab.ids()
    lab.cloud.fail("build", "machines.d", "fail")
    with pytest.raises(OperationError, match="What was added is removed"):
        lab.up("{networks: {net: {}}, machines: {a: {networks: [net]}, c: {}, d: {}}}")
    assert (lab.ids(), lab.status().status, lab.plan(SITE).changes) == (before, "ready", [])


def test_a_failed_attachment_leaves_its_ready_machine_ready(lab):
    lab.up("machines: {a: {}}")
    before = lab.ids()
    lab.cloud.fail("create", "attachment", PermanentError("400"))
    with pytest.raises(OperationError):
        lab.up("{volumes: {data: {}}, machines: {a: {volumes: [data]}}}")
    assert (lab.ids(), lab.status().status) == (before, "ready")


@pytest.mark.parametrize("batch", [1, 10])
def test_a_failed_delete_keeps_its_record_and_what_it_holds_and_no_more(lab, batch):
    lab.traits["delete_batch"] = batch
    lab.up(SITE)
    lab.cloud.fail("delete", "machines.a", PermanentError("403 locked"))
    lab.cloud.fail("delete", "", PermanentError("403 locked"), times=1)
    with pytest.raises(OperationError, match=r"(?s)403 locked.*encamp down -e lab"):
        lab.down()
    assert set(lab.things()) == {each.key for each in lab.status().resources} == {"machines.a", "networks.net"}
    lab.cloud.mishaps.clear()
    assert (lab.down().status, lab.things()) == ("down", {})


def test_down_returns_only_once_all_is_gone_and_takes_gone_for_a_success(lab):
    lab.cloud.weather.build = 60
    lab.up(SITE)
    lab.cloud.force(lab.things()["machines.b"], None)
    assert (lab.down().status, lab.things()) == ("down", {})


@pytest.fixture
def logins(monkeypatch):
    """Each try takes the next answer: an error to raise, or a function to call first. Then they succeed."""
    answers = []

    async def probe(self, record):
        if answers:
            answer = answers.pop(0)
            raise answer if isinstance(answer, Exception) else answer() or TransientError("reset")
        return record.facts["address"]

    monkeypatch.setattr(LoginChecker, "probe", probe)
    monkeypatch.setattr(LoginChecker, "loading", None)
    return answers


def test_a_login_is_retried_and_says_what_is_in_the_way(lab, logins):
    logins += [TransientError("reset")] * 5
    assert (lab.up("machines: {a: {ready: login}}").status, logins) == ("ready", [])
    assert [event.message for event in lab.events].count("waiting for login: reset") == 1


def test_a_machine_that_dies_before_its_login_is_noticed_long_before_the_timeout(lab, logins):
    logins += [lambda: lab.cloud.force(lab.things()["machines.a"], Phase.FAILED), *[TransientError("reset")] * 999]
    with pytest.raises(OperationError, match="the build failed"):
        lab.up("{on_failure: abort, machines: {a: {ready: login}}}")
    assert lab.time.elapsed < 30


def interrupt(lab, work, after):
    async def impatient():
        async with asyncio.timeout(after):
            await work

    with pytest.raises(TimeoutError):
        lab.run(impatient())


@pytest.mark.parametrize("after", [0.5, 1.5, 2.5, 4])
def test_a_cancelled_up_leaves_whole_state_to_go_on_from(lab, after):
    lab.cloud.weather.latency = 2
    lab.cloud.fail("build", "machines.a", "slow")
    interrupt(lab, lab.starting(SITE), after)
    assert lab.up().status == "ready"
    assert lab.cloud.count("create").total() == 3


def test_a_cancelled_first_up_can_undo_itself(lab):
    lab.cloud.fail("create", "machines.a", "hang")
    lab.write(SITE)
    interrupt(lab, lab.service().up(lab.folder, UpOptions(), undo_if_cancelled=True), 3)
    assert (lab.things(), lab.cloud.count("create").total()) == ({}, 3)


def test_a_stale_writer_stops_before_its_next_create(lab):
    lab.cloud.fail("build", "network", "slow")

    async def take_over():
        await asyncio.sleep(10)
        lab.service().store.claim(lab.service().stored("lab"))

    with pytest.raises(BusyError, match="taken over"):
        lab.run(lab.starting(SITE), take_over())
    assert (lab.times("create", "machines.a"), lab.cloud.count("delete")) == ([], {})


def test_down_clears_the_other_providers_while_one_does_not_answer(lab):
    lab.up("machines: {a: {}, b: {provider: spare}}")
    lab.spare.fail("observe", "", TransientError("connection refused"))
    with pytest.raises(OperationError, match=r"(?s)machines.b: connection refused.*encamp down -e lab"):
        lab.down()
    assert (lab.things(), list(lab.things(lab.spare))) == ({}, ["machines.b"])
    lab.spare.mishaps.clear()
    assert (lab.down().status, lab.things(lab.spare)) == ("down", {})
