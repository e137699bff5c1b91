"""A fit's summary, as text and as HTML."""

from html import escape

import pandas as pd

from jaxridge.analysis.diagnostics import LOW_WEIGHT
from jaxridge.spelling import listed

_MOST_TERMS = 60
_HEADINGS = {"std_error": "its std. error", "p_value": "p-value", "vif": "VIF"}


class Summary(str):
    """Plain text that a notebook shows as tables."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarise(terms: pd.DataFrame, fit: pd.Series, rows: pd.DataFrame, notes: list[str]) -> Summary:
    """Lay out the three tidy tables of a fit."""
    title = f"{fit.estimator} fit of {fit.response}: n = {fit.rows:,}, p = {fit.predictors:,}"
    table = terms.dropna(axis=1, how="all").rename(columns=_HEADINGS).rename_axis(None)
    layout = {"float_format": "{:.5g}".format, "na_rep": "", "max_rows": _MOST_TERMS}
    layout["formatters"] = {"p-value": "{:.2g}".format}
    facts = _facts(fit, rows)
    width = max(map(len, facts))
    lines = [f"{name:<{width}}  {value}" for name, value in facts.items()]
    blocks = [title, table.to_string(**layout, col_space=10), "\n".join(lines), "\n".join(notes)]
    summary = Summary("\n\n".join(filter(None, blocks)))
    left = 'style="text-align:left"'
    cells = [
        f"<tr><th {left}>{name}</th><td {left}>{escape(facts[name])}</td></tr>" for name in facts
    ]
    summary.html = (
        # These classes keep a notebook from reading a $ in a name as mathematics.
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>'
        f"{table.to_html(**layout, border=0)}<table>{''.join(cells)}</table>"
        f"{''.join(f'<p>{escape(note)}</p>' for note in notes)}</div>"
    )
    return summary


def _facts(fit: pd.Series, rows: pd.DataFrame) -> dict[str, str]:
    light = rows.weight[rows.down_weighted].sort_values(kind="stable")
    remote = rows.leverage[rows.high_leverage].sort_values(ascending=False, kind="stable")
    shrinkage = ", ".join(f"{name} = {fit[name]:.4g}" for name in ("k", "q", "d") if name in fit)
    return {
        "Shrinkage": f"{shrinkage} (standardised units)",
        **_closeness(fit),
        "Convergence": f"{fit.status}, after {fit.iterations} steps",
        "Condition number": f"{fit.condition_number:.6g} (largest / smallest eigenvalue)",
        f"Rows of weight < {LOW_WEIGHT}": _flagged(light),
        "High-leverage rows": _flagged(remote),
    }


def _closeness(fit: pd.Series) -> dict[str, str]:
    if "distribution" not in fit:
        return {
            "Robust R-squared": _figure(fit.r_squared, ".4f"),
            "Residual scale": _figure(fit.residual_scale, ".5g"),
        }
    event = "" if fit.event is None else f", for the chance of {fit.event}"
    return {
        "Distribution": f"{fit.distribution} with the {fit.link} link{event}",
        **({} if fit.dispersion == 1 else {"Dispersion": _figure(fit.dispersion, ".5g")}),
        "Deviance": f"{_figure(fit.deviance, '.6g')} (null: {_figure(fit.null_deviance, '.6g')})",
        **({} if pd.isna(fit.aic) else {"AIC": _figure(fit.aic, ".6g")}),
        "Pearson chi-squared / df": _figure(fit.pearson_ratio, ".4g"),
    }


def _figure(value: float, style: str) -> str:
    return "undefined" if pd.isna(value) else format(value, style)


def _flagged(values: pd.Series) -> str:
    return listed((f"{row} ({value:.2f})" for row, value in values.items()), most=6) or "none"
