"""What a turn cost: the provider's own figure, else by the operator's prices, else by `genai-prices`."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from agent_events.core.json import parse
from agent_events.events import Event, LlmResponse, Usage
from agent_events.storage.db.schema import NAME_LENGTH

OwnPrices = Mapping[str, Mapping[str, float]] | str | os.PathLike[str]
"""Prices by model, or the path of a JSON file that holds them."""

_MAX_DOLLARS = 1e9  # an absurd figure must not overflow a sum
Dollars = Annotated[float, Field(ge=0, lt=_MAX_DOLLARS, strict=True)]
# Many servers speak these protocols, so such a `provider` may not be who sells the model.
_PROTOCOLS = (None, "openai", "anthropic")
# With this provider, genai-prices goes by the model's name alone, and understands `vendor/model`.
_BY_NAME = "litellm"


class _Price(BaseModel):
    """US dollars for a million tokens, in the words of genai-prices. Cached tokens default to the input's."""

    model_config = ConfigDict(extra="forbid")

    input_mtok: Dollars
    output_mtok: Dollars
    cache_read_mtok: Dollars | None = None
    cache_write_mtok: Dollars | None = None

    def cost(self, usage: Usage) -> float:
        total, uncached = usage.output_tokens * self.output_mtok, usage.input_tokens
        for tokens, price in (
            (usage.cache_read_tokens, self.cache_read_mtok),
            (usage.cache_write_tokens, self.cache_write_mtok),
        ):
            if tokens and price is not None:
                total, uncached = total + tokens * price, uncached - tokens
        return (total + max(uncached, 0) * self.input_mtok) / 1e6


class Prices:
    """Prices turns. Raises ValueError, naming the cause, if the operator's own prices cannot be read."""

    def __init__(self, own: OwnPrices | None = None) -> None:
        self._own = {} if own is None else _read(own)

    def cost(self, turn: LlmResponse, at: datetime) -> float | None:
        """Returns US dollars at the prices of that time, or None if the usage or the price is unknown."""
        if (usage := turn.usage) is None:
            return None
        if usage.cost is not None:
            return usage.cost if 0 <= usage.cost < _MAX_DOLLARS else None
        if usage.by_model:
            shares = (
                turn.model_copy(update={"requested_model": None, **dict(each)}) for each in usage.by_model
            )
            known = [cost for share in shares if (cost := self.cost(share, at)) is not None]
            return sum(known) if len(known) == len(usage.by_model) else None
        if not (usage.input_tokens or usage.output_tokens):  # some servers send zeros for unknown
            return None
        if price := self._own_price(turn):
            return price.cost(usage)
        return None if turn.is_local else _bundled_cost(turn, usage, at)

    async def load(self) -> None:
        """Loads the bundled prices in a thread, since that takes half a second."""
        with suppress(RuntimeError):  # no thread starts while Python exits, which is when taps are flushed
            await asyncio.to_thread(_load)

    async def prepare(self, events: Iterable[Event]) -> None:
        """Loads the bundled prices if these events are the first to need them."""
        if not _load.cache_info().currsize and any(map(self._needs_bundled, events)):
            await self.load()

    def _needs_bundled(self, event: Event) -> bool:
        if not isinstance(event, LlmResponse) or event.usage is None or event.usage.cost is not None:
            return False
        return bool(_names(event)) and not (event.is_local or self._own_price(event))

    def _own_price(self, turn: LlmResponse) -> _Price | None:
        return next(filter(None, map(self._own.get, _names(turn))), None)


BUNDLED = Prices()


def _names(turn: LlmResponse) -> list[str]:
    return [name for name in (turn.model, turn.requested_model) if name]


@cache
def _load() -> None:
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()


def _bundled_cost(turn: LlmResponse, usage: Usage, at: datetime) -> float | None:
    names = tuple(name[:NAME_LENGTH] for name in _names(turn))
    if not (names and (listing := _listing(names, turn.provider))):
        return None
    import genai_prices

    name, seller = listing
    with suppress(LookupError, ValueError):  # counts that contradict each other
        counts = genai_prices.Usage(**usage.model_dump(exclude={"by_model", "cost", "reasoning_tokens"}))
        price = genai_prices.calc_price(counts, name, provider_id=seller, genai_request_timestamp=at)
        return float(price.total_price)
    return None


@lru_cache(maxsize=1024)  # genai-prices would search its whole list again for each turn of an unknown model
def _listing(names: tuple[str, ...], provider: str | None) -> tuple[str, str] | None:
    """Returns the name and the seller under which genai-prices lists a model."""
    from genai_prices.data_snapshot import get_snapshot

    sellers = [provider] if provider else []
    for name in names:
        for seller in [*sellers, _BY_NAME] if provider in _PROTOCOLS else sellers:
            with suppress(LookupError):
                get_snapshot().find_provider_model(name, None, seller, None)
                return name, seller
    return None


def _read(own: OwnPrices) -> dict[str, _Price]:
    source = "The prices" if isinstance(own, Mapping) else f"The prices in {os.fspath(own)}"
    try:
        given = own if isinstance(own, Mapping) else parse(Path(own).read_text("utf-8-sig"))
        return TypeAdapter(dict[str, _Price]).validate_python(given)
    except OSError as error:
        reason = error.strerror
    except ValidationError as error:
        fault = error.errors()[0]
        reason = ": ".join([*map(str, fault["loc"]), fault["msg"]])
    except ValueError as error:
        reason = f"they are not JSON in UTF-8 ({error})"
    raise ValueError(f"{source} cannot be read: {reason}.")
