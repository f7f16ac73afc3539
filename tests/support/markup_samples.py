"""How each family writes its calls, and small tools to read them back."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.support.turns import chunk, final_of

DEEPSEEK = "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>"


@dataclass(frozen=True)
class Form:
    markup: str
    call: Callable[[str, str], str]
    """A call's text, from its name and its arguments as JSON."""
    closer: str = ""
    turn_end: str = ""
    around: str = "{}"
    between: str = ""
    exact: bool = True
    """Whether the arguments are written as JSON, and so come back as they were."""
    streams: bool = True
    """Whether a string streams before its end."""

    def write(self, *calls):
        return self.around.format(self.between.join(self.call(*call) for call in calls))


def envelope(key, before="", after=""):
    return lambda name, arguments: f'{before}{{"name": "{name}", "{key}": {arguments}}}{after}'


def _pairs(arguments):
    return ((k, v if isinstance(v, str) else json.dumps(v)) for k, v in json.loads(arguments).items())


def _qwen(name, arguments):
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in _pairs(arguments))
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def _glm(name, arguments):
    body = "".join(f"<arg_key>{k}</arg_key>\n<arg_value>{v}</arg_value>\n" for k, v in _pairs(arguments))
    return f"<tool_call>{name}\n{body}</tool_call>"


def _minimax(name, arguments):
    body = "".join(f'<parameter name="{key}">{value}</parameter>\n' for key, value in _pairs(arguments))
    return f'<invoke name="{name}">\n{body}</invoke>'


def _dsml(name, arguments):
    flags = {key: json.dumps(isinstance(value, str)) for key, value in json.loads(arguments).items()}
    body = "".join(
        f'<｜DSML｜parameter name="{key}" string="{flags[key]}">{value}</｜DSML｜parameter>\n'
        for key, value in _pairs(arguments)
    )
    return f'<｜DSML｜invoke name="{name}">\n{body}</｜DSML｜invoke>'


def gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else json.dumps(value)


def _gemma(name, arguments):
    return f"<|tool_call>call:{name}{gemma_value(json.loads(arguments))}<tool_call|>"


def _pythonic(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in json.loads(arguments).items())})"


FORMS = {
    "hermes": Form(
        "hermes",
        envelope("arguments", "<tool_call>\n", "\n</tool_call>"),
        "</tool_call>",
        "<|im_end|>",
        between="\n",
    ),
    "qwen3-coder": Form("qwen3-coder", _qwen, "</tool_call>", "<|im_end|>", between="\n", exact=False),
    "glm": Form("glm", _glm, "</tool_call>", "<|observation|>", between="\n", exact=False),
    "mistral-array": Form("mistral", envelope("arguments"), "", "</s>", "[TOOL_CALLS] [{}]", ", "),
    "mistral-compact": Form("mistral", "[TOOL_CALLS]{}[ARGS]{}".format, "", "</s>"),
    "llama3": Form("llama3", envelope("parameters"), "", "<|eom_id|>", "<|python_tag|>{}", "; "),
    "deepseek-v3": Form(
        "deepseek",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{}\n```json\n{}\n```<｜tool▁call▁end｜>".format,
        "<｜tool▁call▁end｜>",
        "<｜end▁of▁sentence｜>",
        DEEPSEEK,
        "\n",
    ),
    "deepseek-v3.1": Form(
        "deepseek",
        "<｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜>".format,
        "<｜tool▁call▁end｜>",
        "<｜end▁of▁sentence｜>",
        DEEPSEEK,
    ),
    "kimi": Form(
        "kimi",
        "<|tool_call_begin|>functions.{}:0<|tool_call_argument_begin|>{}<|tool_call_end|>".format,
        "<|tool_call_end|>",
        "<|im_end|>",
        "<|tool_calls_section_begin|>{}<|tool_calls_section_end|>",
    ),
    "inkling": Form(
        "inkling",
        envelope("args", "<|message_model|>header<|content_invoke_tool_json|>", "<|end_message|>"),
        "<|end_message|>",
        "<|content_model_end_sampling|>",
    ),
    "harmony": Form(
        "harmony",
        "<|start|>assistant<|channel|>commentary to=functions.{}<|message|>{}<|call|>".format,
        "<|call|>",
        "<|return|>",
    ),
    "minimax": Form(
        "minimax",
        _minimax,
        "</invoke>",
        "[e~[",
        "<minimax:tool_call>\n{}\n</minimax:tool_call>",
        "\n",
        exact=False,
    ),
    "dsml": Form(
        "deepseek",
        _dsml,
        "</｜DSML｜invoke>",
        "<｜end▁of▁sentence｜>",
        "<｜DSML｜tool_calls>\n{}\n</｜DSML｜tool_calls>",
        "\n",
        exact=False,
    ),
    "gemma": Form("gemma", _gemma, "<tool_call|>", "<|tool_response>", exact=False),
    "pythonic": Form(
        "pythonic",
        _pythonic,
        "",
        "<|eot|>",
        "<|python_start|>[{}]<|python_end|>",
        ", ",
        exact=False,
        streams=False,
    ),
}


def has_untyped_values(form):
    return form.markup in ("qwen3-coder", "glm", "minimax")


def each_form(wanted=lambda form: True):
    chosen = {name: form for name, form in FORMS.items() if wanted(form)}
    return pytest.mark.parametrize("form", chosen.values(), ids=chosen)


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def chat(pieces, finish="stop"):
    """Chat chunks. With no `finish`, the stream breaks off."""
    return [*(chunk(content=piece) for piece in pieces), chunk(finish)]


def read(text, markup=None, finish="stop", **options):
    """The final of a text, which must be the same whole and by the character."""
    whole, by_character = (
        final_of(chat(pieces, finish), markup=markup, **options) for pieces in ([text], text)
    )
    assert (by_character.text, by_character.reasoning) == (whole.text, whole.reasoning)
    assert calls(by_character) == calls(whole)
    return whole


def calls(final):
    return [(call.name, call.arguments, call.status) for call in final.calls]


def statuses(final):
    return [call.status for call in final.calls]
