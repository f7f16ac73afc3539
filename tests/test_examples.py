import pytest

from agent_events.storage import Store
from examples.replayed_model import get_weather, serve
from tests.support.examples import check_example, code_blocks, examples, run_block


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", examples(with_framework=False), ids=lambda path: path.name)
def test_an_example_runs_with_no_key(path, tmp_path):
    check_example(path, tmp_path)


async def test_the_page_for_frameworks_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", serve())
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    names = {"get_weather": get_weather}
    for block in code_blocks("docs/wrapping.md"):
        await run_block(block, names)
    assert "RUN_FINISHED" in capsys.readouterr().out
    async with Store("sessions.db") as store:
        roles = [[row.message.role for row in await store.history(f"session-{number}")] for number in (1, 2)]
    assert roles == [["user", "assistant", "tool", "assistant"], ["user", "assistant"]]


def test_the_tool_loop_has_at_most_fifteen_lines():
    (loop,) = (block for block in code_blocks("docs/wrapping.md") if "call_tool" in block)
    assert len(loop.splitlines()) <= 15
