import json
import math
import threading
from collections import deque
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from uuid import UUID

from pydantic import BaseModel, SecretStr

from agent_events.core.json import well_formed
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


class Size(Enum):
    SMALL = "s"


@dataclass
class Order:
    cart: dict[UUID, int] = field(default_factory=lambda: {UUID(int=1): 1})
    days: dict = field(default_factory=lambda: {date(2026, 1, 2): "free", date(2026, 1, 3): "free"})
    sizes: dict[Size, int] = field(default_factory=dict)
    seats: dict | None = None
    receipt: bytes = b""
    steps: deque = field(default_factory=deque)
    best: float = 0


def test_keys_and_values_that_json_lacks_come_back_as_they_were():
    def write(order):
        order.cart[UUID(int=1)], order.sizes[Size.SMALL] = 5, 2
        del order.days[date(2026, 1, 2)]
        order.seats, order.receipt, order.best = {(1, 2): "taken", 7: {"$": "bytes"}}, b"\xff", math.inf
        order.steps.append("paid")

    changes = stored(written := Order(), write)
    assert with_changes(Order(), well_formed(json.loads(changes))) == written
