"""Registers the operator's commands, some under `sessions` and the others at the top level."""

import typer

from agent_events.cli import lists, show, threads, upkeep


def add_commands(app: typer.Typer) -> None:
    sessions = typer.Typer(help="List, show, follow and look after stored sessions.", no_args_is_help=True)
    app.add_typer(sessions, name="sessions")
    looking = (lists.list_, show.show, show.tail, lists.turns, lists.runs, show.find, lists.feedback)
    managing = (threads.rename, threads.archive, threads.unarchive, threads.metadata, threads.rate)
    branching = (threads.branches, threads.switch)
    moving = (show.replay, upkeep.export, upkeep.import_, upkeep.delete, upkeep.prune, upkeep.erase)
    for group, commands in (
        (sessions, (*looking, *managing, *branching, upkeep.cancel)),
        (app, (lists.runs, lists.stats, lists.jobs, *moving, upkeep.migrate, upkeep.reprice)),
    ):
        for command in commands:
            group.command(command.__name__.rstrip("_"))(command)
