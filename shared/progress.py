"""How long work reports its progress without knowing who shows it."""

from collections.abc import Callable

# Called with a step's name and its number of units; the result is called after each unit.
Progress = Callable[[str, int], Callable[[], object]]


def silent(step: str, total: int) -> Callable[[], object]:
    """Show nothing."""
    return lambda: None
