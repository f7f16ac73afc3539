"""A company's callers and its permission hook, and an agent that asks before it pays."""

from agent_events.events import Interrupt
from agent_events.server import Caller
from agent_events.testing import Script
from tests.support.threads import events_in, run_input, user

CALLERS = {
    "owner": Caller("owner", "owner's key", org="north"),
    "colleague": Caller("colleague", "colleague's key", org="north"),
    "manager": Caller("manager", "manager's key", org="north"),
    "deputy": Caller("deputy", "deputy's key", org="north"),
    "foreign-manager": Caller("foreign-manager", "a key", org="south"),
    "foreign-operator": Caller("foreign-operator", "a key", is_operator=True, org="south"),
}


def authenticate(request):
    return CALLERS.get(request.headers.get("x-user"))


def authorize(access):
    """A manager reads all that she is asked about, and only she answers, with the arguments as they are."""
    is_manager = access.caller.owner.endswith(("manager", "deputy", "operator"))
    if access.action == "answer":
        return is_manager and "editedArgs" not in (access.payload or {})
    return access.is_owner or (is_manager and access.action in ("list", "read"))


HOOKS = {
    "authenticate": authenticate,
    "authorize": authorize,
    "restore": lambda session: CALLERS[session.owner],
}


def as_(name):
    return {"x-user": name, "a2a-version": "1.0"}


class Cashier:
    """Asks for approval when told to pay. It notes each payment with the run's context."""

    def __init__(self):
        self.paid = []

    async def __call__(self, run):
        if run.answers:
            self.paid += [run.context for _, answer in run.answers if answer.approval.is_given]
        elif run.history[-1].text == "Pay.":
            await run.pause(Interrupt(interrupt_id="may-i", reason="approval", message="May I pay?"))
            return
        await run.turn(Script().text("Done.").sse())


async def say(http, text, name="owner", thread="t", route="/ag-ui", **fields):
    """Sends a message, and gives the events of its stream."""
    response = await http.post(route, json=run_input(user(text), thread=thread, **fields), headers=as_(name))
    assert response.status_code == 200, response.text
    return events_in(response.content)
