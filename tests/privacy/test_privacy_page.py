"""Runs the code of docs/privacy.md."""

import httpx

from agent_events.core.transform import transformed
from agent_events.events import Custom
from agent_events.testing import Script
from agent_events.transforms import Redact
from tests.support.examples import code_blocks, run_block
from tests.support.node import ag_ui_client
from tests.support.serving import serving
from tests.support.threads import contents, run_input, user


async def test_the_page_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code_blocks("docs/privacy.md"):
        await run_block(block, names)

    async with serving(names["app"]) as url, httpx.AsyncClient(trust_env=False) as http:
        response = await http.post(f"{url}/ag-ui", json=run_input(user("Block 4111 1111 1111 1111")))
        question, turn = (each.message for each in await names["app"].bus.store.history("t"))
    assert contents(ag_ui_client(response.content)) == [("assistant", "I blocked [redacted].")]
    assert (question.text, turn.reasoning) == ("Block [redacted]", "This customer is a fraud risk.")

    for text in ("4111 1111 1111 1111 12/27", "卡号是4111111111111111。", r"Card:\n4111 1111 1111 1111"):
        assert "1111" not in transformed(Redact(names["CARD"]), Script().text(*text).events())[-1].text
    numbers = Script().text(*"40213377, 40213378").events()
    assert transformed(names["accounts"], numbers)[-1].text == "[redacted], 40213378"
    assert transformed(names["NoDebugEvents"], [Custom(name="debug")]) == []
