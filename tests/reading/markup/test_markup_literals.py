"""What is particular to Gemma, Python lists, `invoke` tags and Llama's arrays."""

import json

import pytest

from tests.support.markup_samples import FORMS, calls, read, statuses, tool

NESTED = {"a": [1, -2.5, {"b": None, "c": "x, y: {z}) 'q' \"r\"\n\\"}], "d": True, "e": [], "from": "é"}
CORK = ("tide", '{"port":"Cork"}', "complete")
TOOLS = [tool("tide", port={"type": "string"})]


@pytest.mark.parametrize("name", ["gemma", "pythonic", "dsml"])
def test_typed_values_need_no_schema(name):
    final = read(FORMS[name].write(("ns.f-1", json.dumps(NESTED))), FORMS[name].markup)
    assert [(call.name, call.parsed_arguments) for call in final.runnable_calls] == [("ns.f-1", NESTED)]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("gemma", "<start_function_call>call:tide{port:<escape>Cork<escape>}<end_function_call>"),
        ("gemma", '<|tool_call>call:tide{ "port": "Cork" }<tool_call|>'),
        ("gemma", "<|tool_call>call:tide{port:Cork}<tool_call|>"),
        ("pythonic", " [ tide( port = 'Co' 'rk', ) ]"),
        ("pythonic", '<|tool_call_start|>[tide(port="""Cork""")]<|tool_call_end|>'),
        ("pythonic", "<function_calls>tide(port='Cork')\n</function_calls>"),
        ("minimax", "<invoke name=tide><parameter name='port'>\nCork\n</parameter></invoke>"),
        ("deepseek", '<｜DSML｜invoke name="tide">{"port":"Cork"}</｜DSML｜invoke>'),
        ("llama3", '<|python_tag|>[{"name": "tide", "parameters": {"port":"Cork"}}]'),
        ("llama3", '[\n{"name": "tide", "parameters": {"port":"Cork"}}\n]'),
    ],
)
def test_other_spellings_of_a_call(markup, text):
    final = read(text, markup)
    assert (calls(final), final.text) == ([CORK], "")


def test_gemmas_thought_channel_is_reasoning():
    final = read("<|channel>thought\nHm.<channel|>At six.<turn|>", "gemma")
    assert (final.reasoning, final.text) == ("Hm.", "At six.")


@pytest.mark.parametrize("bad", ['{a:<|"|>open}', "{a:[1}", "{a:}", "{a:1}}"])
def test_a_bad_gemma_call_costs_nothing_else(bad):
    final = read(f"<|tool_call>call:f{bad}<tool_call|>{FORMS['gemma'].write(CORK[:2])}", "gemma")
    assert (statuses(final), calls(final)[1], final.text) == (["invalid", "complete"], CORK, "")


@pytest.mark.parametrize(
    "bad",
    ["'Cork'", "port=cork", "port=open('x')", "port=1+", "**{}", "port=" + "-" * 9999 + "1"],
    ids=lambda bad: bad[:16],
)
def test_a_python_argument_that_is_no_literal_spoils_only_its_call(bad):
    final = read(f"[tide({bad}), tide(port='Cork')]", "pythonic", tools=TOOLS)
    assert (statuses(final), calls(final)[1], final.text) == (["invalid", "complete"], CORK, "")
    assert bad in final.calls[0].arguments


def test_a_python_call_that_is_cut_is_incomplete():
    final = read("[tide(port='Cork'), tide(port='Br", "pythonic", "length")
    assert calls(final) == [CORK, ("tide", "{port='Br", "incomplete")]


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("pythonic", "[1, 2] and [a link](u)"),
        ("pythonic", "[f(x) for x in xs]"),
        ("pythonic", "Write `[tide(port='Cork')]` or [dict(a=1)]."),
        ("llama3", '[{"name": "Ada", "age": 36}]'),
        ("minimax", "It writes <minimax:tool_call> and then tags."),
    ],
)
def test_what_only_resembles_a_call_stays_text(markup, text, tools):
    final = read(text, markup, tools=tools)
    assert (final.text, final.calls) == (text, ())


def test_a_python_list_after_prose_is_a_call_if_its_tool_is_declared():
    final = read("Asking. [tide(port='Cork')]", "pythonic", tools=TOOLS)
    assert (final.text, calls(final)) == ("Asking. ", [CORK])
