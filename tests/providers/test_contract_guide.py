"""The provider in docs/writing-a-provider.md passes the contract, and each way of breaking it is caught."""

import dataclasses
import re
import subprocess
import sys

import pytest

from encamp.model import new_id
from encamp.provider import Observed, PermanentError, Phase
from encamp.testing import ProviderContract, contract
from tests.support import ROOT

EXAMPLES = dict(
    re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs" / "writing-a-provider.md").read_text(), re.DOTALL)
)
guide = {"__name__": "encamp_folders"}
exec(EXAMPLES["encamp_folders.py"], guide)
Folder = guide["FolderVolume"]


def test_the_guides_own_test_file_passes_as_written(tmp_path):
    for name, text in EXAMPLES.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout + done.stderr


class LabelsLate(Folder):
    async def create(self, request):
        few = {name: request.labels[name] for name in ("encamp.id", "encamp.store", "encamp.token")}
        return await super().create(dataclasses.replace(request, labels=few))


class MakesTwins(Folder):
    async def create(self, request):
        return await super().create(dataclasses.replace(request, name=new_id()))


class MindsWhatIsGone(Folder):
    async def delete(self, observed):
        if not (self.provider.root / observed.id).exists():
            raise PermanentError("404")
        await super().delete(observed)


class DeletesTooMuch(Folder):
    async def delete(self, observed):
        for each in await self.observe(None):
            await super().delete(each)


class KeepsItsFirstExpiry(Folder):
    relabels = False


class UpdatesOnlyOnce(Folder):
    async def update(self, request, observed):
        if self._observed(self.provider.root / observed.id).labels == request.labels:
            raise PermanentError("409: nothing to change")
        return await super().update(request, observed)


class FindsAnything(Folder):
    async def find(self, request):
        return Observed(request.spec["name"], Phase.READY)


BREACHES = {
    LabelsLate: (contract._one_life, "does not find it with all its labels"),
    MakesTwins: (contract._one_life, "made a twin"),
    MindsWhatIsGone: (contract._one_life, "already gone"),
    DeletesTooMuch: (contract._neighbours, "changed another"),
    KeepsItsFirstExpiry: (contract._lost_replies, "did not reach the cloud"),
    UpdatesOnlyOnce: (contract._lost_replies, "409"),
    FindsAnything: (contract._missing_externals, "must return None"),
}


class TestBrokenProviders:
    contract_trial = ProviderContract.contract_trial

    @pytest.fixture
    def contract_file(self):
        return "providers: {disk: {type: folders}}\nvolumes: {data: {}}"

    @pytest.fixture
    def contract_provider(self, broken):
        return type("Broken", (guide["FolderProvider"],), {"kinds": {"volume": broken}})

    @pytest.mark.parametrize("broken", BREACHES, ids=lambda kind: kind.__name__)
    def test_the_contract_names_the_broken_promise(self, contract_trial, broken):
        scenario, words = BREACHES[broken]
        with pytest.raises(Exception, match=words):
            contract_trial(scenario)
