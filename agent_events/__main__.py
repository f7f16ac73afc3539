"""`python -m agent_events` is the `agent-events` command."""

from agent_events.cli import main

if __name__ == "__main__":
    main()
