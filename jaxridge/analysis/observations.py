"""From what the user passed to the rows of a regression: lined up, complete and numeric."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxridge.analysis.glm.responses import (
    has_trials,
    read_response,
    require_logged,
    require_possible,
)
from jaxridge.analysis.inputs import columns
from jaxridge.analysis.inputs.encoders import Encoder, Missing, Model, TermEncoder
from jaxridge.analysis.inputs.frames import Table, as_table, require_columns, require_size
from jaxridge.analysis.inputs.variables import Trials, Values
from jaxridge.distributions.catalogue import NORMAL, as_distribution
from jaxridge.distributions.distribution import Distribution
from jaxridge.running.elementwise import evaluate
from jaxridge.spelling import listed

MAX_COPIES = 10_000_000
MAX_PRECISION_RATIO = 1e12


@dataclass(frozen=True)
class Observations:
    """The rows of a regression, in the user's units."""

    X: np.ndarray
    y: np.ndarray
    counts: np.ndarray  # frequency weights
    precisions: np.ndarray  # inverse-variance weights, or the trials behind a share
    index: pd.Index
    dropped: pd.Index  # rows left out for a missing value
    response: str
    intercept: bool
    encoder: Encoder
    offset: np.ndarray  # a known part of the linear predictor
    distribution: Distribution = NORMAL
    event: Any = None  # the label that a binary y's 1 stands for, if it had labels
    given_offset: str | bool = False  # whether `offset=` was passed; or the column that it named

    @property
    def target(self) -> np.ndarray:
        """What a linear model has to explain: y without the offset."""
        return self.y - self.offset

    @property
    def copies(self) -> np.ndarray:
        """How many rows each is, where resampling needs them written out."""
        if self.counts.sum() > MAX_COPIES:
            raise ValueError(
                f"resampling writes the rows out, and their frequency weights sum to over the "
                f"limit of {MAX_COPIES:,}"
            )
        return np.ceil(self.counts).astype(int)

    def unit_dispersion(self, dispersion: float) -> float:
        """The dispersion at which R reports deviances: 1, where it is only a factor."""
        return 1.0 if self.distribution.dispersion_is_factor else dispersion

    def deviances(self, eta: np.ndarray, dispersion: float, rows: Any = np.s_[:]) -> np.ndarray:
        """That of each of these rows, at its η."""
        by_row = self.unit_dispersion(dispersion) / self.precisions[rows]
        return evaluate(self.distribution, "deviance", self.y[rows], eta, by_row)


def observe(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    intercept: bool = True,
    frequency_weights: Any = None,
    inverse_variance_weights: Any = None,
    missing: Missing = "raise",
    distribution: Any = NORMAL,
    link: Any = None,
    offset: Any = None,
) -> Observations:
    """Check and line up the arguments of `fit`, which describes them."""
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing is 'raise' or 'drop', not {missing!r}")
    distribution = as_distribution(distribution, link)
    given_offset = offset if isinstance(offset, str) else offset is not None
    if inverse_variance_weights is not None and not distribution.dispersion_is_factor:
        raise ValueError(
            f"the variance of a {distribution.name} response follows from its mean, so there are "
            "no inverse_variance_weights; use frequency_weights for trials, or offset for exposure"
        )
    is_formula = isinstance(X, str)
    if (data is None) == is_formula or (y is None) != is_formula:
        raise ValueError("pass either X and y, or a formula and data=")
    given = {
        "y": y,
        "frequency_weights": frequency_weights,
        "inverse_variance_weights": inverse_variance_weights,
        "offset": offset,
    }
    given = {role: value for role, value in given.items() if value is not None}
    table = as_table(data if is_formula else X)
    frame = _indexed(table, list(given.values()))
    vectors = {role: Values.of(_line_up(value, role, frame)) for role, value in given.items()}
    counted = _counted(vectors, frame.index)
    taken = [value for value in given.values() if isinstance(value, str)]

    model = None
    if is_formula:
        from jaxridge.analysis.inputs.formulas import parse  # formulaic is slow to import

        response, model = parse(X, frame if counted.all() else frame[counted], taken, intercept)
        vectors["y"], intercept = response.read(frame), model.intercept
        if isinstance(response, Trials):
            if (
                not has_trials(distribution)
                or distribution.is_own
                or inverse_variance_weights is not None
            ):
                raise ValueError(
                    "cbind(successes, failures) needs the distribution 'binomial' or "
                    "'quasibinomial', and no inverse_variance_weights; fit other responses singly"
                )
            vectors["trials"] = response.totals(frame, distribution.support.is_discrete)
            counted = _counted(vectors, frame.index)
    else:
        frame = frame.drop(columns=taken) if taken else frame
        require_size(*frame.shape)
        if not columns.all_numeric(frame):
            model = Model.of_columns(frame.columns, intercept)

    if model is None:
        encoder = Encoder(frame.columns, table.has_names, missing)
        design, keep = _numeric_rows(frame, [*vectors.values()], counted, missing)
        offset = np.zeros(len(design))
    else:
        values = model.read(frame)
        keep = _complete([*values.values(), *vectors.values()], counted, frame.index, missing)
        encoder = TermEncoder.learn(model, values, keep, table.has_names, missing)
        design = encoder.design(values, keep, frame.index)
        offset = encoder.total_offset(values, keep)
    if design.shape[1] == 0 and not (is_formula and intercept):
        raise ValueError("there are no predictors")
    outcome = vectors.pop("y").at(keep)
    kept = {role: vector.at(keep).vector() for role, vector in vectors.items()}
    index = frame.index if keep.all() else frame.index[keep]
    counts = _counts(kept.get("frequency_weights"), index)
    y, event = read_response(distribution, outcome)
    precisions = _precisions(kept.get("inverse_variance_weights"), index, design.shape[1])
    if "trials" in kept:
        precisions = kept["trials"]
    elif has_trials(distribution) and not distribution.is_own and (y % 1).any():
        counts, precisions = np.ones(len(y)), counts * precisions  # as in R, these count trials
    require_possible(distribution, y, precisions, outcome.name, index)
    require_logged(distribution, offset := offset + kept.get("offset", 0))
    return Observations(
        X=design,
        y=y,
        counts=counts,
        precisions=precisions,
        index=index,
        dropped=frame.index[counted & ~keep],
        response=str(outcome.name),
        intercept=intercept,
        encoder=encoder,
        offset=offset,
        distribution=distribution,
        event=event,
        given_offset=given_offset,
    )


def offset_of(data: Observations, new: Any, frame: pd.DataFrame, given: Any) -> np.ndarray:
    """The whole offset of new rows: as given, or else from where `fit` found its own."""
    if given is not None:
        return by_row(given, "offset", new) + np.zeros(len(frame))
    if data.given_offset is True:
        words = "the fit had an offset, and these rows have none: they are predicted at offset=0"
        warnings.warn(words, stacklevel=4)
    named = by_row(data.given_offset, "offset", new) if isinstance(data.given_offset, str) else 0
    return data.encoder.offset(frame) + named


def by_row(given: Any, role: str, new: Any) -> np.ndarray:
    """A number, a vector or the name of a column, as a number for each new row."""
    if np.ndim(given) == 0 and not isinstance(given, str):
        return np.asarray(given, float)
    return Values.of(_line_up(given, role, _indexed(as_table(new), [given]))).numbers()[:, 0]


def _indexed(table: Table, vectors: list[Any]) -> pd.DataFrame:
    """A table without row labels borrows those of the first Series beside it."""
    frame = table.frame
    labelled = [v for v in vectors if isinstance(v, pd.Series) and len(v) == len(frame)]
    return frame.set_axis(labelled[0].index) if labelled and not table.has_index else frame


def _line_up(vector: Any, role: str, frame: pd.DataFrame) -> pd.Series:
    if isinstance(vector, str):
        require_columns(frame, [vector])
        return frame[vector]
    if isinstance(vector, np.ndarray) and vector.shape == (len(frame),):
        return pd.Series(vector, frame.index, name=role, copy=False)
    if role != "y" and (np.isscalar(vector) or getattr(vector, "shape", None) == ()):
        return pd.Series(float(vector), frame.index, name=role)
    table = as_table(vector)
    if table.frame.shape[1] != 1 or not (table.has_index or len(table.frame) == len(frame)):
        raise ValueError(f"X has {len(frame)} rows, but {role} has shape {np.shape(vector)}")
    column = table.frame.iloc[:, 0]
    column = column if table.has_names else column.rename(role)
    if not table.has_index:
        return column.set_axis(frame.index)
    if not column.index.equals(frame.index):
        _require_same_labels(column.index, frame.index, role)
        return column.reindex(frame.index)
    return column


def _require_same_labels(theirs: pd.Index, ours: pd.Index, role: str) -> None:
    unmatched = theirs.symmetric_difference(ours, sort=False)
    if len(unmatched):
        cause = f"only one of them has the rows {listed(unmatched, 5)}"
    elif not (theirs.is_unique and ours.is_unique):
        cause = "their labels repeat, and differ in order or number"
    else:
        return
    raise ValueError(
        f"the indexes of X and {role} do not line up: {cause}. To match rows by position, pass "
        f"{role}.to_numpy()"
    )


def _counted(vectors: dict[str, Values], index: pd.Index) -> np.ndarray:
    """False for each row of weight zero, which is no row at all."""
    counted = np.ones(len(index), dtype=bool)
    for role in vectors.keys() - {"y", "offset"}:
        weights = vectors[role].numbers()[:, 0]
        if (weights < 0).any():
            raise ValueError(f"{role} has a negative value in row {index[weights < 0][0]}")
        counted &= weights != 0
    if not counted.any():
        raise ValueError("every weight is zero" if len(index) else "the table has no rows")
    return counted


def _numeric_rows(
    frame: pd.DataFrame, vectors: list[Values], counted: np.ndarray, missing: Missing
) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the complete rows of a table of numbers, and their mask."""
    X = frame.to_numpy(dtype=float, na_value=np.nan)
    finite = np.isfinite(X).all()  # the usual case, which one pass settles
    gappy = [] if finite else [Values.of(frame[c]) for c in frame.columns[np.isnan(X).any(axis=0)]]
    keep = _complete(gappy + vectors, counted, frame.index, missing)
    X = X.copy() if keep.all() else X[keep]  # the caller may change their own
    return X if finite else columns.require_finite(X, frame.index[keep], frame.columns), keep


def _complete(
    values: list[Values], counted: np.ndarray, index: pd.Index, missing: Missing
) -> np.ndarray:
    """The counted rows that have no gap."""
    incomplete = counted & np.any([found.gaps for found in values], axis=0)
    if missing == "raise" and incomplete.any():
        row = int(incomplete.argmax())
        cause = next(found.describe_gap(row) for found in values if found.gaps[row])
        raise ValueError(
            f"row {index[row]}, {cause}; to leave out such rows ({incomplete.sum()} in all), pass "
            "missing='drop' or --drop-missing"
        )
    if (incomplete == counted).all():
        raise ValueError("there are no complete rows with a weight above zero")
    return counted & ~incomplete


def _counts(weights: np.ndarray | None, index: pd.Index) -> np.ndarray:
    if weights is None:
        return np.ones(len(index))
    if weights.sum() < min(2, len(weights)):
        raise ValueError(
            f"frequency weights count rows, but these sum to {weights.sum():.3g}: scale them to "
            "the number of rows, or for precisions use inverse_variance_weights"
        )
    return weights


def _precisions(weights: np.ndarray | None, index: pd.Index, width: int) -> np.ndarray:
    """Refuse a few rows so precise that the others, which the fit needs, are lost in rounding."""
    if weights is None:
        return np.ones(len(index))
    needed = np.sort(weights)[-1 - min(width + 1, len(weights) // 2)]
    if weights.max() / MAX_PRECISION_RATIO > needed:
        raise ValueError(
            f"inverse_variance_weights has {weights.max():.3g} in row {index[weights.argmax()]} "
            f"but at most {needed:.3g} in most rows, which is over the limit of "
            f"{MAX_PRECISION_RATIO:.0e} times: a ratio of 1e8 already pins the fit to a row"
        )
    return weights
