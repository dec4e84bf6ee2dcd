import asyncio

from encamp.engine.watcher import Listing
from encamp.model import Label
from encamp.provider import Observed, Phase


def test_other_work_goes_on_while_a_large_listing_is_read():
    listing, seen_meanwhile = Listing(0), []
    found = [Observed(f"m-{n}", Phase.READY, {Label.ID: "ours", Label.TOKEN: f"t-{n}"}) for n in range(2000)]

    async def read():
        asyncio.get_running_loop().call_soon(lambda: seen_meanwhile.extend(listing.matching({})))
        await listing.fill(found)

    asyncio.run(read())
    assert 0 < len(seen_meanwhile) < len(found)
    assert listing.matching({Label.ID: "ours"}) == found
