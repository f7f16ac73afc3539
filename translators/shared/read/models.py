"""Reads the bodies and queries of our own routes, each of which has a pydantic model."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from agent_events.core.json import well_formed
from agent_events.core.validation import explain
from agent_events.errors import RequestError


class _Given(BaseModel):
    @classmethod
    def read(cls, given: Any) -> Self:
        """Validates a client's mapping. Raises `RequestError`, which names the first bad field."""
        try:
            return cls.model_validate(well_formed(dict(given)))
        except ValidationError as error:
            raise RequestError(explain(error)) from None


class Body(_Given):
    model_config = ConfigDict(extra="forbid", strict=True)


class Query(_Given):
    pass
