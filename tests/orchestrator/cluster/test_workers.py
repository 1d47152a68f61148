"""No runner may begin on a worker once its client has said that the run is over."""

import asyncio
from types import SimpleNamespace

from nyx_orch.orchestrator.cluster.client.link import WorkerInfo
from nyx_orch.orchestrator.cluster.client.workers import Workers
from nyx_orch.orchestrator.cluster.worker import tasks


def test_a_roll_call_that_is_answered_after_the_end_takes_on_no_worker():
    async def members():
        async def answer_late():
            await workers.close()
            return {"address": WorkerInfo("late", 1, {})}

        workers = Workers(SimpleNamespace(workers=answer_late), None, print, print)
        await workers.call_the_roll()
        return dict(workers.members)

    assert asyncio.run(members()) == {}


def test_a_begin_that_comes_after_its_end_starts_nothing():
    asyncio.run(tasks.end("token"))
    assert asyncio.run(tasks.begin("token", None, 1)) is None
    assert "token" not in tasks._runners
