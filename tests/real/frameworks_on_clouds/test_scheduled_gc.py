"""The scheduled job of the CI recipes, on a new runner that has the checkout and no state."""

import asyncio
import time
from contextlib import aclosing

import pytest

from encamp.service.service import Service, UpOptions
from tests.real.aws.bed import QuickAws, file_for, tags
from tests.real.aws.conftest import account  # noqa: F401
from tests.real.ci.test_recipes import GITLAB, shell  # noqa: F401

# ruff: noqa: F811 (fixtures of other files)
pytestmark = pytest.mark.real


def test_it_takes_what_a_lost_runner_left_and_not_a_running_jobs(account, project, shell, tmp_path):
    project.write(file_for("ttl: 4h\nmachines: {box: {ready: none}}"))

    async def up(name, hours_ago):
        service = Service(tmp_path / name, None, {"aws": QuickAws}, clock=lambda: time.time() - hours_ago * 3600)
        async with aclosing(service):
            await service.up(project.folder, UpOptions(name=name))

    asyncio.run(up("running", 1))
    running = account.everything()
    asyncio.run(up("lost", 6))
    assert len(account.instances()) == 2

    job = shell(GITLAB["gc"]["script"])
    said = job.communicate()[1]
    assert job.returncode == 0, said
    assert [tags(each)["encamp.env"] for each in account.instances()] == ["running"]
    assert account.everything() == running
