"""The command line. Commands import JAX and pandas when they run, so `--help` answers at once."""

import atexit
import gc
import io
import sys
import warnings
from typing import Any

import typer

from jaxridge.cli import check, fit, study

_UsageError: Any = typer.BadParameter.__base__  # typer has no name for it that all versions share

app = typer.Typer(
    help="Robust ridge regression: fit your data, or run a simulation study.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fit.fit, study.reproduce, study.sweep, study.estimators, check.check):
    app.command()(command)


def main() -> None:
    """Run the command line. A user's mistake is one line on standard error."""
    _tune_interpreter()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status = app(sys.argv[1:] or ["--help"], prog_name="jaxridge", standalone_mode=False)
        except _UsageError as error:
            _report("error", error.format_message())
            status = error.exit_code
        except (ValueError, OSError, ImportError) as error:
            _report("error", error)
            status = 1
    sys.exit(status)


def _tune_interpreter() -> None:
    sys.setswitchinterval(1e-4)  # or workers wait 5 ms at every turn for a thread that traces
    gc.set_threshold(200_000)  # importing and tracing make many objects, and next to no garbage
    atexit.register(gc.freeze)


def _show_warning(message: Warning | str, *_origin: Any, **_destination: Any) -> None:
    _report("warning", message)


def _report(kind: str, message: object) -> None:
    print(f"{kind}:", *str(message).split(), file=sys.stderr)
