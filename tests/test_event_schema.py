"""`docs/events.schema.json` is the events' own schema. Run this module to write it anew."""

import json
from pathlib import Path

from agent_events.core.jsonl import adapter

SCHEMA = Path(__file__).parents[1] / "docs/events.schema.json"


def schema():
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | adapter().json_schema()


def test_the_documented_schema_is_that_of_the_events():
    assert json.loads(SCHEMA.read_text()) == schema()


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(schema(), indent=1) + "\n")
