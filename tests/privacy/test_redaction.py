import json
import re
from itertools import pairwise

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_events import encode
from agent_events.core.deltas import fold
from agent_events.core.transform import Chain, transformed
from agent_events.events import (
    Activity,
    ActivityPatch,
    Answer,
    Checkpoint,
    Custom,
    Data,
    Failure,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    ToolResult,
)
from agent_events.parts import (
    Annotation,
    Citation,
    File,
    Native,
    Opaque,
    ProviderResult,
    Reasoning,
    Signature,
    Text,
)
from agent_events.testing import Script, check_turns
from agent_events.transforms import Redact, TextTransform

CARD = "4111 1111 1111 1234"
CARDS = Redact(r"\b\d(?:[ -]?\d){12,18}\b")
SIGNED = Signature(issuer="anthropic", value="sig")


def pieces(text, cuts):
    edges = sorted({0, len(text), *(cut % (len(text) + 1) for cut in cuts)})
    return [text[start:end] for start, end in pairwise(edges)]


def final_of(transform, events):
    [final] = check_turns(transformed(transform, events))
    return final


def released(transform, texts):
    """The text that has gone out after these deltas, with the turn still open."""
    return "".join(delta.text for delta in transformed(transform, Script().text(*texts).events()[:-1]))


def turn_of(*parts):
    ids = {"response_id": "r", "message_id": "m"}
    deltas = [LlmResponse(**ids, partial=True, parts=(part,)) for part in parts]
    return [*deltas, LlmResponse(**ids, partial=False, parts=fold(deltas), finish_reason="stop")]


PATTERNS = [
    r"ab",
    r"1{2,4}",
    r"\b1+\b",
    r"a(?:-1)?",
    r"-\ba",
    r"a\B1",
    r"a(?=11)",
    r"a(?!b1)",
    r"(?<=a-)1+",
    r"b[^b]*b",
    r"(?i)AB|1",
    r"^a",
    r"b$",
    r"(?m)b$",
    r"(1)a\1",
    r"(?x) a \ 1  # with a comment",
    r"1*",
]
CUTS = st.lists(st.integers(0, 200), max_size=12)


@settings(max_examples=150)
@given(st.sampled_from(PATTERNS), st.text("ab1- \n", min_size=1, max_size=14), CUTS)
def test_a_text_cut_anywhere_is_redacted_as_re_would_the_whole(pattern, text, cuts):
    expected = re.sub(pattern, lambda match: match[0] and "[redacted]", text)
    assert final_of(Redact(pattern), Script().text(*pieces(text, cuts)).events()).text == expected
    assert expected.startswith(released(Redact(pattern), list(text)))


def spans_of_ones(text):
    return [match.span() for match in re.finditer("1{3}", text)]


@settings(max_examples=50)
@given(
    st.sampled_from([("a1*", "1+b"), (r"a[^b]*b",), (spans_of_ones,), (spans_of_ones, "ab"), ("[a-z]+",)]),
    st.lists(st.sampled_from(["a", "b", " ", "1", "1" * 9, "[redacted]"]), min_size=1, max_size=20).map(
        "".join
    ),
    CUTS,
)
def test_what_has_gone_out_depends_on_the_text_alone_even_past_the_longest_match(finders, text, cuts):
    redact, cut = Redact(*finders, longest=10), pieces(text, cuts)
    assert released(redact, cut) == released(redact, [text]) == released(redact, list(text))
    events = Script().text(*cut).events()
    [message] = transformed(redact, [InputMessage(parts=(Text(text=text),))])
    assert final_of(redact, events).text == final_of(redact, events[-1:]).text == message.text


def test_only_what_could_become_a_match_is_held_back_and_no_more_than_twice_the_longest():
    assert released(CARDS, ["Your card ", "is 4111 11"]) == "Your card is "
    assert released(CARDS, ["Gate 41", " is open"]) == "Gate 41 is open"
    assert len(released(Redact(r"<[^>]*>", longest=20), ["<", *"x" * 99])) > 100 - 2 * 20


def test_matches_that_overlap_are_redacted_as_one():
    events = Script().text(*"key abcdef.").events()
    assert final_of(Redact("abc", "abcd", "cdef"), events).text == "key [redacted]."


@pytest.mark.parametrize("pattern", ["[a-z]+", r"\S+", "red", r"(?<=is )\S+"])
def test_redacting_twice_changes_nothing_more(pattern):
    once = transformed(
        Redact(pattern), Script().text(*"It is red today").call("f", '{"A": "is red"}').events()
    )
    assert final_of(Redact(pattern), once).parts == once[-1].parts
    assert "[redacted]" in once[-1].text


def test_a_compiled_pattern_keeps_its_flags():
    assert final_of(Redact(re.compile("pin", re.I)), Script().text("P", "IN").events()).text == "[redacted]"


@settings(max_examples=30)
@given(CUTS)
def test_arguments_stay_valid_json_and_keep_their_spelling_elsewhere(cuts):
    template = r'{"a": "\ud83d\ude00\\\n%s\"", "n": [%s , 1.50, null], "%s": "caf\u00e9"}'
    arguments = template % (r"\u0034111 1111 1111\u00201234", "4111111111111234", CARD)
    script = Script().call("pay")
    for piece in pieces(arguments, cuts):
        script = script.arguments(piece)
    [call] = final_of(CARDS, script.events()).calls
    assert call.arguments == template % ("[redacted]", '"[redacted]"', "[redacted]")
    assert call.runnable


@pytest.mark.parametrize(
    ("arguments", "expected"), [('{"a": "pin: 12', '{"a": "[redacted]'), ("my pin: 12", "my [redacted]")]
)
def test_arguments_that_are_cut_or_are_no_json_are_redacted_too(arguments, expected):
    [call] = final_of(Redact(r"pin: \d+"), Script().call("f", arguments).finish("length").events()).calls
    assert (call.arguments, call.runnable) == (expected, False)


def test_a_match_is_found_though_other_parts_come_between_its_pieces():
    script = Script().reasoning("4111 1111 ").text("4111 1111 ").call("f", "{}")
    final = final_of(CARDS, script.reasoning("1111 1234").text("1111 1234").events())
    assert (final.reasoning, final.text) == ("[redacted]", "[redacted]")


@pytest.mark.parametrize(("thought", "signature"), [(f"It is {CARD}", None), ("It is 41", SIGNED)])
def test_a_signature_is_dropped_only_with_changed_text_and_its_block_ends_before_the_next(thought, signature):
    events = turn_of(
        Reasoning(text=thought), Annotation(on="reasoning", signature=SIGNED), Text(index=1, text="Done.")
    )
    output = transformed(CARDS, events)
    assert check_turns(output)[0].parts[0].signature == signature
    indexes = [part.index for delta in output[:-1] for part in delta.parts]
    assert indexes == sorted(indexes)


def test_citations_follow_their_text_and_lose_the_match_too():
    text = f"Card {CARD} is valid."
    citations = (
        Citation(quote=CARD, start=text.index("valid"), end=len(text) - 1),
        Citation(start=8, end=12),
    )
    final = final_of(CARDS, turn_of(Annotation(on="text", citations=citations), Text(text=text)))
    assert [final.text[each.start : each.end] for each in final.parts[0].citations] == ["valid", "[redacted]"]
    assert final.parts[0].citations[0].quote == "[redacted]"


def test_token_ids_and_log_probabilities_are_dropped():
    native = Native(issuer="openai-chat", data={"logprobs": [{"token": "4111"}], "tier": "flex"})
    delta, final = (event.model_copy(update={"token_ids": (7,)}) for event in turn_of(Text(text=CARD)))
    output = transformed(CARDS, [delta, final.model_copy(update={"native": native})])
    assert [event.token_ids for event in output] == [None, None]
    assert output[-1].native.data == {"tier": "flex"}


VALUE = {"card": CARD, "number": 4111111111111234, CARD: [True, 3, json.dumps({"note": f"a\n{CARD}"})]}
FAILURE = Failure(code="declined", message=f"{CARD} was declined")
PATCH = ({"op": "add", "path": f"/{CARD}/0", "value": VALUE},)
NATIVE = Native(issuer="anthropic", data={"results": VALUE})


@pytest.mark.parametrize(
    "event",
    [
        InputMessage(parts=(Text(text=CARD), File(name=f"{CARD}.pdf", url=f"https://example.com/{CARD}"))),
        ToolResult(call_id="c", output=VALUE, files=(File(name=CARD),), native=NATIVE),
        turn_of(ProviderResult(call_id="c", output=VALUE), Opaque(index=1, issuer="x", block=VALUE))[-1],
        turn_of(Text(text="a"), Annotation(on="text", native=NATIVE))[-1],
        LlmResponse(response_id="r", message_id="m", partial=False, finish_reason="error", error=FAILURE),
        StateSnapshot(state=VALUE),
        StatePatch(patch=PATCH),
        Step(name=f"Check {CARD}"),
        Interrupt(reason="approval", message=CARD, payload=VALUE, response_schema={"title": CARD}),
        Answer(interrupt_id="i", payload=VALUE),
        Custom(name="n", value=VALUE),
        Activity(activity_type="plan", content=VALUE),
        ActivityPatch(message_id="m", activity_type="plan", patch=PATCH),
        Data(data=VALUE),
        SubagentEnd(subagent_id="s", result=VALUE, error=FAILURE),
        Checkpoint(value=VALUE),
        RunEnd(outcome="failed", result=VALUE, error=FAILURE),
    ],
    ids=lambda event: event.type,
)
def test_every_kind_of_content_is_redacted(event):
    [output] = transformed(CARDS, [event])
    written = output.model_dump_json(exclude={"message_id", "interrupt_id"})
    assert "[redacted]" in written
    assert "1234" not in written
    assert type(event).model_validate_json(output.model_dump_json()) == output


def test_a_providers_ids_stay_as_they_are():
    native = Native(issuer="openai-responses", data={"id": "rs_a1234", "query": "1234"})
    [result] = transformed(Redact(r"\d{4}"), [ToolResult(call_id="c", native=native)])
    assert result.native.data == {"id": "rs_a1234", "query": "[redacted]"}


def test_a_redacted_patch_fits_the_redacted_state():
    before, patch, after = transformed(
        CARDS,
        [
            StateSnapshot(state=VALUE),
            StatePatch(patch=PATCH),
            StateSnapshot(state=jsonpatch.apply_patch(VALUE, list(PATCH))),
        ],
    )
    assert jsonpatch.apply_patch(before.state, list(patch.patch)) == after.state


def test_a_tail_is_released_when_the_run_ends_and_not_while_it_may_go_on():
    [delta], chain = Script().text("Gate 41").events()[:-1], Chain(CARDS)
    assert [event.text for event in chain.feed(delta) + chain.close()] == ["Gate "]
    assert chain.feed(RunEnd(outcome="cancelled"))[0].text == "41"


def test_a_turn_that_loses_all_its_text_has_no_time_to_first_text():
    class Erase(TextTransform):
        def find(self, text, start):
            return [(start, len(text))]

        def replace(self, found):
            return ""

    final = final_of(Erase(), Script().text("a", "b").events())
    assert (final.parts, final.timing.time_to_first_text) == ((), None)


def test_one_redact_serves_streams_at_the_same_time():
    events = Script().text("4111 1111 ", "1111 1234").events()
    one, other = encode(events, "message", view=CARDS), encode(events, "message", view=CARDS)
    assert [json.loads(next(each))["parts"][0]["text"] for each in (one, other)] == ["[redacted]"] * 2


@pytest.mark.parametrize(
    ("finders", "options", "message"),
    [
        ((), {}, "needs a pattern"),
        (("(",), {}, "not a regular expression"),
        (("a",), {"longest": 0}, "at least"),
    ],
)
def test_a_mistake_is_named_at_once(finders, options, message):
    with pytest.raises(ValueError, match=message):
        Redact(*finders, **options)


def test_a_providers_timestamp_stays_a_number():
    native = Native(issuer="openai-chat", data={"expires_at": 1729234747, "note": 1729234747})
    [shown] = transformed(Redact(r"\d{10}"), [ToolResult(call_id="c", native=native)])
    assert shown.native.data == {"expires_at": 1729234747, "note": "[redacted]"}
