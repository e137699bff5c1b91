"""The commands that run studies."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from jaxridge.study.results import Study

RANKS_SHOWN = 20


def reproduce(
    replications: Annotated[int, typer.Option(help="Data sets in each of the 288 cells.")] = 5000,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("results/paper"),
    seed: Annotated[int, typer.Option(help="Fixes X and every error.")] = 0,
) -> None:
    """Run the paper's simulation study and its Tobacco example, and write a report."""
    from jaxridge.study.paper.reproduction import reproduce as run

    study, claims = run(out, replications, seed)
    _print_ranking(study)
    print("\nThe paper's claims:")
    for number, claim in enumerate(claims, start=1):
        print(f"{number:3}. {claim.statement}: {claim.verdict}")
    print(f"\nWrote report.html, results.csv, tables.tex and tables.md to {out}")


def sweep(
    design: Annotated[Path, typer.Argument(metavar="DESIGN.toml", help="The design.")],
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to save to and resume from; by default results/DESIGN."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the cells on.")
    ] = None,
) -> None:
    """Run the simulation study that a TOML file describes. Run again, it does only what is new."""
    from jaxridge.extras import require
    from jaxridge.study.design_file import read_sweep
    from jaxridge.study.sweep import load_study
    from jaxridge.study.sweep import sweep as run

    out = out or Path("results", design.stem)
    cells, estimators, options = read_sweep(design)
    cluster = require("distributed", "dask").Client if scheduler else contextlib.nullcontext
    with cluster(scheduler or None) as client:
        study = run(cells, estimators, out=out, client=client, progress=True, **options)
    load_study(out).write(out, replace=True)  # with all that earlier sweeps saved there
    _print_ranking(study)
    print(f"\nWrote results.csv, tables.tex and tables.md to {out}")


def estimators() -> None:
    """List the estimators, with their formulas and sources."""
    from jaxridge.estimators.catalogue import CATALOGUE
    from jaxridge.study.yardsticks import YARDSTICKS

    about = {estimator.name: estimator.about for estimator in CATALOGUE}
    about |= {y.name: f"yardstick for sweeps: {y.about}" for y in YARDSTICKS.values()}
    width = max(map(len, about))
    for name, words in about.items():
        print(f"{name:{width}}  {words}")
    print(
        "\nλ: eigenvalues of X'X. c: canonical coefficients. v: the base fit's variance."
        "\nNAME-M is NAME on Huber's M fit. †: the formula is unchecked against its source."
    )


def _print_ranking(study: "Study") -> None:
    ranking = study.ranking()
    if not ranking.unreliable.any():
        ranking = ranking.drop(columns="unreliable")
    failures = study.wide("failures").sum()
    print(
        f"{len(study.cells):,} cells, {study.design.replications:,} replications each. "
        "relative_mse: MSE over the cell's best, geometric mean.\n"
    )
    shown = ranking.assign(failed_fits=failures).head(RANKS_SHOWN).rename_axis(None)
    print(shown.to_string(float_format="{:,.2f}".format, na_rep="-"))
    if len(ranking) > RANKS_SHOWN:
        print(f"and {len(ranking) - RANKS_SHOWN} more")
    scores = study.scores()
    if beaten := (scores.standings.zero_wins & scores.distinct).sum():
        print(
            f"\nGuessing zero beats every estimator in {beaten} of {scores.distinct.sum()} cells."
        )
