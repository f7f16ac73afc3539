"""What a fork copies, and what becomes of one that release 0.2 stored without its start."""

import pytest

from agent_events import NotFoundError
from agent_events.events import InputMessage, RunEnd, RunStart
from agent_events.history.conversation import Conversation, MustFork
from agent_events.history.fingerprint import HashedHistory
from agent_events.history.forks import inherited
from agent_events.history.session_state import SessionState
from agent_events.parts import Text
from tests.storage.tools import final


def session_of(*starts):
    session = SessionState()
    for start in starts:
        question = InputMessage(parts=[Text(text=start.run_id)], is_input=True)
        for event in (start, question, final("ok"), RunEnd(outcome="completed")):
            session.apply(event)
    return session


def test_a_fork_inherits_the_history_up_to_a_run_as_plain_input():
    copies = inherited(session_of(RunStart(run_id="one"), RunStart(run_id="two")), "one")
    assert [(each.type, each.role, each.text, each.is_input) for each in copies] == [
        ("input_message", "user", "one", True),
        ("input_message", "assistant", "ok", True),
    ]


def test_a_fork_that_has_lost_its_start_is_not_continued():
    sent = HashedHistory([InputMessage(parts=[Text(text="Hi")])], None)
    session = session_of(
        RunStart(run_id="r", forked_from="gone", parent_run_id="its", request_hash=sent.hash)
    )
    with pytest.raises(MustFork):
        Conversation(sent, None, may_branch=True).parting_from(session)
    with pytest.raises(NotFoundError, match="start of the conversation was deleted"):
        Conversation(sent, None, previous_run_id="r").parting_from(session)
