"""A DBOS schedule that has the agent write a report each morning: `python daily_report.py`."""

import asyncio
import os
from datetime import datetime

from dbos import DBOS

from agent_events import Run
from agent_events.server import App
from agent_events.testing import Script


async def agent(run: Run) -> None:
    await run.turn(Script().text("All is well.").chunks())


app = App(agent, "agent-events.db")


@DBOS.step(retries_allowed=True)
async def ask_for_report(day: datetime, owner: str) -> str:
    # DBOS may run a step again after a crash. With the same run id, that adds nothing.
    return await app.submit("reports", "Write today's report.", owner=owner, run_id=f"report-{day:%FT%T}")


@DBOS.workflow()
async def daily_report(day: datetime, owner: str) -> None:
    await ask_for_report(day, owner)


async def main() -> None:
    DBOS(config={"name": "reports", "system_database_url": "sqlite:///dbos.db", "enable_otlp": False})
    schedule = os.environ.get("SCHEDULE", "0 7 * * *")
    # The lifespan makes this process a worker. Without it, it would only queue, for a server to run.
    async with app.lifespan():
        DBOS.launch()
        try:
            await DBOS.apply_schedules_async(
                [
                    {
                        "schedule_name": "ann",
                        "workflow_fn": daily_report,
                        "schedule": schedule,
                        "context": "ann",
                    }
                ]
            )
            await asyncio.Future()
        finally:
            DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
