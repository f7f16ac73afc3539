"""Puts the commands together. Each imports what is slow only when it runs."""

import typer

from agent_events.cli import sessions
from agent_events.cli.serve import console, serve
from agent_events.cli.translate import translate

app = typer.Typer(
    help="Translate, store and serve the streams of language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(translate)
app.command()(serve)
app.command()(console)
sessions.add_commands(app)


def main() -> None:
    app()
