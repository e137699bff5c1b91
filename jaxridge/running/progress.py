"""A progress bar that appears only once someone has been kept waiting."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

PATIENCE = 3.0  # seconds

_showing = threading.Lock()  # work inside other work adds no bar of its own


@contextlib.contextmanager
def show_progress(what: str, total: int, shown: bool | None = None) -> Iterator[Callable[[], None]]:
    """Give a function to call after each step.

    The bar is `shown` at once, never, or by default after a few seconds in a terminal or notebook.
    """
    in_notebook = "ipykernel" in sys.modules
    is_watched = in_notebook or getattr(sys.stderr, "isatty", bool)()
    if not (is_watched if shown is None else shown) or not _showing.acquire(blocking=False):
        yield lambda: None
        return
    bars: list[Any] = []
    done = 0

    def show() -> None:
        from rich.console import Console  # slow to import
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        # As text in a notebook too, where Rich's own way would need ipywidgets.
        console = Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
        bar = Progress(*columns, console=console, redirect_stdout=False, transient=not shown)
        bar.add_task(what, total=total if total > 1 else None, completed=done)
        bar.start()
        bars.append(bar)

    def advance() -> None:
        nonlocal done
        done += 1
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done)

    timer = threading.Timer(0 if shown else PATIENCE, show)
    timer.start()
    try:
        if shown:
            timer.join()
        yield advance
    finally:
        timer.cancel()
        timer.join()
        for bar in bars:
            bar.stop()
        _showing.release()
