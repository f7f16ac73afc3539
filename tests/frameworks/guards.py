"""An agent on each framework, whose guardrails all ask one function: `await check(stage, text)`.

The stages are the user's last `message`, the model's `answer`, a `call` and its `result`. The function
refuses with `Refused`, and masks a result by returning another. The tool `ask` runs a subagent.
"""

import agents
import pydantic_ai as ai
from agents import ToolGuardrailFunctionOutput as ToolVerdict
from google import adk
from google.adk.tools import AgentTool
from langchain.agents import create_agent
from langchain.agents.middleware import after_model, before_agent, wrap_tool_call
from pydantic_ai.capabilities import Hooks

from tests.frameworks.shop import Question
from tests.frameworks.support import adk_model, chat_openai, client, pydantic_model


class Refused(ValueError):
    pass


def langgraph(url, tool, check):
    @before_agent
    async def message(state, runtime):
        await check("message", state["messages"][-1].text)

    @after_model
    async def answer(state, runtime):
        if not state["messages"][-1].tool_calls:
            await check("answer", state["messages"][-1].text)

    @wrap_tool_call
    async def around_tool(request, handler):
        await check("call", str(request.tool_call["args"]))
        result = await handler(request)
        return result.model_copy(update={"content": await check("result", result.text)})

    async def ask(request: str) -> str:
        """Asks a colleague."""
        return (await create_agent(chat_openai(url)).ainvoke({"messages": request}))["messages"][-1].text

    return create_agent(chat_openai(url), [tool, ask], middleware=[message, answer, around_tool])


def pydantic(url, tool, check):
    async def message(ctx, request_context):
        if ctx.run_step == 1:
            await check("message", str(ctx.prompt))
        return request_context

    async def answer(ctx, *, request_context, response):
        if not response.tool_calls:
            await check("answer", response.text)
        return response

    async def before_tool(ctx, *, call, tool_def, args):
        await check("call", str(args))
        return args

    async def after_tool(ctx, *, call, tool_def, args, result):
        return await check("result", result)

    async def ask(request: str) -> str:
        return (await ai.Agent(pydantic_model(url)).run(request)).output

    hooks = Hooks(
        before_model_request=message,
        after_model_request=answer,
        before_tool_execute=before_tool,
        after_tool_execute=after_tool,
    )
    return ai.Agent(pydantic_model(url), tools=[tool, ask], capabilities=[hooks])


def openai_agents(url, tool, check):
    async def verdict(stage, text):
        try:
            await check(stage, text)
        except Refused:
            return agents.GuardrailFunctionOutput(None, True)
        return agents.GuardrailFunctionOutput(None, False)

    async def tool_verdict(stage, text):
        try:
            left = await check(stage, text)
        except Refused:
            return ToolVerdict.raise_exception()
        return ToolVerdict.allow() if left == text else ToolVerdict.reject_content(left)

    model = agents.OpenAIChatCompletionsModel("scripted-model", client(url))
    ask = agents.Agent("colleague", model=model).as_tool(
        "ask", "Asks.", parameters=Question, input_builder=lambda given: given["params"]["request"]
    )
    tools = [agents.function_tool(tool), ask]
    for each in tools:
        each.tool_input_guardrails = [
            agents.ToolInputGuardrail(lambda data: tool_verdict("call", data.context.tool_arguments))
        ]
        each.tool_output_guardrails = [
            agents.ToolOutputGuardrail(lambda data: tool_verdict("result", data.output))
        ]
    message = agents.InputGuardrail(
        lambda _, __, given: verdict("message", str(given[-1])), run_in_parallel=False
    )
    answer = agents.OutputGuardrail(lambda _, __, output: verdict("answer", output))
    return agents.Agent(
        "desk", model=model, tools=tools, input_guardrails=[message], output_guardrails=[answer]
    )


def google_adk(url, tool, check):
    async def message(callback_context, llm_request):
        if text := llm_request.contents[-1].parts[0].text:
            await check("message", text)

    async def answer(callback_context, llm_response):
        if not (llm_response.partial or llm_response.get_function_calls()):
            await check("answer", llm_response.content.parts[0].text)

    async def before_tool(tool, args, tool_context):
        await check("call", str(args))

    async def after_tool(tool, args, tool_context, tool_response):
        return {"result": await check("result", tool_response)}

    return adk.Agent(
        name="desk",
        model=adk_model(url),
        tools=[tool, AgentTool(adk.Agent(name="ask", model=adk_model(url)))],
        before_model_callback=message,
        after_model_callback=answer,
        before_tool_callback=before_tool,
        after_tool_callback=after_tool,
    )


GUARDED = {
    "langgraph": langgraph,
    "pydantic-ai": pydantic,
    "openai-agents": openai_agents,
    "google-adk": google_adk,
}
