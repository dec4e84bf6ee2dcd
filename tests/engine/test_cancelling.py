import asyncio
from contextlib import suppress

from encamp.engine.pacing import cancel


def test_a_task_whose_own_timeout_has_just_fired_is_cancelled_all_the_same():
    async def main():
        timed_out = asyncio.Event()

        async def work():
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    try:
                        await asyncio.Event().wait()
                    finally:
                        timed_out.set()
                        await asyncio.sleep(0.01)
            await asyncio.sleep(5)

        task = asyncio.create_task(work())
        await timed_out.wait()
        await cancel([task])
        return task.cancelled()

    assert asyncio.run(main())


def test_a_task_that_is_cleaning_up_is_not_cancelled_again():
    done = []

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.25)
            done.append("cleaned up")

    async def main():
        task = asyncio.create_task(work())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.sleep(0)
        await cancel([task])

    asyncio.run(main())
    assert done == ["cleaned up"]
