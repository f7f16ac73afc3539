"""A small company's day, with one of each thing that an operator looks for."""

import asyncio

import httpx

from agent_events import AgentError
from agent_events.events import Interrupt
from agent_events.server import App, Caller
from agent_events.testing import Script

ORGS = {"ann": "acme", "bob": "acme", "eve": "rival"}


def caller(request):
    """A name is that of an owner. `operator` sees all, and `operator of ORG` one organisation."""
    name = request.headers.get("x-name", "operator")
    if name.startswith("operator"):
        return Caller(name, is_operator=True, org=name.partition(" of ")[2] or None)
    return Caller(name, org=ORGS[name])


def pay(card):
    if card == "bad":
        raise AgentError("The card was declined.")
    return "paid"


async def agent(run):
    """Obeys the last message: `raise`, `ask`, or `pay` with some cards."""
    verb, *cards = run.history[-1].text.split()
    if verb == "raise":
        raise KeyError("lost")
    script = Script().text("On it.")
    for card in cards:
        script = script.call("pay", f'{{"card": "{card}"}}')
    turn = await run.turn(script.usage(1000, 10).sse(), model="gpt-4o")
    for call in turn.calls:
        await run.call_tool(call, pay)
    if verb == "ask":
        await run.pause(*(Interrupt(interrupt_id=f"{run.run_id}-{n}", reason="confirm") for n in (1, 2)))


def on_run_end(ended):
    if ended.run_id.endswith("hooked"):
        raise ConnectionError("The webhook is down.")


async def work_a_day(store):
    """Each run's id is its thread's, a dash, and a word for what became of it."""
    app = App({"billing": agent, "research": agent}, store, authenticate=caller, on_run_end=on_run_end)
    transport = httpx.ASGITransport(app)
    async with app.lifespan(), httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        for owner, served, run_id, text in [
            ("ann", "billing", "cards-declined", "pay bad good bad"),
            ("ann", "billing", "cards-paid", "pay good"),
            ("ann", "research", "flaky-raised", "raise"),
            ("ann", "research", "flaky-hooked", "hello"),
            ("bob", "billing", "refund-ignored", "ask"),
            ("bob", "billing", "refund-asking", "ask"),
            ("eve", "research", "secret-raised", "raise"),
            ("eve", "research", "secret-hooked", "pay bad"),
        ]:
            message = {"id": f"said-{run_id}", "role": "user", "content": text}
            body = {"threadId": run_id.partition("-")[0], "runId": run_id, "messages": [message]}
            response = await http.post(f"/agents/{served}/ag-ui", json=body, headers={"x-name": owner})
            assert response.is_success, response.text
        await app.submit("refund", "Any news?", owner="bob", org="acme", agent="billing")
        async with asyncio.timeout(30):
            while len(await store.jobs(failing=True)) < 2:
                await asyncio.sleep(0.02)
