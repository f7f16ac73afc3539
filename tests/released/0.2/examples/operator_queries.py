"""An operator's questions, answered from sessions.db. A few runs are stored first, and one of them fails."""

import asyncio

from replayed_model import ANSWERING, ASKING, QUESTION

from agent_events import EventBus
from agent_events.storage import Store


async def main():
    async with Store("sessions.db") as store:
        for script in (ASKING, ANSWERING, ANSWERING.fail("The model is overloaded.")):
            async with EventBus(store).run(input=QUESTION) as run:
                await run.turn(script.sse())

        print("How is each model doing?")
        for row in await store.stats(by="model"):
            print(
                f"  {row.key}: {row.turns} turns, {row.error_rate:.0%} failed, TTFT p95 {row.ttft_p95:.4f} s"
            )

        print("Which runs failed, and what had the user seen?")
        for failed in await store.runs(outcome="failed"):
            *_, last = await store.history(failed.session_id)
            print(f"  {failed.id}: {failed.error_code}, after {last.message.text!r}")

        print("What was in the response that the provider calls chatcmpl-1?")
        turn = (await store.turn(response_id="chatcmpl-1")).message
        print(f"  {turn.text!r} and {turn.calls[0].name}({turn.calls[0].arguments})")


asyncio.run(main())
