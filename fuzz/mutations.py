"""Changes that keep an input well-formed enough to reach deep into a decoder or a grammar."""

import copy
import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

_ODD_VALUES = (
    None,
    "",
    "x",
    "{}",
    '{"a":',
    "\ud83d",
    "\x00",
    0,
    1,
    -1,
    2**70,
    0.5,
    True,
    [],
    {},
    [{}],
    [None],
)


def mutate_frames(data: bytes, seed: int, donors: Sequence[Any]) -> bytes:
    """Drops, repeats and moves frames of a JSON array, and changes their fields."""
    chance = random.Random(seed)
    frames = read_frames(data)
    for _ in range(chance.randint(1, 3)):
        donor = chance.choice([*frames, chance.choice(donors)])
        if not frames or chance.random() < 0.25:
            frames.insert(chance.randint(0, len(frames)), copy.deepcopy(donor))
            continue
        parent, key = chance.choice(list(_places(frames)))
        if chance.random() < 0.3:
            del parent[key]
        else:
            namesakes = [other[name] for other, name in _places(chance.choice(donors)) if name == key]
            parent[key] = copy.deepcopy(chance.choice(namesakes * 20 + list(_ODD_VALUES)))
    return json.dumps(frames).encode()


def read_frames(data: bytes) -> list[Any]:
    try:
        return list(json.loads(data))
    except ValueError:
        return []


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def mutate_text(data: bytes, seed: int, words: Sequence[bytes]) -> bytes:
    """Puts words into the data, and drops or repeats stretches of it."""
    chance = random.Random(seed)
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(data))
        end = start + chance.choice((0, 0, 1, 5, 20, len(data)))
        piece = chance.choice((b"", data[start:end] * 2, chance.randbytes(1), *chance.choices(words, k=3)))
        data = data[:start] + piece + data[end:]
    return data[:2000]
