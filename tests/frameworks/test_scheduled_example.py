"""The example in which DBOS, with its own scheduler, calls `submit`."""

import asyncio
import os
import sys

from agent_events import Store
from tests.support.examples import ROOT
from tests.support.workers import ended, said


async def test_each_tick_of_a_dbos_schedule_is_one_run(tmp_path):
    path, every_second = ROOT / "examples/scheduled/daily_report.py", {"SCHEDULE": "* * * * * *"}
    async with Store(tmp_path / "agent-events.db") as store:
        process = await asyncio.create_subprocess_exec(
            sys.executable, path, cwd=tmp_path, env=os.environ | every_second
        )
        try:
            async with asyncio.timeout(120):
                while process.returncode is None and not await store.runs():
                    await asyncio.sleep(0.2)
            runs = await ended(store, 2)
        finally:
            process.kill()
            await process.wait()
        assert {(run.owner, run.outcome, run.id[:7]) for run in runs[:2]} == {("ann", "completed", "report-")}
        assert (await said(store, "reports"))[:4] == ["Write today's report.", "All is well."] * 2
