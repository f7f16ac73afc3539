"""How long a refused request waits for its next try."""

import time
from email.utils import formatdate

import pytest

from agent_events.http.client import UpstreamRefusal
from agent_events.http.retries import wait_after_refusal


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry-after": "7"}, 7), ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5)],
)
def test_the_upstream_says_how_long(headers, seconds):
    assert wait_after_refusal(429, headers, 0) == seconds


def test_the_upstream_names_a_time():
    assert 10 < wait_after_refusal(503, {"retry-after": formatdate(time.time() + 20, usegmt=True)}, 0) <= 20


@pytest.mark.parametrize("advice", ["soon", "-5", ""])
def test_with_no_usable_advice_the_wait_doubles(advice):
    first, second = (wait_after_refusal(529, {"retry-after": advice}, attempt) for attempt in range(2))
    assert 0.25 <= first < 0.5 <= second < 1


@pytest.mark.parametrize(("delay", "seconds"), [("2s", 2), ("50s", None)])
def test_gemini_says_how_long_in_its_body(delay, seconds):
    refusal = UpstreamRefusal(429, {"error": {"details": [{"retryDelay": delay}]}})
    assert wait_after_refusal(429, refusal.headers, 0) == seconds
