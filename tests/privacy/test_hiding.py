import json

import pytest

from agent_events import encode
from agent_events.core import registry
from agent_events.core.transform import transformed
from agent_events.events import (
    Checkpoint,
    Custom,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    StateSnapshot,
    SubagentEnd,
    SubagentStart,
    ToolResult,
    as_input,
)
from agent_events.parts import Native, ProviderResult, Reasoning, Signature, Text, ToolCall
from agent_events.privacy.viewer import Viewer
from agent_events.testing import Script, check_turns
from agent_events.transforms import Hide

CLIENT_TARGETS = [name for name in registry.TARGETS.built_in if name not in ("events", "message")]
LOOKUP = (
    Script().reasoning("THO", "UGHT").text("SAID").call("lookup", '{"q": "AR').arguments('GS"}').usage(10, 1)
)
RESULT = ToolResult(call_id="call_1", output="FOUND")
ANSWER = Script().text("Done.").usage(20, 2)
SECRETS = {"UGHT", "SAID", "lookup", 'GS\\"', "FOUND"}
COMPLETED = RunEnd(outcome="completed")


def marked(events, *marks):
    return [event.model_copy(update={"private": marks}) for event in events]


def left_of(events):
    written = "".join(event.model_dump_json() for event in events)
    return {secret for secret in SECRETS if secret in written}


def finals(events):
    return [event for event in events if not getattr(event, "partial", False)]


def ag_ui(events, **options):
    return [json.loads(frame[6:]) for frame in encode(events, "ag-ui", **options)]


HIDDEN_BY = {
    "reasoning": {"UGHT"},
    "text": {"SAID"},
    "tool-args": {'GS\\"'},
    "tool-args:lookup": {'GS\\"'},
    "tool-args:other": set(),
    "tool-results": {"FOUND"},
    "tool-results:lookup": {"FOUND"},
    "tool-calls": {"lookup", 'GS\\"', "FOUND"},
    "all": SECRETS,
}


@pytest.mark.parametrize("word", HIDDEN_BY)
def test_a_word_hides_what_it_names_and_no_more_live_or_reloaded_or_on_a_page(word):
    turn = LOOKUP.events()
    run = [RunStart(), *turn, RESULT, COMPLETED]
    live = transformed(Hide(word), run)
    check_turns(live)
    assert left_of(live) == SECRETS - HIDDEN_BY[word]
    assert finals(transformed(Hide(word), finals(run))) == finals(live)
    assert transformed(Hide(word), [turn[-1], RESULT]) == finals(live)[1:-1]


@pytest.mark.parametrize("target", CLIENT_TARGETS)
@pytest.mark.parametrize("word", HIDDEN_BY)
def test_every_target_for_clients_honours_marks_with_no_option_set(target, word):
    rest = [RESULT, Checkpoint(value="MEMORY"), *ANSWER.events(), COMPLETED]
    output = b"".join(encode([RunStart(), *marked(LOOKUP.events(), word), *rest], target)).decode()
    assert [secret for secret in (*HIDDEN_BY[word], "MEMORY") if secret in output] == []
    assert "Done." in output


@pytest.mark.parametrize("target", CLIENT_TARGETS)
def test_a_marked_call_shows_no_fragment_where_calls_go_out_live(target):
    script = Script().text("Hi").call("lookup", '{"q": "').arguments("QUERY").arguments('"}')
    assert b"QUERY" not in b"".join(encode(marked(script.events(), "tool-args"), target))


@pytest.mark.parametrize("target", ["events", "message"])
def test_our_own_targets_keep_what_is_marked(target):
    assert b"THOUGHT" in b"".join(encode(marked(LOOKUP.events(), "all"), target))


def test_a_mark_that_comes_in_mid_turn_repeats_no_text():
    events = LOOKUP.events()
    frames = ag_ui([RunStart(), *events[:3], *marked(events[3:], "tool-args:lookup"), RESULT, COMPLETED])
    deltas = [
        frame["delta"] for frame in frames if frame["type"] in ("TEXT_MESSAGE_CONTENT", "TOOL_CALL_ARGS")
    ]
    assert deltas == ["SAID", "{}"]


def test_a_wholly_hidden_turn_is_no_message_but_is_counted():
    run = [RunStart(), *marked(LOOKUP.events(), "all"), RESULT, *ANSWER.events(), COMPLETED]
    frames = ag_ui(run)
    assert [frame["type"] for frame in frames].count("TEXT_MESSAGE_START") == 1
    assert frames[-1]["usage"][0]["inputTokens"] == 30
    [body] = encode(run, "openai-chat", stream=False)
    assert json.loads(body)["usage"]["prompt_tokens"] == 30


def test_a_hidden_turn_that_fails_still_fails():
    frames = ag_ui(marked(Script().text("SAID").fail().events(), "all"))
    assert [frame["type"] for frame in frames] == ["RUN_STARTED", "RUN_ERROR"]


def test_an_answer_cut_off_in_its_hidden_reasoning_says_so():
    events = Script().reasoning("THOUGHT").finish("length").events()
    [body] = encode(events, "openai-chat", stream=False, view=Hide("reasoning"))
    assert json.loads(body)["choices"][0]["finish_reason"] == "length"


def test_a_marked_call_is_never_pending():
    end = RunEnd(outcome="input_required", pending_call_ids=("call_1",))
    assert transformed(Hide(), [RunStart(), *marked(LOOKUP.events(), "tool-calls"), end])[-1] == COMPLETED
    assert "call_1" not in str(ag_ui(marked(LOOKUP.events(), "tool-args"))[-1])


BOTH = Script().text("SAID").call("lookup", '{"q": "ARGS"}').call("confirm", '{"sum":').arguments(" 5}")
WAITING = RunEnd(outcome="input_required", pending_call_ids=("call_2",))


@pytest.mark.parametrize("view", [Hide("tool-args", "tool-results"), Hide("tool-calls"), Hide(authors="bot")])
def test_a_view_spares_the_call_that_the_client_must_run_and_its_result(view):
    turn, reply = BOTH.events(author="bot"), ToolResult(call_id="call_2", output="yes")
    log = [RunStart(), *turn, RESULT, WAITING, RunStart(), *as_input([reply]), COMPLETED]
    live, page = transformed(view, log), transformed(view, [WAITING, turn[-1], RESULT, reply])
    assert check_turns(live)[0].calls[-1].arguments == '{"sum": 5}'
    assert left_of(live) <= {"SAID", "lookup"}
    assert WAITING in live
    assert reply in live
    assert [event for event in finals(live) if isinstance(event, LlmResponse | ToolResult)] == page[1:]
    assert reply in transformed(view, log[-3:])


def test_the_calls_of_a_lone_turn_are_the_clients():
    frames = ag_ui(LOOKUP.events(), view=Hide("tool-args", "reasoning"))
    assert 'GS"}' in str(frames)
    assert "UGHT" not in str(frames)
    assert frames[-1]["outcome"]["pendingToolCallIds"] == ["call_1"]


@pytest.mark.parametrize("ending", [[], [RunEnd(outcome="cancelled")], [RunStart()]])
def test_a_call_with_no_result_that_was_never_pending_stays_hidden(ending):
    turn = LOOKUP.events()
    for events in (turn, turn[-1:]):
        assert left_of(transformed(Hide("tool-args"), [RunStart(), *events, *ending])) == {
            "UGHT",
            "SAID",
            "lookup",
        }


def test_a_page_that_ends_at_a_call_or_begins_at_a_result_shows_neither():
    view = Hide("tool-args:lookup", "tool-results:lookup")
    assert left_of(transformed(view, LOOKUP.events()[-1:]) + transformed(view, [RESULT])) == {
        "UGHT",
        "SAID",
        "lookup",
    }


def test_an_interrupt_about_a_hidden_call_can_be_answered_but_quotes_nothing():
    asked = Interrupt(reason="approval", call_id="call_1", message="Run ARGS?", payload={"q": "ARGS"})
    *_, final, interrupt = transformed(Hide("tool-args"), [RunStart(), *LOOKUP.events(), asked])
    assert final.calls[0].arguments == "{}"
    assert interrupt == Interrupt(interrupt_id=asked.interrupt_id, reason="approval", call_id="call_1")


def test_a_subagent_is_hidden_with_its_calls_result():
    inner = [event.model_copy(update={"subagent_id": "b"}) for event in Script().text("FOUND").events()]
    work = [
        SubagentStart(subagent_id="a", name="researcher", call_id="call_1"),
        SubagentStart(subagent_id="b", name="reader", parent_id="a"),
        *inner,
        SubagentEnd(subagent_id="b", result="FOUND"),
        SubagentEnd(subagent_id="a", result="FOUND"),
    ]
    output = transformed(Hide("tool-results"), [RunStart(), *LOOKUP.events(), *work, RESULT, COMPLETED])
    assert "FOUND" not in left_of(output)
    assert not [event for event in output if isinstance(event, SubagentStart | SubagentEnd)]


def test_a_live_client_gets_no_delta_of_a_marked_calls_subagent():
    inner = [event.model_copy(update={"subagent_id": "a"}) for event in Script().text("FOUND").events()]
    start = SubagentStart(subagent_id="a", name="researcher", call_id="call_1")
    viewer, events = Viewer(()), [RunStart(), *marked(LOOKUP.events(), "tool-results"), start, *inner]
    assert left_of(shown for event in events for shown in viewer.feed(event)) == SECRETS - {"FOUND"}


def test_a_subagents_turn_does_not_decide_the_outcome():
    inner = [event.model_copy(update={"subagent_id": "a"}) for event in Script().text("x").fail().events()]
    events = [
        *ANSWER.events(),
        SubagentStart(subagent_id="a", name="n"),
        *inner,
        SubagentEnd(subagent_id="a"),
    ]
    assert ag_ui(events)[-1]["type"] == "RUN_FINISHED"


def test_a_hidden_author_leaves_only_state():
    state = StateSnapshot(state={"route": "tides"}, author="router")
    events = [*ANSWER.events(author="router"), Custom(name="n", author="router"), state]
    final, *rest = transformed(Hide(authors=["router"]), events)
    assert (final.parts, final.timing.time_to_first_text, rest) == ((), None, [state])


def test_hidden_reasoning_leaves_no_signature_and_no_token_ids():
    signature = Signature(issuer="gemini", value="SIGNED")
    parts = (Reasoning(text="THOUGHT", signature=signature), Text(text="Hi"))
    final = LlmResponse(
        response_id="r",
        message_id="m",
        partial=False,
        parts=parts,
        finish_reason="stop",
        token_ids=(987654321,),
    )
    output = b"".join(encode([final], "openai-chat", token_ids=True, view=Hide("reasoning")))
    assert [word for word in (b"Hi", b"THOUGHT", b"agent-events.1.", b"987654321") if word in output] == [
        b"Hi"
    ]


@pytest.mark.parametrize(("word", "hidden"), [("tool-args", "ARGS"), ("tool-results", "FOUND")])
def test_a_providers_own_record_of_its_call_goes_too(word, hidden):
    native = Native(issuer="openai-responses", data={"action": "ARGS", "results": "FOUND"})
    call = ToolCall(call_id="c", name="search", arguments='{"q": "ARGS"}', executor="provider", native=native)
    parts = (call, ProviderResult(call_id="c", output="FOUND", native=native))
    [message] = transformed(Hide(word), [InputMessage(role="assistant", parts=parts)])
    assert len(message.parts) == 2
    assert hidden not in message.model_dump_json()


def test_a_turn_that_was_copied_into_another_session_keeps_its_marks():
    copy = InputMessage(role="assistant", parts=LOOKUP.events()[-1].parts, private=("reasoning",))
    assert left_of(transformed(Hide(), [RunStart(), *as_input([copy])])) == SECRETS - {"UGHT", "FOUND"}


def test_an_unknown_word_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=r"Cannot hide 'thoughts'.*reasoning"):
        Hide("thoughts")
