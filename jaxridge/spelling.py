"""Names in messages, and help with a mistyped one."""

import difflib
from collections.abc import Iterable


def suggestion(typed: object, names: Iterable[object], otherwise: str) -> str:
    """A question that offers the nearest name, whatever its letter case; or the other advice."""
    spellings = {str(name).casefold(): str(name) for name in names}
    near = difflib.get_close_matches(str(typed).casefold(), spellings, n=1)
    return f"did you mean {spellings[near[0]]!r}?" if near else otherwise


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")
