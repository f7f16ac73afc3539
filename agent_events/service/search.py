"""An end user's search of her threads.

The store knows no view, so what it finds are only candidates. A thread matches if the text that the caller
is shown has the term, and the page and its key are made of such threads alone.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from agent_events.errors import NotFoundError
from agent_events.privacy.hidden import HIDDEN_OUTPUT
from agent_events.privacy.values import transformed_value
from agent_events.service.audience import Audience
from agent_events.service.pages import filled_page
from agent_events.service.reader import Fold
from agent_events.service.records import Thread
from agent_events.service.threads import Threads
from agent_events.storage import Page, StoredSession
from agent_events.storage.search.text import excerpt, readable

_SEARCHED_ROLES = ("user", "assistant", "tool")


class ShownText(NamedTuple):
    message_id: str
    role: str
    text: str


class ShownTexts(Fold, Protocol):
    """A fold that knows the text of its messages, under the ids that its protocol's clients have."""

    def texts(self) -> Iterable[ShownText]: ...


class Found(NamedTuple):
    thread: Thread
    message_id: str | None
    """None if only the title matches."""
    excerpt: str


class Search:
    def __init__(self, audience: Audience, threads: Threads) -> None:
        self._audience = audience
        self._threads = threads

    async def threads(
        self,
        term: str,
        kind: Callable[[], ShownTexts],
        *,
        limit: int,
        after: str | None,
        agent: str | None = None,
        archived: bool | None = None,
    ) -> Page[Found]:
        """Lists the threads in which the caller can see the term, newest first."""
        filters, match = await self._audience.list_filters(agent), partial(self._match, term, kind)
        read = partial(self._audience.store.sessions, text=term, archived=archived, **filters)
        page = await filled_page(read, match, limit=limit, after=after)
        # That more candidates follow would tell her that a hidden text has the term.
        has_more = page.next and await filled_page(read, match, limit=1, after=page.next)
        return page if has_more else Page(page.items)

    async def _match(self, term: str, kind: Callable[[], ShownTexts], session: StoredSession) -> Found | None:
        if not (thread := await self._threads.listed(session)):
            return None
        with suppress(NotFoundError):  # it was deleted just now
            async for message_id, text in self._texts(session, thread, kind):
                if found := excerpt(text, term):
                    return Found(thread, message_id, found.text)
        return None

    async def _texts(
        self, session: StoredSession, thread: Thread, kind: Callable[[], ShownTexts]
    ) -> AsyncIterator[tuple[str | None, str]]:
        """Yields the messages, the title and the comments on those messages, as the caller gets them."""
        audience = self._audience
        folded = await audience.service.reader.read(session, audience.caller.owner, audience.sight(), kind)
        shown = [each for each in folded.fold.texts() if each.role in _SEARCHED_ROLES]
        for message_id, role, text in shown:
            if (role, text) != ("tool", HIDDEN_OUTPUT):
                yield message_id, readable(text) if role == "tool" else text
        yield None, thread.title or ""
        ids = {each.message_id for each in shown}
        for rated in await audience.store.feedback(session_id=session.id, limit=2**31):
            if rated.feedback and rated.feedback.comment and rated.message.message_id in ids:
                yield rated.message.message_id, transformed_value(audience.view, rated.feedback.comment)
