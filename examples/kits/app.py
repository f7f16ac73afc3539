"""The three kits' pages, in front of the agent of `examples/web`. `make kits` builds and serves them."""

from pathlib import Path

from examples.web import agent as scripted
from examples.web import app as web


def create_app(db="kits-example.db", agent=scripted.agent, **settings):
    return web.create_app(db, agent, pages=Path(__file__).with_name("public"), **settings)
