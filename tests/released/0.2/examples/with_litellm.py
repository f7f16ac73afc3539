"""LiteLLM in sync code. The tap stores the turn, and the loop reads what it always did."""

import os

from replayed_model import QUESTION, serve, show

from agent_events import tap

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or LiteLLM downloads its price list on import
import litellm

request = {"model": "openai/any", "api_base": serve(), "api_key": "none", "stream": True}
messages = [{"role": "user", "content": QUESTION}]
stream = tap(lambda: litellm.completion(messages=messages, **request), db="sessions.db", input=QUESTION)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="")
show(stream.final)
print("It calls:", *(f"{call.name}({call.arguments})" for call in stream.final.runnable_calls))
