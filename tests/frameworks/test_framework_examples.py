import re

import pytest

from tests.support.examples import check_example, examples


@pytest.mark.parametrize("path", examples(with_framework=True), ids=lambda path: path.name)
def test_an_example_runs_with_no_key(path, tmp_path):
    check_example(path, tmp_path)


@pytest.mark.parametrize(
    "path",
    [path for path in examples(with_framework=True) if path.match("with_*")],
    ids=lambda path: path.name,
)
def test_wrapping_adds_at_most_five_lines(path):
    ours = re.findall(r"^.*(?:agent_events|\b(?:tap|wrap|encode)\(|\.final\b).*$", path.read_text(), re.M)
    assert 2 <= len(ours) <= 5
