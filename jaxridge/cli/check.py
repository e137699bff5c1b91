"""The command that checks a machine."""

import collections
import platform
from importlib.metadata import version

import typer


def check() -> None:
    """Check that this machine gives right answers, and time it. Exits with 1 if it does not."""
    from jaxridge.running import check as checking
    from jaxridge.running.memory import capacity
    from jaxridge.running.workers import devices, thread_count

    packages = (f"{name} {version(name)}" for name in ("jaxridge", "jax", "jaxlib", "numpy"))
    print(*packages, f"Python {platform.python_version()}", platform.platform(), sep=", ")
    found = devices()
    kinds = collections.Counter(f"{d.device_kind} ({capacity(d) / 1e9:.1f} GB)" for d in found)
    print(
        "Devices:", *(f"{n} × {kind}," for kind, n in kinds.items()), thread_count(found), "workers"
    )
    print(
        f"\nBatches of {checking.ROWS} × {checking.COLUMNS} on {found[0]}, "
        "against the plain engine on the CPU:\n"
    )
    row = "{:11}{:14}{:>10}{:>12}{:>12}  {}".format
    print(row("estimator", "distribution", "difference", "first call", "each fit", "").rstrip())
    wrong = 0
    for case in checking.CASES:
        outcome = checking.check(case)
        wrong += not outcome.agrees
        times = f"{outcome.first_call:.1f} s", f"{outcome.each_fit * 1e6:,.1f} µs"
        verdict = "ok" if outcome.agrees else "WRONG"
        print(row(*case[:2], f"{outcome.difference:.0e}", *times, verdict), flush=True)
    if wrong:
        print(f"\n{wrong} of {len(checking.CASES)} differ by more than {checking.TOLERANCE:.0e}.")
        raise typer.Exit(1)
    print("\nAll answers agree.")
