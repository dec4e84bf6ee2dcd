"""What every provider promises, as tests. They are few and broad, because real machines are slow to make."""

from __future__ import annotations

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import pytest

from encamp.declarations import SECTIONS
from encamp.engine import sweeping
from encamp.engine.guard import Consent
from encamp.errors import InputError, ProviderError
from encamp.model import new_id
from encamp.provider import Kind, Label, Observed, Phase, Provider, Request, TransientError
from encamp.service.report import Status
from encamp.testing.trial import Trial

Play = Callable[[Callable[[Trial], Awaitable[None]]], None]


class ProviderContract:
    """Subclass it under a name that starts with `Test`, and set `file`. See docs/writing-a-provider.md."""

    # An encamp.yaml with one provider and one entry of each kind. It must be able to be up twice at once.
    file: ClassVar[str]
    # Takes the place of the entry point for the file's provider type.
    provider: ClassVar[type[Provider] | None] = None

    @pytest.fixture
    def contract_file(self) -> str:
        """Override it when the file depends on other fixtures."""
        return self.file

    @pytest.fixture
    def contract_provider(self) -> type[Provider] | None:
        """Override it when the class depends on other fixtures."""
        return self.provider

    @pytest.fixture
    def contract_trial(
        self,
        contract_file: str,
        contract_provider: type[Provider] | None,
        tmp_path: Path,
        monkeypatch: pytest.MonkeyPatch,
    ) -> Play:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

        async def play(scenario: Callable[[Trial], Awaitable[None]]) -> None:
            trial = Trial(tmp_path, contract_file, contract_provider)
            try:
                await scenario(trial)
            except BaseException:
                with suppress(Exception):  # the first failure is the one to read
                    await trial.close()
                assert not trial.breaches, "\n".join(trial.breaches)
                raise
            await trial.close()
            assert not trial.breaches, "\n".join(trial.breaches)

        return lambda scenario: asyncio.run(play(scenario))

    def test_everything_is_labelled_from_its_create_and_nothing_outlives_down(self, contract_trial: Play) -> None:
        contract_trial(_one_life)

    def test_any_call_may_lose_its_reply_through_up_stop_start_extend_and_down(self, contract_trial: Play) -> None:
        contract_trial(_lost_replies)

    def test_using_or_erasing_one_environment_leaves_another_untouched(self, contract_trial: Play) -> None:
        contract_trial(_neighbours)

    def test_a_missing_external_resource_is_bad_input(self, contract_trial: Play) -> None:
        contract_trial(_missing_externals)


async def _one_life(trial: Trial) -> None:
    assert await trial.cloud.call(trial.cloud.provider.diagnose), "`diagnose` said nothing"
    await trial.service.plan(trial.file, trial.fresh())
    assert not trial.changes, f"`plan` changed something: {trial.changes}"

    trial.after_create = functools.partial(_examine_create, trial)
    environment = await trial.up()
    before = await _assert_whole(trial, environment)

    trial.changes.clear()
    assert (await trial.service.status(environment.name)).status == "ready", "`status` does not find it ready"
    again = await trial.up(name=environment.name)
    assert not trial.changes, f"a second `up` changed something: {trial.changes}"
    assert again.machines == environment.machines, "`observe` gives other outputs than `create` and `update` did"
    assert _states(await trial.listing(environment)) == before, "observing changed something"

    await trial.service.down(environment.name, purge=True)
    await _assert_gone(trial, environment)
    for kind, observed in list(trial.deleted):
        try:
            await trial.cloud.call(functools.partial(kind.delete, observed))
            if kind.delete_batch > 1:
                await trial.cloud.call(functools.partial(kind.delete_many, [observed]))
        except ProviderError as error:
            raise AssertionError(f"deleting {_key(observed)} failed when it was already gone: {error}") from error


async def _examine_create(trial: Trial, kind: Kind[Any], request: Request, made: Observed) -> None:
    """Runs before the engine hears the answer, so no `update` can have added anything."""
    if kind.idempotent:
        try:
            if (await kind.create(request)).id != made.id:
                trial.breaches.append(f"{request.key} is called idempotent, but a repeated create made a twin")
        except TransientError:
            pass
        except ProviderError as error:
            trial.breaches.append(f"{request.key}: a repeated create must succeed or be transient, not: {error}")
    found = await trial.soon(lambda: trial.observe(request.kind, request.labels, [request]), bool)
    if made.id not in [observed.id for observed in found]:
        trial.breaches.append(f"{request.key}: `observe` does not find it with all its labels after `create` alone")


async def _lost_replies(trial: Trial) -> None:
    trial.loses_replies = True
    environment = await trial.up()
    before = await _assert_whole(trial, environment)

    machines = {request.id for request in trial.requests(environment) if request.kind == "machine"}
    if machines and trial.cloud.kinds["machine"].stoppable:

        def phases(listing: list[Observed]) -> set[Phase]:
            return {found.phase for found in listing if found.id in machines and _key(found).startswith("machines.")}

        await trial.service.stop(environment.name)
        stopped = await trial.soon(lambda: trial.listing(environment), lambda found: phases(found) == {Phase.STOPPED})
        assert phases(stopped) == {Phase.STOPPED}, f"after `stop`, the machines are {phases(stopped)}"
        await trial.service.start(environment.name)
        assert await _assert_whole(trial, environment) == before, "`stop` and `start` replaced something"

    if before:
        await trial.service.extend(environment.name, 3600.0)
        wanted = int(trial.service.stored(environment.name).expires or 0)

        async def latest() -> int:
            listing = await trial.listing(environment, by_labels_alone=True)
            return max((int(found.labels.get(Label.EXPIRES, 0)) for found in listing), default=0)

        assert await trial.soon(latest, wanted.__eq__) == wanted, (
            "`extend` did not reach the cloud, so another store's `gc` would delete it early: "
            "set `relabels` on a kind, or add a kind named `marker`"
        )

    await trial.service.down(environment.name, purge=True)
    await _assert_gone(trial, environment)


async def _neighbours(trial: Trial) -> None:
    kept, doomed = await asyncio.gather(trial.up(), trial.up())
    before = await _assert_whole(trial, kept)

    borrowed: dict[str, dict[str, Any]] = {}
    for request in trial.requests(kept):
        section, _, name = request.key.partition(".")
        if name in trial.document.get(section, ()) and type(trial.cloud.kinds[request.kind]).find is not Kind.find:
            borrowed.setdefault(section, {})[name] = _external(trial, section, request.id)
    if borrowed:
        trial.changes.clear()
        guest = await trial.up(trial.variant(borrowed))
        await trial.service.down(guest.name, purge=True)
        assert not trial.changes, f"using external resources changed something: {trial.changes}"

    # As `gc` and `down --id` do: by labels alone, and kinds in the reverse of their order.
    await sweeping.erase(
        trial.cloud, {Label.ID: doomed.id or ""}, Consent(everything=True, purge=True), lambda found: None
    )
    await _assert_gone(trial, doomed)
    await trial.service.down(doomed.name, purge=True)
    assert _states(await trial.listing(kept)) == before, "removing one environment changed another"
    assert (await trial.service.status(kept.name)).status == "ready", "removing one environment broke another"


async def _missing_externals(trial: Trial) -> None:
    sections = [section for section in SECTIONS if trial.document.get(section)]
    assert sections, "the contract's `file` declares nothing"
    for section in sections:
        file = trial.variant({section: {"absent": _external(trial, section, f"absent-{new_id()}")}})
        try:
            await trial.service.up(file, trial.fresh())
            said = "no error"
        except InputError as error:
            said = str(error)
        assert f"{section}.absent" in said, f"`find` must return None for missing {section}; `up` gave: {said}"
    assert not trial.changes, f"a refused file changed something: {trial.changes}"


def _external(trial: Trial, section: str, name: str | None) -> dict[str, Any]:
    entry = {"provider": trial.provider_name, "external": True, "name": name}
    return {**entry, "ready": "none"} if section == "machines" else entry


async def _assert_whole(trial: Trial, environment: Status) -> set[tuple[str, str, Phase]]:
    """Each create has made one resource, which is ready."""
    wanted = {(request.token, request.id, Phase.READY) for request in trial.requests(environment)}
    listing = await trial.soon(lambda: trial.listing(environment), lambda found: _states(found) == wanted)
    twins = [key for key, count in Counter(map(_key, listing)).items() if count > 1]
    assert not twins, f"listed twice, as twins or under two kinds: {twins}"
    assert _states(listing) == wanted, f"made {sorted(wanted)}, but `observe` gives {sorted(_states(listing))}"
    return _states(listing)


async def _assert_gone(trial: Trial, environment: Status) -> None:
    left = await trial.soon(lambda: trial.listing(environment), lambda found: not found)
    assert not left, f"left behind: {list(map(_key, left))}"


def _states(listing: Iterable[Observed]) -> set[tuple[str, str, Phase]]:
    return {(found.labels[Label.TOKEN], found.id, found.phase) for found in listing}


def _key(observed: Observed) -> str:
    return observed.labels.get(Label.RESOURCE, observed.id)
