import base64
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events.events import Checkpoint, InputMessage, Revision, ToolResult
from agent_events.parts import File
from agent_events.storage.db.bodies import from_body, to_body
from agent_events.storage.files.references import Restorer, without_bytes
from tests.support.files import b64, message_with, picture

DATA = picture()
DIGEST = hashlib.sha256(DATA).hexdigest()
FORMS = [
    b64(DATA),
    base64.urlsafe_b64encode(DATA).decode(),
    f"data:image/png;base64,{b64(DATA)}",
    json.dumps({"items": json.dumps([f"data:image/png;base64,{b64(DATA)}", b64(DATA)])}),
]
MARK = f"<file {DIGEST} as base64>"


def stored(event):
    """Returns the event's body and its files, after checking that they give the event back."""
    contents = {}
    body = to_body(without_bytes(event, contents))
    assert Restorer(contents)(from_body(body)) == event
    return body, contents


@pytest.mark.parametrize(
    "event",
    [
        message_with(DATA),
        ToolResult(call_id="c", files=(File(data=b64(DATA)), File(url="https://example.com/a.png"))),
        Revision(message_id="m", message=message_with(DATA)),
        *(Checkpoint(value={"memory": [form]}, ids={"taken": form}) for form in FORMS),
    ],
)
def test_a_body_has_a_reference_in_place_of_the_bytes(event):
    body, contents = stored(event)
    assert contents == {DIGEST: DATA}
    assert len(body) < 1000


@pytest.mark.parametrize(
    "event",
    [
        *(InputMessage(parts=(File(data=data),)) for data in ("not base64!", "QQ", "QR==", "QUJD\n", "é")),
        Checkpoint(value={"encrypted_content": b64(DATA), "thought_signature": b64(DATA)}),
        Checkpoint(value=[b64(DATA), f"A user typed {MARK}"]),
    ],
)
def test_what_could_not_come_back_exactly_or_is_no_file_stays(event):
    assert stored(event) == (to_body(event), {})


@given(
    st.lists(
        st.lists(st.sampled_from([*FORMS, '"', "\\", "=", "A", "\n", ";base64,"])).map("".join), max_size=3
    )
)
def test_any_checkpoint_comes_back_as_it_was(texts):
    stored(Checkpoint(value=texts))
