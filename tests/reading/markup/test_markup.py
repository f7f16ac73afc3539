"""The rules that hold for every family."""

import json
import subprocess
import sys

import pytest

from agent_events import wrap
from agent_events.core import registry
from agent_events.core.limits import Limits
from agent_events.reading.markup import GRAMMARS
from agent_events.reading.markup.scanner import LOOKAHEAD
from tests.support.markup_samples import FORMS, calls, chat, each_form, read, statuses
from tests.support.turns import call, chunk, cut, final_of

BREST, CORK = ("tide", '{"port":"Brest"}'), ("wind", '{"port":"Cork"}')
GOOD = [(*BREST, "complete"), (*CORK, "complete")]


def test_every_markup_has_a_grammar_and_a_form():
    assert set(registry.MARKUPS) == GRAMMARS.keys() - {None} == {form.markup for form in FORMS.values()}


def test_the_scanner_is_not_imported_unless_asked_for():
    script = (
        "import sys, agent_events; list(agent_events.wrap(['Hi']));"
        "sys.exit('agent_events.reading.markup' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@each_form()
def test_text_around_calls_is_one_part_with_its_whitespace(form):
    final = read(f" One.\n{form.write(BREST, CORK)}\n Two. {form.turn_end}", form.markup)
    assert [part.kind for part in final.parts] == ["text", "tool_call", "tool_call"]
    assert (final.text, calls(final), final.finish_reason) == (" One.\n\n Two. ", GOOD, "tool_calls")


@each_form()
def test_whitespace_between_markup_is_no_text(form):
    final = read(f"\n\n{form.write(BREST)}\n{form.write(CORK)}\n{form.turn_end}\n", form.markup)
    assert (final.text, final.timing.time_to_first_text, calls(final)) == ("", None, GOOD)


@each_form()
@pytest.mark.parametrize(
    "text", ["a < b <tool> [TOOL] <|x|> <｜tool｜> {x}", "Ends in <", "[TOOL_CA", " \n", "to=do", '{"name']
)
def test_what_only_resembles_a_marker_stays_text(form, text):
    final = read(text, form.markup, think="tags")
    assert (final.text, final.calls) == (text, ())


@pytest.mark.parametrize("markup", ["hermes", "qwen3-coder", "glm", "mistral"])
@pytest.mark.parametrize("finish", ["stop", "length"])
def test_an_opener_in_a_sentence_stays_text(markup, finish):
    text = "Write `<tool_call>` or [TOOL_CALLS] first, as in <tool_call> here"
    final = read(text, markup, finish)
    assert (final.text, final.calls) == (text, ())


@each_form()
@pytest.mark.parametrize("tail", ["", 'say "hi"\\', "x" * 2 * LOOKAHEAD], ids=["end", "escapes", "long"])
def test_markers_in_a_string_belong_to_it(form, tail):
    arguments = {"body": f"see {form.write(BREST) if form.exact else '<tool_call>'}{form.closer}{tail}"}
    final = read(form.write(("note", json.dumps(arguments, ensure_ascii=False)), CORK), form.markup)
    assert [call.parsed_arguments for call in final.runnable_calls] == [arguments, {"port": "Cork"}]
    assert final.text == ""


@each_form(lambda form: form.exact)
def test_arguments_are_the_exact_text(form):
    arguments = '{ "n" : 123456789012345678901234567890, "x": 1.50,\n"s": "\\u00e9", "a": [1, {"name": {}}] }'
    assert calls(read(form.write(("f", arguments)), form.markup)) == [("f", arguments, "complete")]


@each_form()
def test_a_call_may_have_no_arguments(form):
    assert calls(read(form.write(("f", "{}")), form.markup)) == [("f", "{}", "complete")]


@each_form(lambda form: form.exact)
@pytest.mark.parametrize("bad", ['{"a": 1,}', '{"a": "open}', '{"a": 1', '{"a": "b"c"}', "[1, 2]", "oops"])
def test_a_bad_call_keeps_its_text_and_costs_nothing_else(form, bad):
    final = read(form.write(BREST, ("bad", bad), CORK) + "Done.", form.markup)
    first, (name, arguments, status), last = calls(final)
    assert ([first, last], name, status, final.text) == (GOOD, "bad", "invalid", "Done.")
    assert bad in arguments


@each_form(lambda form: form.exact and form.closer)
def test_an_unclosed_string_does_not_cost_the_text_after_it(form):
    final = read(form.write(("bad", '{"a": "open}')) + 'I said "go".', form.markup)
    assert (statuses(final), final.text) == (["invalid"], 'I said "go".')


@each_form(lambda form: form.closer)
def test_a_missing_closer_spoils_only_its_call(form):
    final = read(form.write(BREST, CORK).replace(form.closer, "", 1) + "Done.", form.markup)
    assert (calls(final), final.text) == ([(*BREST, "invalid"), GOOD[1]], "Done.")


@each_form(lambda form: form.closer)
@pytest.mark.parametrize(("finish", "status"), [("stop", "complete"), ("length", "incomplete")])
def test_the_last_closer_may_be_missing_at_a_normal_end(form, finish, status):
    final = read(form.write(BREST).partition(form.closer)[0], form.markup, finish)
    assert (calls(final), final.text) == ([(*BREST, status)], "")


@each_form(lambda form: form.streams)
@pytest.mark.parametrize("finish", ["stop", "length", None])
def test_a_call_cut_in_its_arguments_is_incomplete(form, finish):
    final = read(form.write(BREST, CORK).partition("rk")[0], form.markup, finish)
    assert calls(final) == [GOOD[0], ("wind", '{"port":"Co', "incomplete")]


@each_form()
def test_no_cut_gives_a_wrong_call_to_run_or_shows_a_whole_marker(form):
    text = form.write(("tide", '{"port":"Brest","day":"Monday"}'))
    for end in range(len(text)):
        final = final_of(chat([text[:end]], "length"), markup=form.markup)
        assert all(len(call.parsed_arguments) == 2 for call in final.runnable_calls), text[:end]
        assert not final.text or (final.text[0] in "<[" and not set(final.text) & set(">]")), text[:end]


@each_form(lambda form: form.streams)
def test_long_arguments_stream(form):
    text = form.write(("note", json.dumps({"body": "word " * 4000})))
    *deltas, final = wrap(cut(text, 50), source="text", markup=form.markup)
    fragments = [part.fragment for delta in deltas for part in delta.parts]
    assert max(map(len, fragments)) < 100
    assert statuses(final) == ["complete"]


@each_form()
def test_one_delta_may_hold_many_calls(form):
    final = final_of([form.write(*[BREST] * 500)], source="text", markup=form.markup)
    assert calls(final) == GOOD[:1] * 500


@each_form()
@pytest.mark.parametrize(("think", "opener"), [("tags", "<think>"), ("open", ""), ("open", "\n<think>")])
def test_think_works_with_each_markup(form, think, opener):
    final = read(f"{opener}Hm.\n</think>\n\n{form.write(BREST)}", form.markup, think=think)
    assert (final.reasoning, final.text, calls(final)) == ("Hm.\n", "", GOOD[:1])


@each_form()
def test_a_call_ends_reasoning_in_the_families_that_say_so(form):
    text = f"Hm.{form.write(BREST)}Done."
    final = read(text, form.markup, think="open")
    if form.markup in ("mistral", "llama3", "deepseek", "pythonic") and form is not FORMS["dsml"]:
        assert (final.reasoning, final.calls) == (text, ())
    else:
        assert (final.reasoning, calls(final), final.text) == ("Hm.", GOOD[:1], "Done.")


@pytest.mark.parametrize(
    ("text", "options", "reasoning", "answer"),
    [
        ("<think>a</think>b<think>c</think>d", {"think": "tags"}, "ac", "bd"),
        ("<think>\n\n</think>b", {"think": "tags"}, "", "b"),
        ("a </thin", {"think": "open"}, "a </thin", ""),
        ("<tool_call>{}</think>b", {"think": "open"}, "<tool_call>{}", "b"),
        ("a <tool_call> b</think>c", {"think": "open", "markup": "hermes"}, "a <tool_call> b", "c"),
        (
            "<tool_call></tool_call></think>c",
            {"think": "open", "markup": "glm"},
            "<tool_call></tool_call>",
            "c",
        ),
        ("[THINK]a[/THINK]b", {"think": "tags", "markup": "mistral"}, "a", "b"),
        ("<think>a</think>b", {"markup": "hermes"}, "", "<think>a</think>b"),
    ],
)
def test_think_tags(text, options, reasoning, answer):
    final = read(text, **options)
    assert (final.reasoning, final.text) == (reasoning, answer)


def test_held_text_is_flushed_after_a_failure():
    def stream():
        yield chunk(content="See <tool_")
        raise ConnectionError

    final = final_of(stream(), markup="hermes")
    assert (final.text, final.finish_reason) == ("See <tool_", "error")


def test_native_calls_pass_while_markup_is_held():
    stream = [chunk(content="<tool_"), call(BREST[1], "native", "c1"), chunk(content="x"), chunk("stop")]
    first, second, _ = wrap(stream, markup="hermes")
    assert (first.parts[0].name, second.parts[0].text) == ("native", "<tool_x")


@pytest.mark.parametrize("start", ["", '<tool_call>{"arguments": {"a": "'])
def test_held_text_counts_toward_the_limit(start):
    stream = iter([start, *[" " * 100] * 1000])
    final = final_of(stream, source="text", markup="hermes", limits=Limits(turn_bytes=10_000))
    assert "turn_bytes" in final.error.message
    assert len(list(stream)) > 800


def test_held_text_counts_only_once():
    text = f'<tool_call>{{"arguments": {{"a": "{"x" * 9000}"}}, "name": "f"}}</tool_call>'
    final = final_of([text], source="text", markup="hermes", limits=Limits(turn_bytes=10_000))
    assert statuses(final) == ["complete"]


@each_form()
def test_a_surrogate_pair_may_be_cut(form):
    text = form.write(("f", '{"a":"😀"}')).replace("😀", "\ud83d\ude00")
    assert calls(read(text, form.markup)) == [("f", '{"a":"😀"}', "complete")]
