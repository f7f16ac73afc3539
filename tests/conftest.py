import gc
import os
from itertools import groupby

import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("tests.support", "tests.frameworks.parity", "tests.storage.tools")
pytest_plugins = [
    "tests.support.files",
    "tests.support.otel",
    "tests.support.postgres",
    "tests.support.servers",
    "tests.support.stores",
    "tests.support.workers",
]

settings.register_profile(
    "thorough", max_examples=5000, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
# To shrink a failing case can take minutes, so only the thorough profile does.
settings.register_profile(
    "quick",
    settings.get_profile("thorough"),
    max_examples=100,
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Other packages' telemetry stays off.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

# At Python's own pace, collecting garbage takes a quarter of the tests' CPU.
gc.set_threshold(50_000, 10, 100)

CHEAP = ("/reading/", "/decoding/", "/test_decoder")
QUICK_CAPTURES = 20


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Spares each collection of garbage the walk through all that earlier tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    _thin_out_captures(items)
    _thin_out_databases(items)


def _thin_out_databases(items):
    """Leaves the second database to `make test-all`, but where runs are written."""
    for item in items:
        database = getattr(item, "callspec", None) and item.callspec.params.get("database")
        if database == "postgresql" and "/storage/write/test_runs" not in item.nodeid:
            item.add_marker("exhaustive")


def _thin_out_captures(items):
    """Keeps a spread of the captures for `make test`, where each needs a client or a database.

    The decoders' own tests are cheap, and take every capture.
    """
    for _, cases in groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = [
            case
            for case in cases
            if "sample" in case.fixturenames and not any(word in case.nodeid for word in CHEAP)
        ]
        step = (len(cases) // QUICK_CAPTURES + 1) | 1  # odd, so that both cases of a pair get their turns
        for position, case in enumerate(cases):
            if position % step:
                case.add_marker("exhaustive")
