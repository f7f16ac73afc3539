"""Search: what it finds, what it shows, and what its index keeps."""

import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_events import EventBus
from agent_events.events import InputMessage, Revision, ToolResult
from agent_events.parts import Text
from agent_events.storage import Store
from agent_events.storage.search import index
from agent_events.storage.search.grams import UNLISTED, grams
from agent_events.storage.search.text import excerpt, fold
from tests.storage.tools import collect, final, say, sql
from tests.support.released import SERVED, restored

WORD = "zanzibar"
# Each is a text, a term, and what that matches in the text's own spelling.
FOUND = [
    ("قال أحمد ذلك", "احمد", "أحمد"),
    ("مَرْحَبًا بكم", "مرحبا", "مَرْحَبًا"),
    ("جمـــيل", "جميل", "جمـــيل"),
    ("אמר הַשָּׁלוֹם", "שלום", "שָּׁלוֹם"),
    ("हाँ ज़रूर आइए", "जरूर", "ज़रूर"),
    ("Tiếng Việt", "tieng viet", "Tiếng Việt"),
    ("Die Straße", "STRASSE", "Straße"),
    ("the first line\r\n\n  and the second", "line and  the", "line and the"),
    ("我想申请退款谢谢", "退款", "退款"),
    ("我的猫很好", "猫", "猫"),
    ("明日の東京タワーは", "東京ﾀﾜｰ", "東京タワー"),
    ("ฉันต้องการคืนเงินวันนี้", "คืนเงิน", "คืนเงิน"),
    ("Rück\u00aderstattung", "erstatt", "erstatt"),
    ("order ORD-2024/77_b", "rd-2024/7", "RD-2024/7"),
    ("100% sure", "0% s", "0% s"),
    ('a "b" NEAR(c*) OR -d:e & f\\g', '"b" near(c*) or -d:e & f\\', '"b" NEAR(c*) OR -d:e & f\\'),
    ("it’s “fine”", 'it\'s "fine"', "it’s “fine”"),
    ("nul\0here", "l\0her", "l\ufffdher"),
]


def marked(match):
    return match.excerpt[match.start : match.end]


async def found(store, term, **filters):
    return [session.id for session in await store.sessions(text=term, **filters)]


async def test_a_term_is_found_in_every_script_and_shown_as_it_was_written(store, bus):
    turns = [final(text) for text, *_ in FOUND]
    for number, turn in enumerate(turns):
        await say(bus, f"s{number}", turn, input="?")
    for number, (_, term, written) in enumerate(FOUND):
        [session], [run] = await store.sessions(text=term), await store.runs(text=term)
        assert (session.id, marked(session.match)) == (f"s{number}", written)
        assert (session.match.message_id, session.match.run_id) == (turns[number].message_id, run.id)
        assert run.match == session.match
        assert [each.message for each in await store.turns(text=term)] == [turns[number]]
    for term in (
        "जरीर",
        "คนเงน",
        "second line",
        "first OR sure",
        "firs*",
        "f_rst",
        "' OR 1=1 --",
        "{0}",
        "$1 :a",
    ):
        assert await found(store, term) == [], term


@pytest.mark.parametrize(
    "output",
    [
        value := {"note": 'Zoë will say "hi"\nto C:\\new'},
        json.dumps(value),
        {"content": [{"text": json.dumps(value)}]},
    ],
)
async def test_text_in_a_json_result_is_found(store, bus, output):
    await say(bus, "s", ToolResult(call_id="c", output=output))
    for term in ('zoe will say "hi" to c:\\new', '"note":'):
        [session] = await store.sessions(text=term)
        assert fold(marked(session.match)) == term


async def test_titles_and_comments_are_found_until_they_change_and_after_an_import(store, bus, tmp_path):
    await say(bus, "s", turn := final("Hello"))
    for title, comment in (("Old name", "Old remark"), ("Été plans", "Très\nimpoli")):
        await store.update_session("s", title=title)
        await store.set_feedback("s", turn.message_id, -1, comment)
    async with Store(tmp_path / "copy.db") as copy:
        await copy.import_(await collect(store.export()))
        for each in (store, copy):
            matches = [(await each.sessions(text=term)).items[0].match for term in ("ete pl", "tres impoli")]
            assert [(match.field, match.message_id, match.excerpt) for match in matches] == [
                ("title", None, "Été plans"),
                ("feedback", turn.message_id, "Très impoli"),
            ]
            assert [await found(each, term) for term in ("old", "hello", "hello tres")] == [[], ["s"], []]
    await store.set_feedback("s", turn.message_id, None)
    assert await found(store, "impoli") == []


async def test_the_migration_lists_every_message_of_an_earlier_release_and_of_its_forks(database):
    async with Store(await restored(SERVED, database)) as store:
        messages = await sql(database, "SELECT session_id, seq, text FROM messages WHERE text != ''")
        texts = await sql(database, "SELECT session_id, seq FROM search_texts WHERE seq > 0")
        assert sorted(texts) == sorted(message[:2] for message in messages)
        session_id, _, text = max(messages, key=lambda message: len(message[2]))
        assert session_id in await found(store, text[:40])


async def test_a_common_term_gives_the_same_pages_without_the_index(store, bus, monkeypatch):
    for number in range(5):
        await say(bus, f"s{number}", final(WORD if number != 2 else "zanz nzib ibar anzi ziba"), owner="ann")
    await say(bus, "other", final(WORD), owner="bob")
    for most in (index.MOST_CANDIDATES, 2):
        monkeypatch.setattr(index, "MOST_CANDIDATES", most)
        first = await store.sessions(text=WORD, owner="ann", limit=3)
        assert [session.id for session in first] == ["s4", "s3", "s1"]
        assert await found(store, WORD, owner="ann", after=first.next) == ["s0"]


async def listed(store, database, word):
    """The sessions whose texts have the word, and the number of rows that the index gives for it."""
    texts = await sql(database, f"SELECT session_id FROM search_texts WHERE text LIKE '%{word}%'")
    keys = grams(word).split()
    if "://" in database:
        rows = await sql(database, f"SELECT 1 FROM search_texts WHERE grams @> ARRAY[{','.join(keys)}]")
    else:
        rows = await sql(database, f"SELECT rowid FROM search_index('{' '.join(keys)}')")
    assert sorted(await found(store, word)) == sorted({id for (id,) in texts})
    return len(texts), len(rows)


async def test_what_is_revised_withdrawn_deleted_or_pruned_leaves_the_index(store, bus, database):
    asked = InputMessage(message_id="q", parts=(Text(text=WORD),))
    for session_id in ("revised", "withdrawn", "deleted", "pruned"):
        await say(bus, session_id, final(), input=[asked])
    await store.update_session("withdrawn", title=WORD)  # as it is, so the withdrawal takes it too
    assert await listed(store, database, WORD) == (5, 5)
    masked = asked.model_copy(update={"parts": (Text(text="masked"),)})
    await say(bus, "revised", Revision(message_id="q", message=masked))
    await say(bus, "withdrawn", Revision(message_id="q"))
    assert await listed(store, database, WORD) == (2, 2)
    await store.delete("deleted")
    assert await store.prune((await store.session("revised")).updated_at) == 1
    assert await listed(store, database, WORD) == (0, 0)
    assert await found(store, "masked") == ["revised"]


async def test_erasure_leaves_neither_a_word_nor_its_hashes_in_sqlites_index(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_PAGES_A_STEP", 1)
    words = random.Random(0)

    async def index_bytes():
        return b"".join(block for (block,) in await sql(path, "SELECT block FROM search_index_data"))

    async with Store(path := str(tmp_path / "sessions.db")) as store:
        await say(EventBus(store), "gone", final(WORD), owner="ann")
        # FTS5 stores a key without the start that it shares with the one before.
        ends = [key[-4:].encode() for key in grams(WORD).split()]
        assert all([end in await index_bytes() for end in ends])
        await say(EventBus(store), "kept", final("Some words"), owner="bob")
        await store.erase("ann")
        assert not any([part in await index_bytes() for part in (*ends, WORD.encode())])

        for number in range(6):
            await say(EventBus(store), str(number), final(words.randbytes(2000).hex()), owner=str(number % 2))
        await store.erase("0")
        assert len(await sql(path, "SELECT DISTINCT segid FROM search_index_idx")) == 1
        assert await found(store, "some words") == ["kept"]


async def test_a_very_long_message_is_stored_and_found(store, bus):
    dump = base64.b64encode(random.Random(0).randbytes(2**20)).decode()
    texts = {"dump": f"{dump} {WORD}", "marks": "ก" + "\u0f72\u0e38\u0301" * 50_000, "wide": "ﷺ" * 120_000}
    for session_id, text in texts.items():
        await say(bus, session_id, final(text))
    [session] = await store.sessions(text=WORD)
    assert session.match.excerpt == f"…{dump[-49:]} {WORD}"
    assert await found(store, dump[500_000:500_100]) == ["dump"]
    assert await found(store, "ﷺ" * 1000) == ["wide"]


def test_an_excerpt_is_cut_between_words():
    text, start, end = excerpt("Lorem ipsum " * 5000 + "Crème brûlée" + " dolor sit" * 50, "creme brulee")
    assert text[start:end] == "Crème brûlée"
    assert text.startswith("…Lorem ipsum Lorem") and text.endswith("dolor sit dolor…") and len(text) < 200


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("abcÉß1 \n-_'猫犬がｶﾞ한ุกשָׁ\u0301ﬁ😀", max_size=30), st.data())
def test_a_text_has_the_grams_of_each_of_its_parts(text, data):
    folded = fold(text)
    start = data.draw(st.integers(0, len(folded)))
    part = folded[start : data.draw(st.integers(start, len(folded)))]
    assert set(grams(part).split()) <= set(grams(folded).split()) - {UNLISTED}
