import os
import subprocess
import sys
import tomllib

import openai
import pytest

from agent_events.events import Failure, Timing, ToolResult
from agent_events.parts import Text
from agent_events.testing import BrokenRule, Script, check_stream, check_turns
from examples.replayed_model import serve
from tests.support import corpus
from tests.support.examples import code_blocks

MIXED = Script().reasoning("Hm.").text("Let me ").call("f", '{"a":', text="look").text(".").arguments("1}")


def test_a_script_interleaves_calls_and_text():
    script = MIXED.call("g", '{"b"', call_id="mine").call("h").arguments(":2}", call=1).usage(3, 4)
    final = check_stream(script.sse())
    assert (final.reasoning, final.text, final.finish_reason) == ("Hm.", "Let me look.", "tool_calls")
    calls = [(call.call_id, call.name, call.arguments) for call in final.calls]
    assert calls == [("call_1", "f", '{"a":1}'), ("mine", "g", '{"b":2}'), ("call_3", "h", "{}")]
    assert (final.usage.input_tokens, final.usage.output_tokens) == (3, 4)


def test_one_start_has_many_endings():
    finals = [
        script.events()[-1]
        for script in (MIXED.fail(code="busy"), MIXED.cut(), MIXED.finish("length"), MIXED)
    ]
    assert [final.error.code if final.error else final.finish_reason for final in finals] == [
        "busy",
        "truncated",
        "length",
        "tool_calls",
    ]


def test_the_official_sdk_reads_a_script():
    client = openai.OpenAI(base_url=serve(lambda _: MIXED.sse()), api_key="none")
    with client.chat.completions.stream(model="m", messages=[]) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == ("Let me look.", '{"a":1}')


def test_arguments_need_a_call():
    with pytest.raises(ValueError, match="0 calls"):
        Script().arguments("{}")


def changed(model, **fields):
    return model.model_copy(update=fields)


*DELTAS, FINAL = MIXED.events()
THOUGHT, TEXT, CALL = FINAL.parts
*CUT_DELTAS, CUT = Script().call("f", '{"a":').cut().events()


@pytest.mark.parametrize(
    ("rule", "events"),
    [
        (1, [changed(DELTAS[0], parts=()), *DELTAS, FINAL]),
        (1, [changed(DELTAS[0], parts=(Text(index=1, text=""),)), *DELTAS, FINAL]),
        (1, [changed(DELTAS[0], finish_reason="stop"), *DELTAS[1:], FINAL]),
        (2, []),
        (2, DELTAS),
        (2, [*DELTAS, FINAL, FINAL]),
        (2, [*DELTAS, FINAL, DELTAS[0]]),
        (2, [*DELTAS, DELTAS[1], FINAL]),
        (2, [*DELTAS[1:], FINAL]),
        (2, [*DELTAS, changed(FINAL, parts=(TEXT, CALL))]),
        (2, [*DELTAS, changed(FINAL, token_ids=(1,))]),
        (5, [*CUT_DELTAS, changed(CUT, parts=(changed(CUT.calls[0], arguments='{"a":null}'),))]),
        (5, [changed(CUT, parts=(changed(CUT.calls[0], status="complete"),))]),
        (6, [changed(FINAL, error=Failure(code="lost", message="Lost."))]),
        (6, [changed(FINAL, finish_reason=None)]),
        (7, [changed(FINAL, finish_reason="stop")]),
        (8, [FINAL, changed(FINAL, message_id="next")]),
        (9, [*DELTAS, changed(FINAL, response_id="other")]),
        (9, [*DELTAS, changed(DELTAS[0], parts=(changed(CALL, name="g"),)), FINAL]),
        (10, [changed(FINAL, timing=Timing(duration=1))]),
        (10, [changed(CUT, timing=Timing(time_to_first_text=0.5, duration=1))]),
    ],
)
def test_the_checker_names_the_broken_rule(rule, events):
    with pytest.raises(BrokenRule, match=rf"^Rule {rule}: ") as broken:
        check_turns(events)
    assert broken.value.rule == rule


def test_the_checker_takes_whole_runs_lone_finals_and_unstreamed_calls():
    answer = Script().text("Done.").events()
    assert check_turns([*DELTAS, answer[0], FINAL, ToolResult(call_id="call_1"), answer[1]]) == [
        FINAL,
        answer[1],
    ]
    assert check_turns([FINAL]) == [FINAL]
    assert check_turns(MIXED.events(stream_tools=()))[0].calls == FINAL.calls


def test_a_final_that_depends_on_the_cuts_breaks_rule_3(monkeypatch):
    monkeypatch.setattr(
        "agent_events.testing.rules.wrap", lambda pieces: Script().text(f"{len(pieces)} pieces").events()
    )
    with pytest.raises(BrokenRule, match=r"^Rule 3: .* another parts"):
        check_stream(b"bytes")


def test_the_checker_passes_every_capture():
    samples = list(corpus.samples())
    assert len([check_turns(sample.events()) for sample in samples]) > 50


def test_a_package_adds_a_source_and_a_target_as_the_docs_say(tmp_path):
    *formats, checks = code_blocks("docs/extending.md")
    groups = tomllib.loads(*code_blocks("docs/extending.md", "toml"))["project"]["entry-points"]
    (tmp_path / "parrot_formats.py").write_text("\n".join(formats))
    (info := tmp_path / "parrot_formats-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: parrot-formats\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(f"[{group}]\n{name} = {path}\n" for group in groups for name, path in groups[group].items())
    )
    more = """
from agent_events import wrap
frames = [{"parrot": "wants", "tool": "seed", "arguments": "{}"}, {"parrot": "flew"}]
*_, final = wrap(frames, source="parrot")
print(final.calls[0].name, final.error.code)
"""
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", checks + more], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("seed flew_away\n", "")


def test_telling_a_source_imports_no_framework_and_no_storage():
    program = """
import sys
from agent_events import tap
list(tap([object(), (1, 2), {"odd": [1]}]))
heavy = {"langchain_core", "langgraph", "pydantic_ai", "agents", "litellm", "google.adk", "sqlalchemy"}
print("agent_events.frameworks.google_adk.decoder" in sys.modules, heavy & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True set()\n"
