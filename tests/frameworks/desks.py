"""An agent on each framework, whose one tool returns a PDF."""

import agents
import pydantic_ai
from google import adk
from google.genai import types
from langchain.agents import create_agent

from tests.frameworks.support import adk_model, chat_openai, client, pydantic_model
from tests.support.files import b64, picture

PDF = b"%PDF-1.4 " + picture(3000)


def langgraph(url, **options):
    def report() -> list:
        """Makes a report."""
        file = {"type": "file", "base64": b64(PDF), "mime_type": "application/pdf", "filename": "r.pdf"}
        return [{"type": "text", "text": "Done"}, file]

    return create_agent(chat_openai(url), [report], **options)


def pydantic(url):
    def report() -> list:
        """Makes a report."""
        return ["Done", pydantic_ai.BinaryContent(PDF, media_type="application/pdf")]

    return pydantic_ai.Agent(pydantic_model(url), tools=[report])


def openai_agents(url):
    def report() -> list:
        """Makes a report."""
        file = agents.ToolOutputFileContent(
            file_data=f"data:application/pdf;base64,{b64(PDF)}", filename="r.pdf"
        )
        return [agents.ToolOutputText(text="Done"), file]

    model = agents.OpenAIChatCompletionsModel("scripted-model", client(url))
    return agents.Agent("desk", model=model, tools=[agents.function_tool(report)])


def google_adk(url):
    def report() -> dict:
        """Makes a report."""
        return {"status": "Done", "file": types.Part.from_bytes(data=PDF, mime_type="application/pdf")}

    return adk.Agent(name="desk", model=adk_model(url), tools=[report])


DESKS = {
    "langgraph": langgraph,
    "pydantic-ai": pydantic,
    "openai-agents": openai_agents,
    "google-adk": google_adk,
}
