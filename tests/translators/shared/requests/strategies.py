"""Hypothesis strategies for histories."""

from hypothesis import strategies as st

from agent_events.parts import Signature, Text
from tests.support.providers import final, tool_call
from tests.translators.shared.requests.bodies import result, user
from tests.translators.shared.requests.sdk_types import TARGETS

ids = st.sampled_from(["a", "b", "functions.look:0", "x" * 70, "", "line\nbreak"])
texts = st.sampled_from(["One", " two ", "\n", "é\u2028"])
signatures = st.none() | st.sampled_from(TARGETS).map(
    lambda issuer: Signature(issuer=issuer, value="c2VhbA==")
)
names = st.sampled_from(["look", "browser.search", ""])
calls = st.builds(tool_call, ids, names, st.just('{"n": 1}'), signature=signatures) | st.builds(
    tool_call, ids, names, st.just('{"n'), status=st.sampled_from(["incomplete", "invalid"])
)
parts = texts.map(lambda text: Text(text=text)) | calls
turns = st.lists(parts, max_size=4).map(lambda chosen: final(*chosen))
inputs = st.builds(user, texts, role=st.sampled_from(["user", "user", "system"]))
histories = st.lists(turns | inputs | st.builds(result, ids, texts, is_error=st.booleans()), max_size=8)
