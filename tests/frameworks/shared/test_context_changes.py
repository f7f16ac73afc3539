import json
import threading
from dataclasses import dataclass, field
from datetime import date

from pydantic import BaseModel, SecretStr

from agent_events.frameworks.shared.context_changes import ContextChanges, with_changes


class Account(BaseModel):
    number: str
    opened: date


@dataclass
class User:
    token: str
    plan: str = "free"


@dataclass(slots=True)
class Context:
    user: User
    account: Account | None = None
    seen: set[int] = field(default_factory=set)
    by_name: dict[str, Account] = field(default_factory=dict)
    lock: object = field(default_factory=threading.Lock)


def stored(context, write):
    changes = ContextChanges(context)
    write(context)
    return json.dumps(changes.of(context))


def test_a_new_context_gets_the_changes_with_their_types_and_keeps_the_rest():
    account = Account(number="A-7", opened=date(2020, 1, 2))

    def write(context):
        context.user.plan, context.account = "gold", account
        context.seen.add(3)
        context.by_name["main"] = account

    changes = stored(Context(User("sesame")), write)
    fresh = Context(User("rotated"))
    restored = with_changes(fresh, json.loads(changes))
    assert restored == Context(User("rotated", "gold"), account, {3}, {"main": account}, fresh.lock)
    assert "sesame" not in changes
    assert fresh == Context(User("rotated"), lock=fresh.lock)


def test_a_deleted_key_stays_deleted_and_what_is_no_data_is_not_stored():
    def write(context):
        del context["coupon"]
        context.update(
            key=SecretStr("sesame"), rows=iter([1]), itself=context, note={"lock": object(), "n": 1}
        )

    changes = stored({"coupon": "FREE"}, write)
    assert with_changes({"coupon": "FREE"}, json.loads(changes)) == {"note": {"n": 1}}


def test_a_context_that_has_the_changes_already_is_not_copied():
    class Plain:
        def __init__(self):
            self.visits = []

    shared = Plain()
    changes = json.loads(stored(shared, lambda context: context.visits.append("home")))
    assert with_changes(shared, changes) is shared
    assert with_changes(Plain(), changes).visits == ["home"]
