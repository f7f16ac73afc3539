"""A support product for several organisations: `uvicorn examples.company.app:app`.

`docs/company.md` walks through it.
"""

import hmac
import json
import os
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
from agents import Agent as OpenAiAgent
from fastapi import FastAPI, Header, HTTPException
from langchain.agents import create_agent
from pydantic import BaseModel
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import RunContext

from agent_events import AgentError
from agent_events.agents import PydanticAiAgent
from agent_events.server import App, Caller

MODEL = os.environ.get("MODEL", "gpt-5.2")
MONTHLY_TOKENS = int(os.environ.get("MONTHLY_TOKENS", 1_000_000))
# A stand-in for your own user table: each token's name, organisation and role.
USERS = json.loads(Path(os.environ.get("USERS", Path(__file__).with_name("users.json"))).read_text())


async def post(url_variable, body):
    """Calls one of the company's other services, or prints the call if none is set up."""
    if url_variable not in os.environ:
        print(url_variable, body)
        return
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        await http.post(os.environ[url_variable], json=body)


# Three agents, each on another framework

triage = OpenAiAgent(name="triage", model=MODEL, instructions="Say which team should take the ticket.")

billing = PydanticAgent(f"openai-chat:{MODEL}", deps_type=dict, instructions="You handle refunds.")


@billing.tool(requires_approval=True)
async def refund(context: RunContext[dict], amount: int) -> str:
    """Pays an amount back to the customer."""
    await post("PAYMENTS_URL", {"amount": amount, "requested_by": context.deps["name"]})
    return f"Refunded {amount}."


async def search_orders(query: str) -> str:
    """Searches the order archive."""
    await post("ARCHIVE_URL", {"query": query})
    return f"Three orders match {query}."


research = create_agent(f"openai:{MODEL}", [search_orders])


# Who is asking, and what she may do


def as_caller(user):
    return Caller(user["name"], context=user, org=user["org"])


def authenticate(request):
    user = USERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))
    return as_caller(user) if user else None


def restore(session):
    """Makes the owner's `Caller` again, for a run that has no request of hers."""
    return next(as_caller(user) for user in USERS.values() if user["name"] == session.owner)


def authorize(access):
    is_manager = access.caller.context["role"] == "manager"
    if access.action == "answer":
        is_edited = isinstance(access.payload, dict) and "editedArgs" in access.payload
        return is_manager and not access.is_owner and not is_edited
    return access.is_owner or (is_manager and access.action in ("list", "read"))


# A budget for each organisation, and a notification for each run


async def check_budget(run):
    month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    payer = {"org": run.org} if run.org else {"owner": run.owner}
    used = await chat.store.usage(**payer, since=month)
    if used.input_tokens + used.output_tokens >= MONTHLY_TOKENS:
        raise AgentError("Your organisation has spent this month's budget.", code="budget_spent")


async def notify(run):
    await post(
        "NOTIFY_URL", {"to": run.owner, "thread": run.thread_id, "run": run.run_id, "outcome": run.outcome}
    )


chat = App(
    {
        "triage": triage,
        "billing": PydanticAiAgent(billing, context=lambda run: run.context),
        "research": research,
    },
    os.environ.get("DATABASE", "company.db"),
    authenticate=authenticate,
    restore=restore,
    authorize=authorize,
    before_turn=check_budget,
    on_run_end=notify,
    repeatable=["search_orders"],
    drain_seconds=float(os.environ.get("DRAIN_SECONDS", 20)),
)
app = FastAPI(lifespan=chat.lifespan)
app.mount("/chat", chat)


# A webhook, through which the ticket system starts a run


class Ticket(BaseModel):
    id: str
    assignee: str
    text: str


@app.post("/tickets", status_code=202)
async def new_ticket(ticket: Ticket, x_webhook_secret: str = Header()):
    secret = os.environ.get("WEBHOOK_SECRET")
    if not (secret and hmac.compare_digest(x_webhook_secret.encode(), secret.encode())):
        raise HTTPException(401)
    if not (user := next((each for each in USERS.values() if each["name"] == ticket.assignee), None)):
        raise HTTPException(404, "There is no such assignee.")
    # With the ticket's id as the run's, a webhook that is delivered twice starts one run.
    run_id = await chat.submit(
        f"ticket-{ticket.id}",
        ticket.text,
        owner=user["name"],
        org=user["org"],
        agent="research",
        run_id=ticket.id,
    )
    return {"run": run_id}
