"""A chat page and its agent. `make web` builds the page and serves it."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from agent_events.server import App
from examples.web import agent as scripted

PAGES = Path(__file__).with_name("public")


def create_app(db="web-example.db", agent=scripted.agent, pages=PAGES, **settings):
    served = App(agent, db, **settings)
    routes = [Mount("/agent", served), Mount("/", StaticFiles(directory=pages, html=True))]
    return Starlette(routes=routes, lifespan=served.lifespan)
