"""The rules of a turn: identity, order and limits. A decoder only maps a provider's fields onto these.

These faults of servers and gateways are handled alike in every format that can have them.

- An SSE `error:` field, or a failure named only in `native_finish_reason`: the turn fails.
- A second response begins before the first has ended: `truncated`. In Chat and Completions this needs a
  steady id that then changes. Ollama has no ids to show it.
- A call comes again with the same name and arguments, under its id or in another layout (`function_call`,
  markup): it counts once. A call that may be such a repeat does not stream until the next part begins.
- A `{}` before the arguments, snapshots of them, or all of them again: the arguments count once.
- Text in an opening event, and again in deltas: it counts once.
- Reasoning both in think tags and in a field: it counts once.
- A comment or keep-alive inside `data:`: it is passed over.
- A zero in a later usage: the earlier count stands, unless the input was counted anew.
"""

from agent_events.reading.turn.builder import TurnBuilder
from agent_events.reading.turn.call import OpenCall
from agent_events.reading.turn.turns import Decoder, Turns

__all__ = ["Decoder", "OpenCall", "TurnBuilder", "Turns"]
