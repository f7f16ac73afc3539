"""Tool calls and reasoning that a model writes as text: one scanner, and a grammar for each family.

An engine may leave a call in its reasoning field. With `markup=`, that field is held back from a call's
opener on. If the turn then ends with no answer and no other call, it is read as a call. Otherwise it stays
reasoning.

- The final is the same however the text is cut. All text is one part, and all reasoning another.
- Markup, end-of-turn tokens, and whitespace that stands alone between markup are dropped. Text keeps its
  whitespace. A `<tool_call>` or `[TOOL_CALLS]` in a sentence, with no call or closer after it, stays text. So
  does any marker that the answer puts between backticks.
- JSON arguments are the model's exact text. They stream once the name is known, so a call waits for its end
  if its name comes last, or if it is an untagged Llama call and there is no `tools=`.
- A call with broken JSON, an unclosed string or a missing closer is `invalid` and keeps its text. What
  follows is read as usual. A call that the end cuts is `incomplete`, unless it lacks only its last closer and
  the turn ended normally.
- An untyped value becomes the JSON type that its schema in `tools=` allows, through unions, `nullable`,
  `enum` and local `$ref`. A list or dict may be written as in Python. A value that fits none, or has no
  schema, is a string. In a union, a string is the last choice.

Limits: the scanner looks at most 4,096 characters ahead, which bounds a header and how long a doubt holds
text back. A marker in a JSON string counts as part of it, unless a line break, a stray quote or the turn's
normal end shows that the string was never closed. An untyped value ends at a key that it quotes only if the
key is well formed, is placed as the family places keys, and is one that the tool may take. In a Mistral or
Llama list, a call that leaves an array open takes the calls after it for that array's items.

Each family writes a call like this:

- `hermes`: `<tool_call>{"name": …, "arguments": {…}}</tool_call>`.
- `qwen3-coder`: `<tool_call><function=…><parameter=…>`. Untyped values. `</parameter>` may be missing. So may
  `<tool_call>`, if the name is in `tools=` where that is given.
- `glm`: `<tool_call>name<arg_key>…<arg_value>…`. Untyped values.
- `mistral`: `[TOOL_CALLS][{…}]` or `[TOOL_CALLS]name[ARGS]{…}`. The model's id is the `call_id`. One that
  follows streamed arguments is the `provider_call_id`.
- `llama3`: `<|python_tag|>{"name": …, "parameters": {…}}`, with `;` or `,` between calls, or in an array.
  With no tag, JSON that opens the answer is a call if it holds only a name and arguments, and the name is in
  `tools=` where that is given.
- `deepseek`: its special tokens around JSON, or DSML's `invoke` tags, where a parameter's `string` attribute
  gives its type.
- `kimi`: `<|tool_call_begin|>functions.name:0…`. The id is the `call_id`. If it is a bare number, the name is
  that of the one tool in `tools=` that takes the call's keys.
- `inkling`: `<|content_invoke_tool_json|>{"name": …, "args": {…}}`. Thinking blocks are reasoning. A raw text
  call has `tool_type="custom"`.
- `minimax`: `<minimax:tool_call><invoke name="…"><parameter name="…">`. Untyped values. M3's calls are not
  read.
- `gemma`: `<|tool_call>call:name{key:<|"|>text<|"|>}<tool_call|>`. The thought channel is reasoning.
- `pythonic`: `[name(key="text"), …]`. Only `key=literal` is valid, and each argument comes whole. With no
  tag, the name must be in `tools=`, or without `tools=` the list must open the answer.
- `harmony`: `<|channel|>commentary to=functions.name<|message|>{…}`. `analysis` is reasoning; `final` and
  preambles are text.
"""

from agent_events.reading.markup.reader import GRAMMARS, MarkupReader

__all__ = ["GRAMMARS", "MarkupReader"]
