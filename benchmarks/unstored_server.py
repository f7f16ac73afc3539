"""The command, with runs that are not stored, which shows the store's share of the CPU."""

from agent_events import EventBus
from agent_events.cli import main
from agent_events.server import app

app.EventBus = lambda _store, **options: EventBus(**options)

if __name__ == "__main__":
    main()
