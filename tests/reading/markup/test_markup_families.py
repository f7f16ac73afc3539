"""What is particular to one family."""

import pytest

from agent_events import wrap
from tests.support.markup_samples import FORMS, calls, each_form, has_untyped_values, read, statuses, tool
from tests.support.turns import cut

TIDE = ("tide", '{"port":"Brest"}', "complete")
TOOLS = [tool("tide", ["port"], port={"type": "string"}), tool("wind", day={"type": "integer"})]


@pytest.mark.parametrize(
    "envelope",
    [
        '{"arguments":{"port":"Brest"},"name":"tide"}',
        '{"meta":{"name":"x","arguments":{}},"name":"tide","arguments":{"port":"Brest"}}',
        '{"note":"{ \\"arguments\\":{}","name":"tide","arguments":{"port":"Brest"},"more":{}}',
    ],
)
def test_an_envelope_may_have_its_keys_in_any_order(envelope):
    assert calls(read(f"<tool_call>{envelope}</tool_call>", "hermes")) == [TIDE]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"name":"f"}', ("f", "{}", "complete")),
        ('{"name":"f","a":1}', ("f", '{"name":"f","a":1}', "invalid")),
        ('{"arguments":{}}', ("", '{"arguments":{}}', "invalid")),
        ('{"name":7,"arguments":{}}', ("", '{"name":7,"arguments":{}}', "invalid")),
        ('{"name":"f","arguments":{"a":1}', ("f", '{"a":1}', "invalid")),
        ('{"name":"f","arguments":{"a":1}}}', ("f", '{"a":1}}', "invalid")),
        ('{"name":"f","arguments":{"a":1},"b"}', ("f", '{"a":1},"b"}', "invalid")),
        ("not a call", ("", "not a call", "invalid")),
        ("", ("", "", "invalid")),
    ],
)
def test_odd_envelopes(body, expected):
    final = read(f"<tool_call>{body}</tool_call>After.", "hermes")
    assert (calls(final), final.text) == ([expected], "After.")


@pytest.mark.parametrize("form", ["hermes", "inkling", "llama3", "mistral-array"])
def test_a_brace_too_many_spoils_only_its_call(form):
    final = read(FORMS[form].write(("f", '{"a":1}}'), TIDE[:2]), FORMS[form].markup)
    first, second = calls(final)
    assert (first[1].strip(), first[2], second, final.text) == ('{"a":1}}', "invalid", TIDE, "")


def test_text_after_a_call_with_no_closer_is_kept():
    final = read('<tool_call>{"name":"f","arguments":{}} Done.', "hermes")
    assert (statuses(final), final.text) == (["invalid"], " Done.")


def test_a_string_cut_after_a_marker_is_still_the_call():
    final = read('<tool_call>{"name":"f","arguments":{"a":"see </tool_call> he', "hermes", "length")
    assert (calls(final), final.text) == ([("f", '{"a":"see </tool_call> he', "incomplete")], "")


@pytest.mark.parametrize(
    "text",
    [
        '[TOOL_CALLS]tide[CALL_ID]a1b2c3d4e[ARGS]{"port":"Brest"}',
        '[TOOL_CALLS][{"id":"a1b2c3d4e","name":"tide","arguments":{"port":"Brest"}}]',
        '[TOOL_CALLS][{"arguments":{"port":"Brest"},"name":"tide","id":"a1b2c3d4e"}]',
    ],
)
def test_mistral_ids_are_kept(text):
    final = read(text, "mistral")
    assert (calls(final), final.calls[0].call_id) == ([TIDE], "a1b2c3d4e")


def test_a_mistral_id_after_the_arguments_is_kept_for_history():
    final = read('[TOOL_CALLS][{"name":"tide","arguments":{"port":"Brest"},"id":"a1b2c3d4e"}]', "mistral")
    assert (calls(final), final.calls[0].provider_call_id) == ([TIDE], "a1b2c3d4e")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('tide{"port":"Brest"}', [TIDE]),
        ('{"name":"tide","arguments":{"port":"Brest"}}', [TIDE]),
        ('[7, {"name":"tide","arguments":{"port":"Brest"}}]', [("", "7", "invalid"), TIDE]),
        ("[]", []),
    ],
)
def test_other_mistral_forms(text, expected):
    final = read(f"[TOOL_CALLS]{text}Done.", "mistral")
    assert (calls(final), final.text) == (expected, "Done.")


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize(
    "text",
    [
        '{"name":"tide","parameters":{"port":"Brest"}}',
        '\n{"type": "function", "name":"tide","arguments":{"port":"Brest"}}',
        '{"parameters":{"port":"Brest"},"name":"tide"}',
    ],
)
def test_llama_calls_need_no_tag(text, tools):
    final = read(f"{text}; {text}<|eot_id|>", "llama3", tools=tools)
    assert (calls(final), final.text) == ([TIDE, TIDE], "")


@pytest.mark.parametrize(
    ("text", "tools"),
    [
        (' {"answer": 42}\n', None),
        ('{"name": "Ada", "age": 36}', None),
        ('{"name": "Ada", "home": {"city": "London"}}', None),
        ('{"name": "tide", "parameters": {}, "description": "A schema."}', None),
        ('{"parameters": {"a": 1}} it is', None),
        ('{"name": "other", "parameters": {}}', TOOLS),
        ('{"parameters": {}, "name": "other"}', TOOLS),
        ('{"name": "tide", "parameters": {}}', []),
        ('Try {"name": "tide", "parameters": {}}', TOOLS),
    ],
)
def test_a_llama_answer_in_json_stays_text(text, tools):
    final = read(text, "llama3", tools=tools)
    assert (final.text, final.calls) == (text, ())


def test_a_llama_answer_in_json_streams():
    pieces = ['{"answer": "', "one ", "two", '"}']
    *deltas, _ = wrap(pieces, source="text", markup="llama3")
    assert [delta.parts[0].text for delta in deltas] == pieces


def test_llama_code_after_the_tag_is_kept_and_cannot_run():
    final = read('<|python_tag|>search.call(query="x")<|eom_id|>', "llama3")
    assert calls(final) == [("", 'search.call(query="x")', "invalid")]


@pytest.mark.parametrize(
    ("header", "tools", "name"),
    [
        ("functions.tide:0", None, "tide"),
        ("tide:12", None, "tide"),
        ("functions.sea.tide2", None, "sea.tide2"),
        ("3", TOOLS, "tide"),
        ("3", [*TOOLS, tool("depth", port={})], ""),
        ("3", None, ""),
    ],
)
def test_kimi_ids(header, tools, name):
    text = f'<|tool_call_begin|>{header}<|tool_call_argument_begin|>{{"port":"Brest"}}<|tool_call_end|>'
    [call] = read(text, "kimi", tools=tools).calls
    assert (call.call_id, call.name, call.runnable) == (header, name, bool(name))


def test_a_deepseek_tool_may_be_named_function():
    assert calls(read(FORMS["deepseek-v3.1"].write(("function", "{}")), "deepseek"))[0][0] == "function"


def test_inkling_blocks():
    final = read(
        "<|content_thinking|>Hm.<|end_message|><|message_model|><|content_text|>Hi.<|end_message|>"
        "<|message_model|>shell<|content_invoke_tool_text|>ls -l<|end_message|>"
        "<|message_model|><|content_invoke_tool_text|>pwd<|end_message|><|content_model_end_sampling|>",
        "inkling",
    )
    assert (final.reasoning, final.text) == ("Hm.", "Hi.")
    assert calls(final) == [("shell", "ls -l", "complete"), ("", "pwd", "invalid")]
    assert {call.tool_type for call in final.calls} == {"custom"}


@pytest.mark.parametrize(("header", "text"), [("", ""), ("tide", ""), ("Checking.", "Checking.")])
def test_an_inkling_header_may_be_absent_or_opened_by_the_prompt(header, text):
    call = '<|content_invoke_tool_json|>{"name":"tide","args":{"port":"Brest"}}<|end_message|>'
    final = read(header + call, "inkling", tools=TOOLS)
    assert (calls(final), final.text) == ([TIDE], text)


def written(form, value):
    if form.markup == "minimax":  # it drops one line break at each end
        value = f"\n{value}\n"
    return form.write(("f", '{"x": "VALUE"}')).replace("VALUE", value)


@each_form(has_untyped_values)
@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (None, "42", '"42"'),
        ({}, "42", "42"),
        ({}, "plain", '"plain"'),
        ({"type": "string"}, "42", '"42"'),
        ({"type": "string"}, "null", '"null"'),
        ({"type": "string"}, '\n "a"\n', '"\\n \\"a\\"\\n"'),
        ({"type": "string"}, "", '""'),
        ({"type": "integer"}, " 123456789012345678901234567890 ", "123456789012345678901234567890"),
        ({"type": "INTEGER"}, "7", "7"),
        ({"type": "integer"}, "seven", '"seven"'),
        ({"type": "integer"}, "true", '"true"'),
        ({"type": "number"}, "1.50", "1.50"),
        ({"type": "number"}, "NaN", '"NaN"'),
        ({"type": "boolean"}, "True", "true"),
        ({"type": "array"}, '[1, "a"]', '[1, "a"]'),
        ({"type": "object"}, "{'a': True, 'b': (None, null)}", '{"a":true,"b":[null,null]}'),
        ({"type": "array"}, "['\\d', -1.5]", '["\\\\d",-1.5]'),
        ({"type": "array"}, "{'a': 1}", "\"{'a': 1}\""),
        ({"type": "array"}, "[open('x')]", "\"[open('x')]\""),
        ({"type": "object"}, "{1, 2}", '"{1, 2}"'),
        ({"type": "string"}, "['a']", "\"['a']\""),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": ["string", "null"]}, "None", '"None"'),
        ({"type": ["string", "null"]}, "42", '"42"'),
        ({"type": "string", "nullable": True}, "null", "null"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "None", "null"),
        ({"oneOf": [{"type": "string"}, {"type": "array"}]}, "[1]", "[1]"),
        ({"enum": [1, 2]}, "2", "2"),
        ({"enum": ["1", "2"]}, "2", '"2"'),
        ({"$ref": "#/properties/text"}, "2", '"2"'),
        ({"anyOf": [{"$ref": "#/properties/x"}, {"type": "string"}]}, "2", '"2"'),
    ],
)
def test_untyped_values_take_their_types_from_the_tools(form, schema, value, expected):
    tools = None if schema is None else [tool("f", x=schema, text={"type": "string"})]
    final = read(written(form, value), form.markup, tools=tools)
    assert calls(final) == [("f", f'{{"x":{expected}}}', "complete")]


@each_form(has_untyped_values)
def test_a_value_may_quote_its_own_closer(form):
    value = "End with </parameter> or </arg_value>, then </function> and </tool_call>."
    assert read(written(form, value), form.markup).runnable_calls[0].parsed_arguments == {"x": value}


@each_form(has_untyped_values)
def test_a_long_optional_string_streams(form):
    tools = [tool("f", x={"type": ["string", "null"]})]
    text = written(form, "word " * 4000)
    *deltas, final = wrap(cut(text, 50), source="text", markup=form.markup, tools=tools)
    assert len(deltas) > 300
    assert final.calls[0].parsed_arguments == {"x": "word " * 4000}


@pytest.mark.parametrize("after", ["Done.", "word " * 2000], ids=["short", "long"])
def test_qwen_parameters_may_lack_their_closers(after):
    text = FORMS["qwen3-coder"].write(("f", '{"a":"1","b":"2"}')).replace("</parameter>\n", "")
    final = read(text + after, "qwen3-coder")
    assert (calls(final), final.text) == ([("f", '{"a":"1","b":"2"}', "complete")], after)


@pytest.mark.parametrize(
    ("markup", "bad", "arguments"),
    [
        ("qwen3-coder", "<function=f>junk</function>", "{junk</function>"),
        ("qwen3-coder", "<function=f><parameter=a>1</parameter>", '{"a":"1"'),
        ("qwen3-coder", '{"name": "f"}', '{"name": "f"}'),
        ("glm", "f<arg_key>a</arg_key>1", '{"a":1'),
        ("glm", "f<arg_key>a</arg_key><arg_value>1", '{"a":"1"'),
        ("glm", "f<arg_key>a", "{<arg_key>a"),
        ("glm", '{"name": "f"}', '{"name": "f"}'),
    ],
)
def test_a_bad_tagged_call_costs_nothing_else(markup, bad, arguments):
    final = read(f"<tool_call>{bad}</tool_call>{FORMS[markup].write(TIDE[:2])}Done.", markup)
    first, second = calls(final)
    assert (first[1:], second, final.text) == ((arguments, "invalid"), TIDE, "Done.")


@pytest.mark.parametrize("between", [", {", ",\n  {\n    "])
@pytest.mark.parametrize("broken", ['{"a":1}', '{"a":{"b":1', '{"a":[1],"b":{"c":"x'])
@pytest.mark.parametrize(
    ("markup", "around"), [("mistral", "[TOOL_CALLS][{}]"), ("llama3", "<|python_tag|>{}")]
)
def test_a_broken_call_in_a_list_ends_at_the_next(markup, around, broken, between):
    body = f'{{"name":"f","arguments":{broken}{between}"name":"tide","arguments":{TIDE[1]}}}'
    final = read(around.format(body) + "Done.", markup)
    assert (calls(final), final.text) == ([("f", broken, "invalid"), TIDE], "Done.")


def test_a_brace_too_many_after_a_compact_mistral_call_is_not_text():
    final = read(FORMS["mistral-compact"].write(("f", "{}}"), TIDE[:2]), "mistral")
    assert (calls(final), final.text) == ([("f", "{}}", "invalid"), TIDE], "")


@each_form(has_untyped_values)
@pytest.mark.parametrize(
    ("value", "tools"),
    [
        ("Write <parameter=a> or <arg_key>a</arg_key> first, or a lone <arg_key> once", None),
        ('opener = "<parameter=" or "<arg_key>"\nif a > b: pass', None),
        ("So:\n<parameter=a>\n1\n<arg_key>a</arg_key><arg_value>1", [tool("f", x={"type": "string"})]),
    ],
)
def test_a_value_may_quote_a_key(form, value, tools):
    [call] = read(written(form, value), form.markup, tools=tools).runnable_calls
    assert call.parsed_arguments == {"x": value}


@pytest.mark.parametrize("closer", ["", "\n</tool_call>"])
def test_a_qwen_call_may_lack_its_opener(closer):
    text = f"Hi.<function=tide>\n<parameter=port>\nBrest\n</parameter>\n</function>{closer}"
    final = read(text, "qwen3-coder", tools=TOOLS)
    assert (calls(final), final.text) == ([TIDE], "Hi.")


@pytest.mark.parametrize(
    "text", ["Write <function=tide> first.", "<function=other></function>", "<function="]
)
def test_a_qwen_function_tag_that_opens_no_call_is_text(text):
    final = read(text, "qwen3-coder", tools=TOOLS)
    assert (final.text, final.calls) == (text, ())


@each_form(lambda form: has_untyped_values(form) or form.markup == "hermes")
def test_markers_between_backticks_are_text(form):
    text = "Put calls between `<tool_call>` and `</tool_call>`, after `<think>`. See `f`"
    final = read(text + form.write(("f", "{}")), form.markup, think="tags")
    assert (final.text, calls(final)) == (text, [("f", "{}", "complete")])
