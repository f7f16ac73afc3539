"""Harmony, by its rules and against the reference parser."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai_harmony import Conversation, Message, RenderConversationConfig, Role, load_harmony_encoding

from tests.support.corpus import TESTS
from tests.support.markup_samples import calls, read, tool
from tests.support.turns import final_of

NEXT = "<|end|><|start|>assistant"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The reference would download its vocabulary, so we rebuild that from js-tiktoken's copy."""
    module = (TESTS / "js/node_modules/js-tiktoken/dist/ranks/o200k_base.cjs").read_text()
    ranks, _ = json.JSONDecoder().raw_decode(module, module.index("{"))
    folder = tmp_path_factory.mktemp("vocabulary")
    with (folder / "o200k_base.tiktoken").open("w", newline="\n") as file:
        for line in ranks["bpe_ranks"].splitlines():
            _, first, *tokens = line.split()
            file.writelines(f"{token} {rank}\n" for rank, token in enumerate(tokens, int(first)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_ENCODINGS_BASE", str(folder))
        return load_harmony_encoding("HarmonyGptOss")


def assert_agrees(reference, text):
    tokens = reference.encode(text, allowed_special="all")
    messages = reference.parse_messages_from_completion_tokens(tokens, Role.ASSISTANT)
    expected = {"analysis": "", "visible": "", "calls": []}
    for message in messages:
        body = message.content[0].text
        if message.recipient:
            expected["calls"].append((message.recipient.removeprefix("functions."), body, "complete"))
        elif body.strip():
            expected["analysis" if message.channel == "analysis" else "visible"] += body
    for pieces in ([text], re.split(r"(<\|\w+\|>| )", text)):
        final = final_of(pieces, source="text", markup="harmony")
        assert {"analysis": final.reasoning, "visible": final.text, "calls": calls(final)} == expected


def message(channel, body, recipient=None, content_type=None):
    built = Message.from_role_and_content(Role.ASSISTANT, body).with_channel(channel)
    built = built.with_recipient(recipient) if recipient else built
    return built.with_content_type(content_type) if content_type else built


prose = st.text(st.sampled_from('ab <|>="{}\né😀'), max_size=12)
messages = st.one_of(
    st.builds(message, st.sampled_from(["analysis", "commentary", "final"]), prose),
    st.builds(message, st.just("analysis"), prose.filter(str.strip), st.just("python")),
    st.builds(
        message,
        st.sampled_from(["analysis", "commentary"]),
        st.dictionaries(prose, prose | st.integers(), max_size=2).map(json.dumps),
        st.sampled_from(["functions.tide", "functions.get-wind", "browser.search", "files.read"]),
        st.sampled_from([None, "json", "<|constrain|>json"]),
    ),
)


@given(st.lists(messages, min_size=1, max_size=4))
def test_what_the_reference_renders_is_read_as_it_reads_it(reference, messages):
    config = RenderConversationConfig(auto_drop_analysis=False)
    tokens = reference.render_conversation_for_training(Conversation.from_messages(messages), config)
    assert_agrees(reference, reference.decode(tokens).removeprefix("<|start|>assistant"))


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.tide <|constrain|>json",
        "<|channel|>commentary to=functions.tide<|constrain|>json",
        "<|channel|>commentary to=functions.tide",
        " to=functions.tide<|channel|>commentary json",
        "<|channel|>analysis to=browser.open code",
    ],
)
@pytest.mark.parametrize("before", ["", f"<|channel|>analysis<|message|>Hm.{NEXT}"])
@pytest.mark.parametrize("end", ["<|call|>", ""])
def test_the_recipient_may_be_in_either_position(reference, before, header, end):
    assert_agrees(reference, f'{before}{header}<|message|>{{"port":"Brest"}}{end}')


@pytest.mark.parametrize(
    ("recipient", "name", "tool_type", "runnable"),
    [
        ("functions.python", "python", "function", True),
        ("functions.tide<|channel|>commentary", "tide", "function", True),
        ("tide", "tide", "function", True),
        ("python", "python", "builtin", False),
        ("browser.search", "browser.search", "builtin", False),
        ("container.exec", "container.exec", "builtin", False),
        ("files.read", "files.read", "mcp", False),
    ],
)
def test_only_functions_are_the_clients_to_run(recipient, name, tool_type, runnable):
    final = read(
        f"<|channel|>commentary to={recipient}<|message|>{{}}<|call|>", "harmony", tools=[tool("tide")]
    )
    [call] = final.calls
    assert (call.name, call.tool_type, call.status, call.runnable) == (name, tool_type, "complete", runnable)
    assert final.finish_reason == ("tool_calls" if runnable else "stop")


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ('<|channel|>final <|constrain|>json<|message|>{"a": 1}<|return|>', "", '{"a": 1}'),
        ("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>b", "a", "b"),
        ("<|channel|>analysis<|message|>a<|end|>assistant<|channel|>final<|message|>b", "a", "b"),
        ("<|channel|>analysis<|message|>a<|start|>assistant<|channel|>final<|message|>b", "a", "b"),
        (f"<|channel|>analysis a{NEXT}<|channel|>final Go to=it.<|return|>", "a", "Go to=it."),
        (f"<|channel|>final<|message|>{NEXT}<|channel|>final<|message|>b", "", "b"),
        ("<|start|>functions.tide to=assistant<|channel|>commentary<|message|>a<|end|>", "a", ""),
        ("assistant to=you, with no markup", "", "assistant to=you, with no markup"),
    ],
)
def test_irregular_messages(text, reasoning, answer):
    final = read(text, "harmony")
    assert (final.reasoning, final.text, final.calls) == (reasoning, answer, ())


@pytest.mark.parametrize(
    ("text", "finish", "expected"),
    [
        ("<|channel|>comm", "length", []),
        ("<|channel|>commentary to=functions.tide <|constr", "length", [("tide", "", "incomplete")]),
        ("<|channel|>commentary to=functions.tide<|message|>", "length", [("tide", "", "incomplete")]),
        ("<|channel|>commentary to=functions.tide<|message|>", "stop", [("tide", "{}", "complete")]),
        ("<|channel|>analysis to=python<|message|>print(", "length", [("python", "print(", "incomplete")]),
        ("<|channel|>analysis to=python<|message|>print()", "stop", [("python", "print()", "complete")]),
    ],
)
def test_a_cut_message_is_incomplete(text, finish, expected):
    final = read(text, "harmony", finish)
    assert (calls(final), final.text) == (expected, "")
