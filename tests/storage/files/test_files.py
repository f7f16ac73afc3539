import asyncio
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from agent_events import EventBus
from agent_events.core.attachments import files_of
from agent_events.core.limits import MIB
from agent_events.errors import StorageError
from agent_events.events import Checkpoint, InputMessage, ToolResult
from agent_events.parts import File
from agent_events.storage import Store, WaitingMessage
from agent_events.storage.files import rows
from agent_events.storage.files.files import in_chunks
from agent_events.storage.inbox.messages import Bounds
from tests.support.files import b64, in_one_place, message_with, picture

DATA = picture()


@pytest.fixture
async def store(database, place):
    async with Store(database, files=place.url, flush_interval=0.01) as opened:
        yield opened


async def show(store, thread, data=DATA, owner="ann"):
    """Runs a thread on a message with a file, which a checkpoint and a tool's result then repeat."""
    async with EventBus(store).run(thread, message_with(data), owner=owner) as run:
        await run.publish(Checkpoint(value={"url": f"data:image/png;base64,{b64(data)}"}))
        await run.publish(ToolResult(call_id="c", files=(File(data=b64(data)),)))


async def first_file(store, thread, owner="ann"):
    return files_of((await store.history(thread, owner=owner)).items[0].message)[0]


def after(monkeypatch, **time):
    monkeypatch.setattr(rows, "now", lambda: datetime.now(UTC) + timedelta(**time))


async def test_bytes_are_stored_once_for_each_owner_and_go_with_their_last_use(store, place, database):
    for thread, owner in (("a", "ann"), ("b", "ann"), ("a", "bob")):
        await show(store, thread, owner=owner)
    assert await place.blobs(store) == [len(DATA)] * 2
    await store.delete("a", owner="ann")
    async with Store(database) as other, EventBus(other).run("b", "Again", owner="ann") as run:
        assert files_of(run.history[0])[0] == await first_file(store, "b") == files_of(message_with(DATA))[0]
        assert run.checkpoint.value == {"url": f"data:image/png;base64,{b64(DATA)}"}
    await store.delete("b", owner="ann")
    assert await place.blobs(store) == [len(DATA)]
    await store.prune(timedelta(0))
    assert await place.blobs(store) == []


async def test_a_large_file_is_read_in_any_range(store):
    data = picture(11 * MIB)
    file = await store.files.add("ann", in_chunks(data))
    for start, stop in ((0, 1), (MIB - 1, 4 * MIB + 1), (len(data) - 1, len(data)), (0, len(data))):
        assert b"".join([each async for each in store.files.read(file, start, stop)]) == data[start:stop]
    assert await store.files.content(await store.files.add("ann", in_chunks(b""))) == b""


async def test_an_upload_that_breaks_off_or_passes_the_quota_leaves_nothing(store, place):
    async def broken():
        yield picture(6 * MIB)
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        await store.files.add("ann", broken())
    uploads = (store.files.add("ann", in_chunks(picture(seed=seed)), 2 * len(DATA)) for seed in range(4))
    results = await asyncio.gather(*uploads, return_exceptions=True)
    assert sum(isinstance(each, rows.OverQuota) for each in results) == 2
    assert await place.blobs(store) == [len(DATA)] * 2


@in_one_place
async def test_an_upload_expires_unless_it_is_used(store, place, monkeypatch):
    for data in (DATA, picture(10)):
        await store.files.add("ann", in_chunks(data))
    await show(store, "a")
    await store.files.sweep()
    assert len(await place.blobs(store)) == 2
    after(monkeypatch, hours=25)
    await store.files.sweep()
    assert await place.blobs(store) == [len(DATA)]


@in_one_place
async def test_a_new_upload_outlives_an_old_thread_with_the_same_file_but_not_its_owner(store, place):
    await show(store, "a")
    await store.files.add("ann", in_chunks(DATA))
    await store.delete("a", owner="ann")
    assert await place.blobs(store) == [len(DATA)]
    await store.files.erase("ann")
    assert await place.blobs(store) == []


@in_one_place
async def test_the_bytes_that_a_dead_worker_left_are_deleted(store, place, monkeypatch):
    def die(*_):
        raise asyncio.CancelledError

    monkeypatch.setattr(rows, "add", die)
    with pytest.raises((asyncio.CancelledError, StorageError)):
        await asyncio.create_task(store.files.add("ann", in_chunks(DATA)))
    after(monkeypatch, hours=25)
    await store.files.sweep()
    assert await place.blobs(store) == []


async def test_a_file_that_is_freed_just_before_its_new_use_is_stored_again(store, place, monkeypatch):
    await show(store, "old")
    ensure = store.files.ensure

    async def ensure_and_lose(*arguments):
        await ensure(*arguments)
        monkeypatch.setattr(store.files, "ensure", ensure)
        await store.delete("old", owner="ann")
        assert await place.blobs(store) == []

    monkeypatch.setattr(store.files, "ensure", ensure_and_lose)
    await show(store, "new")
    assert (await first_file(store, "new")).data == b64(DATA)


@in_one_place
async def test_workers_that_use_and_free_one_file_at_once_never_lose_it(store, place, database):
    async def churn(worker, thread):
        for _ in range(5):
            await show(worker, thread)
            assert (await first_file(worker, thread)).data == b64(DATA)
            await worker.delete(thread, owner="ann")

    async with Store(database, files=place.url) as other:
        await asyncio.gather(churn(store, "a"), churn(other, "b"), churn(other, "c"))
    assert await place.blobs(store) == []


@in_one_place
async def test_a_waiting_message_keeps_its_file_until_it_is_withdrawn(store, place, monkeypatch):
    given = (message_with(DATA),)
    message = WaitingMessage(
        run_id="r", agent="a", input=given, continuation="{}", created_at=datetime.now(UTC)
    )
    await store.inbox.add("t", message, Bounds(9, 9), owner="ann")
    after(monkeypatch, days=9)
    await store.files.sweep()
    assert [each.input for each in await store.inbox.waiting("t", owner="ann")] == [given]
    assert await place.blobs(store) == [len(DATA)]
    await store.inbox.withdraw("t", "r", owner="ann")
    await store.files.sweep()
    assert await place.blobs(store) == []


async def test_an_export_holds_its_files_and_imports_whole(store, place, tmp_path):
    await show(store, "a")
    lines = [line async for line in store.export()]
    assert b64(DATA) in lines[1].decode()
    async with Store(tmp_path / "other.db") as other:
        assert await other.import_(lines, owner="bob") == 1
        assert [each async for each in other.replay("a", owner="bob")] == [
            each async for each in store.replay("a")
        ]
        assert await other.files.bytes_of("bob") == len(DATA)


@in_one_place
async def test_an_import_cannot_refer_to_a_file_that_it_lacks(store):
    await show(store, "a")
    lines = [json.loads(line) async for line in store.export()]
    [reference] = files_of((await store.history("a", file_bytes=False)).items[0].message)
    lines[1]["event"]["parts"] = [reference.model_dump()]
    with pytest.raises(ValueError, match=r"Line 2 .* lacks the file's bytes"):
        await store.import_(map(json.dumps, lines), owner="bob")


@in_one_place
async def test_an_event_cannot_name_a_file_by_its_digest(store):
    await show(store, "a")
    [reference] = files_of((await store.history("a", file_bytes=False)).items[0].message)
    async with EventBus(store).run("b", InputMessage(parts=(reference,)), owner="bob"):
        pass
    assert await first_file(store, "b", "bob") == reference.model_copy(update={"digest": None})


@in_one_place
async def test_lost_bytes_fail_an_export_but_not_the_thread(store, place, database):
    await show(store, "a")
    shutil.rmtree(place.folder)
    async with Store(database) as other, EventBus(other).run("a", "Again", owner="ann") as run:
        assert "'cat.png' is lost" in run.history[0].text
    with pytest.raises(StorageError, match="lacks a file"):
        [line async for line in store.export()]


@in_one_place
async def test_a_file_store_that_fails_refuses_only_the_run_with_the_file(store, place):
    place.folder.rmdir()
    place.folder.write_text("no folder")
    with pytest.raises(StorageError, match="file store"):
        await show(store, "a")
    async with EventBus(store).run("a", "Hello", owner="ann") as run:
        assert len(run.history) == 1
