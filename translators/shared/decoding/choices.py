"""Picks the choice that `choice=` names, since one turn is one choice."""

from typing import Any

from agent_events.errors import StreamFault


class ChoicePicker:
    """Filters frames down to one choice. Several choices are an error unless `choice=` names one."""

    def __init__(self, choice: int | None) -> None:
        self._asked = choice is not None
        self._wanted = choice
        self._found = False
        self._saw_others = False

    def pick(self, choices: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Returns the entries of a frame that belong to our choice."""
        if len(choices) == 1 and choices[0].get("index", 0) == self._wanted:
            self._found = True
            return choices
        picked = []
        for position, choice in enumerate(choices):
            index = choice.get("index")
            index = position if index is None else index
            if self._wanted is None:
                self._wanted = index
            if index == self._wanted:
                picked.append(choice)
            elif not self._asked:
                raise StreamFault("several_choices", "The stream has several choices. Pick one with choice=.")
            else:
                self._saw_others = True
        self._found = self._found or bool(picked)
        return picked

    def close(self) -> None:
        if self._saw_others and not self._found:
            raise StreamFault(
                "no_such_choice", f"The stream has no choice {self._wanted}, which choice= asks for."
            )
