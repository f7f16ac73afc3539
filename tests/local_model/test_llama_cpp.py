"""Every official client, through the server, against a real llama.cpp and model. Run `make test-local-model`.

The model is tiny and its template steers it, so these tests assert on structure and not on wording.
"""

import asyncio
import os
from contextlib import aclosing
from pathlib import Path

import pytest
import pytest_asyncio

from agent_events.parts import Native
from agent_events.server import App, Upstream
from tests.support.conversations import CONVERSATIONS
from tests.support.serving import free_port, serving, until_healthy

PAIRS = [(client, "openai-chat") for client in CONVERSATIONS]
PAIRS += [(client, "openai-responses") for client in ("ag-ui", "responses streamed")]
PAIRS += [(client, "anthropic") for client in ("ag-ui", "anthropic streamed")]

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def llama_url(tmp_path_factory):
    folder, port = Path(os.environ["LOCAL_MODEL"]), free_port()
    flags = f"--host 127.0.0.1 --port {port} --offline --no-ui -t 1 -c 4096 -np 2 --temp 0".split()
    flags += ["-m", folder / "model.gguf", "--chat-template-file", Path(__file__).with_name("tools.jinja")]
    with (tmp_path_factory.mktemp("llama") / "log").open("w") as log:
        program = folder / "llama/bin/llama-server"
        process = await asyncio.create_subprocess_exec(program, *flags, stdout=log, stderr=log)
    try:
        await until_healthy(f"http://127.0.0.1:{port}/health", process)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()


def steered(request, protocol):
    """Forbids `<` after a tool's result, or this model would call the tool again."""
    if request.messages[-1].role != "tool":
        return request
    bias = Native(issuer=protocol, data={"logit_bias": [["<", False]]})
    # llama.cpp's Anthropic route ignores the bias, but with no tools it reads no call.
    return request.model_copy(update={"tools": ()} if protocol == "anthropic" else {"native": bias})


@pytest.mark.parametrize(("client", "protocol"), PAIRS)
async def test_a_two_turn_tool_conversation(llama_url, tmp_path, client, protocol):
    model = Upstream(llama_url, protocol=protocol, model="smol", dialect="engine")
    app = App(lambda run: model.open(steered(run.request, protocol)), tmp_path / "x.db")
    async with aclosing(model), serving(app) as url:
        (name, arguments), answer = await CONVERSATIONS[client](url)
        second, first = [stored.message for stored in await app.bus.store.turns()]

    assert (name, list(arguments)) == ("get_weather", ["city"])
    assert answer.strip()
    assert (first.finish_reason, second.text, second.error) == ("tool_calls", answer, None)
    assert second.usage.output_tokens > 0
    assert 0 < second.timing.time_to_first_text < second.timing.duration
