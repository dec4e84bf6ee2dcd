import asyncio
import base64
import re

import pytest
from temporalio.client import Client

from encamp.testing._cloud import Weather
from tests.real.postgres.bed import bed
from tests.real.scale_out import storm
from tests.real.scale_out.fleet import PATIENCE, SECRET, fleet_in
from tests.support import eventually

pytestmark = pytest.mark.real


@pytest.mark.timeout(900)
def test_all_finish_while_workers_die_and_freeze_and_services_restart(tmp_path):
    with fleet_in(tmp_path, storm.WEATHER, servers=2, workers=4, flags=["--takeover", "10s"]) as fleet:
        storm.ride_out(fleet, 16, print)
    assert not [log.name for log in tmp_path.glob("*.log") if re.search(f"{SECRET}|[Tt]raceback", log.read_text())]


def histories(fleet):
    async def fetch():
        client = await Client.connect(fleet.temporal)
        query = f"TaskQueue = 'encamp-{fleet.store.id}'"
        return [each async for each in client.list_workflows(query).map_histories()]

    return asyncio.run(fetch())


def test_a_timer_outlives_the_history_which_holds_no_secret(tmp_path):
    with fleet_in(tmp_path, Weather(), workers=1) as fleet:
        fleet.up("lab", ttl=12)
        fleet.finish()
        expires = fleet.store.environment("ann", "lab").expires
        history = eventually(lambda: [each for each in histories(fleet) if "TIMER_STARTED" in each.to_json()])[0]
        payloads = {base64.b64decode(data).decode() for data in re.findall(r'"data": "([^"]*)"', history.to_json())}
        assert {each for each in payloads if "core" not in each} == {'{"name":"lab","owner":"ann"}', str(expires)}

        bed("temporal", "forget")
        assert fleet.cloud.ask(lambda cloud: cloud.alive())
        eventually(lambda: fleet.store.environment("ann", "lab").status == "down", PATIENCE)
        assert fleet.cloud.ask(lambda cloud: cloud.alive()) == []
        assert fleet.store.environment("ann", "lab").updated >= expires


def test_a_worker_that_is_told_to_stop_hands_over_without_waiting_for_its_locks_to_lapse(tmp_path):
    with fleet_in(tmp_path, Weather(), workers=1, flags=["--takeover", "1h"]) as fleet:
        fleet.cloud.ask(lambda cloud: cloud.fail("build", "machine", "slow"))
        fleet.up("lab")
        eventually(lambda: len(fleet.cloud.ask(lambda cloud: cloud.alive("machine"))) == 2, PATIENCE)
        fleet.add_worker()
        fleet.workers[0].terminate()
        assert fleet.workers[0].wait() == 0
        fleet.cloud.ask(lambda cloud: [cloud.force(each, "ready") for each in cloud.alive("machine")])
        fleet.finish()
        assert fleet.cloud.ask(lambda cloud: (len(cloud.alive("machine")), cloud.twins)) == (2, [])
