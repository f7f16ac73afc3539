"""Helpers for async iterators."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

T = TypeVar("T")


async def chained(first: T, rest: AsyncIterator[T]) -> AsyncGenerator[T]:
    """Puts back an item that was taken off the front."""
    yield first
    async for item in rest:
        yield item
