"""A LangGraph agent in sync code. The tap stores its run, and the loop reads what it always did."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from replayed_model import QUESTION, get_weather, serve, show

from agent_events import tap

agent = create_agent(ChatOpenAI(model="any", base_url=serve(), api_key="none"), [get_weather])
stream = agent.stream({"messages": [("user", QUESTION)]}, stream_mode="messages")
stream = tap(stream, db="sessions.db", input=QUESTION)
for message, _ in stream:
    print(f" [{message.text}] " if message.type == "tool" else message.text, end="")
show(stream.final)
