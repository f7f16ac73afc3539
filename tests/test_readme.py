"""Checks the README, and what the pages of the manual say of each other and of the command."""

import re

import pytest
from typer.main import get_command

from agent_events.cli.app import app
from tests.support.examples import ROOT, commands

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
OTHER_PROGRAMS_FLAGS = {
    "--help",
    "--data-binary",
    "--checkout",
    "--python",
    "--quick",
    "--format",
    "--incremental-streaming-output",
    "--seconds",
    "--factory",
}
each_page = pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not target.startswith(("http://", "https://"))]


def anchors(page):
    """Spells a page's headings as GitHub does in links."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_of(command):
    own = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_the_readme_begins_with_the_commands_that_ci_runs():
    assert commands("README.md")[:2] == [["make", "demo"], ["make", "test"]]


def test_the_readme_lists_every_page():
    manual = prose(ROOT / "README.md").partition("## The manual")[2]
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in manual] == []


@each_page
def test_its_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not leads_somewhere(link)] == []


def test_the_flags_that_the_pages_name_exist():
    named = {flag for page in PAGES for flag in re.findall(FLAG, page.read_text(encoding="utf-8"))}
    assert named - OTHER_PROGRAMS_FLAGS - flags_of(get_command(app)) == set()


def test_the_servers_page_names_every_flag_of_serve():
    named = set(re.findall(FLAG, prose(ROOT / "docs/server.md")))
    assert flags_of(get_command(app).commands["serve"]) - named == set()
