"""The command that fits a file."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import pandas as pd

    from jaxridge.analysis.result import Fit


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def fit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx or Parquet.")],
    response: Annotated[
        str | None, _option("The column to explain by all the others.", metavar="COLUMN")
    ] = None,
    formula: Annotated[str | None, _option("Instead of --response: 'y ~ a + log(b)'.")] = None,
    exclude: Annotated[
        list[str] | None, _option("A column to leave out; may be repeated.", metavar="COLUMN")
    ] = None,
    estimator: Annotated[
        str | None, _option("One of those that `jaxridge estimators` lists.", metavar="NAME")
    ] = None,
    distribution: Annotated[
        str,
        _option(
            "normal, binomial, poisson, negative_binomial, gamma, inverse_gaussian, beta, "
            "quasipoisson or quasibinomial.",
            metavar="NAME",
        ),
    ] = "normal",
    link: Annotated[
        str | None,
        _option("identity, log, logit, probit, cloglog, inverse or sqrt.", metavar="NAME"),
    ] = None,
    offset: Annotated[
        str | None, _option("Added to the linear predictor, as log exposure.", metavar="COLUMN")
    ] = None,
    scaling: Annotated[
        str, _option("The columns that are shrunk: z (-scored), unit (length) or none.")
    ] = "z",
    frequency_weights: Annotated[
        str | None, _option("How often each row counts.", metavar="COLUMN")
    ] = None,
    inverse_variance_weights: Annotated[
        str | None, _option("Each row's precision.", metavar="COLUMN")
    ] = None,
    drop_missing: Annotated[bool, _option("Leave out incomplete rows.", "--drop-missing")] = False,
    intervals: Annotated[
        bool, _option("Take the terms' 95% intervals from a bootstrap.", "--intervals")
    ] = False,
    predict: Annotated[
        Path | None,
        _option("Print CSV of predictions and 95% intervals for its rows.", metavar="NEW_FILE"),
    ] = None,
    trials: Annotated[
        str | None, _option("With --predict: the new rows' binomial trials.", metavar="N|COLUMN")
    ] = None,
    exponentiate: Annotated[
        bool, _option("Give the terms as odds or rate ratios.", "--exponentiate")
    ] = False,
    as_json: Annotated[bool, _option("Print JSON instead of the summary.", "--json")] = False,
    plots: Annotated[Path | None, _option("A folder to save the plots in.", metavar="DIR")] = None,
    sep: Annotated[str | None, _option(r"The character between fields, or \t.")] = None,
    decimal: Annotated[str | None, _option("The decimal mark: . or ,")] = None,
    header_row: Annotated[int | None, _option("The row of column names, from 1.")] = None,
    sheet: Annotated[str | None, _option("The sheet of a workbook.", metavar="NAME")] = None,
    encoding: Annotated[str, _option("A text file's encoding, if not UTF-8.")] = "utf-8-sig",
) -> None:
    """Fit a robust ridge regression to a file.

    The file may have up to 500 MB and 50 million cells. Its layout is worked out where it is clear.
    """
    if (response is None) == (formula is None):
        raise ValueError("give either --response COLUMN or --formula 'y ~ a + b'")
    if trials is not None and predict is None:
        raise ValueError("--trials goes with --predict; fit grouped data as 'cbind(yes, no) ~ x'")
    if predict is not None and as_json:
        raise ValueError("--predict prints CSV and --json prints the fit: give one of them")
    from jaxridge.cli import selection
    from jaxridge.files.tables import Layout, read_table

    layout = Layout("\t" if sep == r"\t" else sep, decimal, header_row, sheet, encoding)
    table = read_table(file, layout)
    # Another file is likely to share the marks and the encoding, but not the title or the sheets.
    alike = layout if predict == file else replace(layout, header_row=None, sheet=None)
    new = None if predict is None else read_table(predict, alike)
    table = table.drop(columns=[selection.find_column(table, name) for name in exclude or []])
    named = {
        "y": response,
        "frequency_weights": frequency_weights,
        "inverse_variance_weights": inverse_variance_weights,
        "offset": offset,
    }
    roles: dict[str, Any] = {
        role: selection.find_column(table, name) for role, name in named.items() if name is not None
    }
    if formula is None:
        roles["X"] = selection.without_labels(table, keep=roles.values())
    else:
        roles |= {"X": formula, "data": selection.spelt_as_in(formula, table, keep=roles.values())}

    from jaxridge.analysis import fitting  # after the file's faults, which need no JAX

    roles |= {
        "estimator": estimator,
        "distribution": distribution,
        "link": link,
        "scaling": scaling,
    }
    model = fitting.fit(**roles, missing="drop" if drop_missing else "raise")
    bounds = model.bootstrap().intervals() if intervals else None
    if new is None:
        print(
            _json(model, bounds, exponentiate)
            if as_json
            else model.summary(bounds, exponentiate=exponentiate)
        )
    else:
        known = roles["X" if formula is None else "data"].columns
        _print_predictions(
            model, selection.spelt_like(known, new), inverse_variance_weights, trials
        )
    if plots is not None:
        _save_plots(model, bounds, plots)


def _print_predictions(
    model: "Fit", new: "pd.DataFrame", weights: str | None, trials: str | None
) -> None:
    """A line for each row of the file, with empty bounds where there are no honest ones."""
    from jaxridge.cli.selection import find_column

    table = (
        model.predict(new).to_frame("predicted").reindex(columns=["predicted", "lower", "upper"])
    )
    if trials is not None:
        counts = float(trials) if trials.isdigit() else new[find_column(new, trials)]
        model.predict_interval(new, trials=counts).to_csv(
            sys.stdout, index=False, lineterminator="\n"
        )
        return
    try:
        precisions = 1.0 if weights is None else new[find_column(new, weights)]
        table = model.predict_interval(new, inverse_variance_weights=precisions)
    except ValueError as error:
        warnings.warn(f"the bounds are left empty: {error}", stacklevel=1)
    table.to_csv(sys.stdout, index=False, lineterminator="\n")


def _json(model: "Fit", bounds: "pd.DataFrame | None", exponentiate: bool) -> str:
    import json
    import math

    def plain(values: Any) -> Any:
        """With null for NaN and infinity, which JSON lacks."""
        return values.astype(object).where(
            values.notna() & ~values.isin([math.inf, -math.inf]), None
        )

    terms, rows = model.tidy(exponentiate=exponentiate), model.tidy("rows")
    if bounds is not None:
        bounds = bounds.map(math.exp) if exponentiate else bounds
        terms = terms.assign(lower=bounds.lower, upper=bounds.upper)
    report = {
        "coef": model.coef.to_dict(),
        "intercept": model.intercept,
        **plain(model.tidy("fit")).to_dict("records")[0],
        "terms": plain(terms).to_dict("index"),
        "down_weighted_rows": rows.index[rows.down_weighted].tolist(),
        "high_leverage_rows": rows.index[rows.high_leverage].tolist(),
        "dropped_rows": model.dropped.tolist(),
    }
    return json.dumps(report, indent=2, allow_nan=False)


def _save_plots(model: "Fit", bounds: "pd.DataFrame | None", folder: Path) -> None:
    from matplotlib.figure import Figure

    folder.mkdir(parents=True, exist_ok=True)
    plots = {
        "residuals": model.plot_residuals,
        "trace": model.plot_trace,
        "coefficients": lambda ax: model.plot_coefficients(bounds, ax=ax),
    }
    for name, draw in plots.items():
        figure = Figure(layout="constrained")
        try:
            draw(ax=figure.subplots())
        except ValueError as error:
            warnings.warn(f"{name}.png is not drawn: {error}", stacklevel=1)
        else:
            figure.savefig(folder / f"{name}.png", dpi=150)
