"""What a turn cost: the provider's own figure, else by the operator's prices, else by `genai-prices`."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from agent_events.core.json import parse
from agent_events.events import Event, LlmResponse, Usage
from agent_events.storage.db.schema import NAME_LENGTH

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

OwnPrices = Mapping[str, Mapping[str, float]] | str | os.PathLike[str]
"""Prices by model, or the path of a JSON file that holds them."""

_MAX_DOLLARS = 1e9  # an absurd figure must not overflow a sum
Dollars = Annotated[float, Field(ge=0, lt=_MAX_DOLLARS, strict=True)]
# Many servers speak these protocols, so such a `provider` may not be who sells the model.
_PROTOCOLS = (None, "openai", "anthropic")
# With this provider, genai-prices goes by the model's name alone, and understands `vendor/model`.
_BY_NAME = "litellm"
# genai-prices does not know these names of OpenTelemetry's, or takes them for another seller's.
_SELLERS = {"x_ai": "x-ai", "azure.ai.openai": "azure", "azure.ai.inference": "azure", "gcp.gen_ai": "google"}
# Each provider has its own field for how a request was served.
_TIER_FIELDS = ("service_tier", "speed", "processing")
_CACHED_MODALITIES = ("cache_audio_read_tokens", "cache_image_read_tokens", "cache_video_read_tokens")


class _Price(BaseModel):
    """US dollars, in the words of genai-prices. A kind of token that has no price costs what the rest do."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Dollars | None]

    input_mtok: Dollars
    output_mtok: Dollars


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
        if not (usage.input_tokens or usage.output_tokens):  # some servers send zeros for unknown
            return None
        with suppress(ValueError):  # counts that contradict each other
            if price := self._own_price(turn):
                return float(price.calc_price(_counts(usage))["total_price"])
            return None if turn.is_local else _bundled_cost(turn, usage, at)
        return None

    async def load(self) -> None:
        """Loads the bundled prices in a thread, since that takes half a second."""
        if not _load.cache_info().currsize:
            with suppress(RuntimeError):  # no thread starts while Python exits, when taps are flushed
                await asyncio.to_thread(_load)

    async def prepare(self, events: Iterable[Event]) -> None:
        """Loads the bundled prices if these events are the first to need them."""
        if not _load.cache_info().currsize and any(map(self._needs_bundled, events)):
            await self.load()

    def _needs_bundled(self, event: Event) -> bool:
        if not isinstance(event, LlmResponse) or event.usage is None or event.usage.cost is not None:
            return False
        return bool(_names(event)) and not (event.is_local or self._own_price(event))

    def _own_price(self, turn: LlmResponse) -> "ModelPrice | None":
        return next(filter(None, map(self._own.get, _names(turn))), None)


BUNDLED = Prices()


def _names(turn: LlmResponse) -> list[str]:
    return [name for name in (turn.model, turn.requested_model) if name]


@cache
def _load() -> None:
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()


def _counts(usage: Usage) -> SimpleNamespace:
    """Gives genai-prices the counts. Providers name a modality among the cached tokens only if it has any."""
    cached = {name: getattr(usage, name) or 0 for name in _CACHED_MODALITIES}
    return SimpleNamespace(**vars(usage) | cached, output_reasoning_tokens=usage.reasoning_tokens)


def _bundled_cost(turn: LlmResponse, usage: Usage, at: datetime) -> float | None:
    names = tuple(name[:NAME_LENGTH] for name in _names(turn))
    if not (names and (listing := _listing(names, turn.provider))):
        return None
    import genai_prices

    name, seller = listing
    price = genai_prices.calc_price(
        _counts(usage),
        name,
        provider_id=seller,
        genai_request_timestamp=at,
        price_context=dict.fromkeys(_TIER_FIELDS, usage.tier) if usage.tier else None,
    )
    return float(price.total_price)


@lru_cache(maxsize=1024)  # genai-prices would search its whole list again for each turn of an unknown model
def _listing(names: tuple[str, ...], provider: str | None) -> tuple[str, str] | None:
    """Returns the name and the seller under which genai-prices lists a model."""
    from genai_prices.data_snapshot import get_snapshot

    sellers = [_SELLERS.get(provider, provider)] if provider else []
    for name in names:
        for seller in [*sellers, _BY_NAME] if provider in _PROTOCOLS else sellers:
            with suppress(LookupError):
                get_snapshot().find_provider_model(name, None, seller, None)
                return name, seller
    return None


def _read(own: OwnPrices) -> dict[str, "ModelPrice"]:
    source = "The prices" if isinstance(own, Mapping) else f"The prices in {os.fspath(own)}"
    try:
        given = own if isinstance(own, Mapping) else _parsed(Path(own))
        prices = TypeAdapter(dict[str, _Price]).validate_python(given)
        return {model: _as_model_price(model, price) for model, price in prices.items()}
    except OSError as error:
        reason = error.strerror
    except ValidationError as error:
        fault = error.errors()[0]
        reason = ": ".join([*map(str, fault["loc"]), fault["msg"]])
    except ValueError as error:
        reason = str(error)
    raise ValueError(f"{source} cannot be read: {reason}.")


def _parsed(path: Path) -> object:
    try:
        return parse(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"they are not JSON in UTF-8 ({error})") from None


def _as_model_price(model: str, price: _Price) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    rates = {name: Decimal(str(rate)) for name, rate in price if rate is not None}
    if unknown := [name for name in rates if not hasattr(ModelPrice(), name)]:
        raise ValueError(f"{model}: {unknown[0]}: genai-prices has no such price")
    try:
        (known := ModelPrice(**rates)).calc_price(SimpleNamespace())  # one price may call for another
    except ValueError as error:
        raise ValueError(f"{model}: {error}") from None
    return known
