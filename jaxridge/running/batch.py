"""Many data sets at once, from and to NumPy, in float64, on every core or device."""

import contextlib
import math
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.bases.base import MFit, Options
from jaxridge.bases.rows import Rows
from jaxridge.distributions.catalogue import as_distribution
from jaxridge.engine.unstable import float64
from jaxridge.estimators.catalogue import Estimators, OneEstimator, is_single, resolve
from jaxridge.estimators.plan import Plan, make_plan
from jaxridge.estimators.shrink import Solution
from jaxridge.running.launch import launch
from jaxridge.running.memory import Splitter
from jaxridge.running.progress import show_progress
from jaxridge.running.sizes import launch_size, padded_rows, work
from jaxridge.running.workers import devices, run_in_parallel, working_on

MOST_REPEATED = 200_000_000  # numbers, where users' code needs rows written out
_BY_ROW = ("weights", "trust")

Found = tuple[Any, dict[str, Any]]  # an `Outcome` (B, E, ...), and details of the first one's base


def solve_batch(
    X: ArrayLike,
    Y: ArrayLike,
    estimators: Estimators,
    *,
    weights: ArrayLike | None = None,
    unpenalized: int = 0,
    standardize: bool = False,
    distribution: Any = "normal",
    link: Any = None,
    offset: ArrayLike | None = None,
) -> Solution:
    """`solve` for each row of Y (B, n), with a shared X (n, p) or one each (B, n, p).

    `weights` and `offset` are (n,) or (B, n); zero weights give the data sets different numbers of
    rows. The fields are NumPy arrays: `coef` is (B, p) for one estimator and (B, E, p) for a
    sequence. The work is in float64 whatever JAX's global flag says, and in bounded memory.
    """
    solution, _ = run(
        estimators,
        _as_batch(X, Y, weights, offset),
        Options(unpenalized, standardize, as_distribution(distribution, link)),
    )
    return (
        Solution(*(x[:, 0] for x in solution.solution))
        if is_single(estimators)
        else solution.solution
    )


def explain_batch(
    X: ArrayLike,
    Y: ArrayLike,
    estimator: OneEstimator,
    *,
    weights: ArrayLike | None = None,
    unpenalized: int = 0,
    standardize: bool = False,
    distribution: Any = "normal",
    link: Any = None,
    offset: ArrayLike | None = None,
) -> tuple[Solution, MFit]:
    """As `solve_batch` with one estimator, and each data set's base fit, with its covariance."""
    if len(resolve(estimator)) > 1:
        raise ValueError("explain_batch takes one estimator")
    batch, options = (
        _as_batch(X, Y, weights, offset),
        Options(unpenalized, standardize, as_distribution(distribution, link)),
    )
    solution, details = run(estimator, batch, options, MFit._fields)
    return Solution(*(x[:, 0] for x in solution.solution)), MFit(**details)


def run(
    estimators: Estimators, batch: Rows, options: Options, details: tuple[str, ...] = ()
) -> Found:
    """Solve `Rows` of NumPy arrays, which have a leading axis, of length 1 for what is shared."""
    counts, (_, n, p) = batch.counts, batch.X.shape
    with float64():
        plan = plan_for(estimators, n, p, options, weighted=counts is not None and n == p)
        if not plan.takes_weights and counts is not None:
            if (counts % 1 == 0).all():
                return _run_repeated(estimators, batch, options, details)
            plan = plan_for(estimators, n, p, options, weighted=True)
    if counts is not None and ((counts == 0) | (counts == 1)).all():
        batch = batch._replace(counts=counts.astype(bool))  # which the medians take faster
    return _run_in_launches(plan, batch, details)


def plan_for(
    estimators: Estimators, n: int, p: int, options: Options, weighted: bool = False
) -> Plan:
    """The plan for float64 data of this shape. Call it with 64-bit floats enabled."""
    X, y = (np.broadcast_to(0.0, shape) for shape in ((n, p), (n,)))
    return make_plan(estimators, Rows(X, y, y if weighted else None), options)


def _run_in_launches(plan: Plan, batch: Rows, details: tuple[str, ...]) -> Found:
    count, (designs, n, p) = len(batch.y), batch.X.shape
    shared = designs == 1 and (batch.counts is None or len(batch.counts) == 1)
    numbers = n * (1 if shared else p) + p * (p + len(plan.layout.places))
    among, splitter = devices(work(count, n, p)), Splitter()
    share, size = launch_size(count, n, p, numbers, among)
    rows = padded_rows(size, n, p) if plan.takes_weights else n
    if plan.takes_weights and batch.counts is None:
        batch = batch._replace(counts=np.ones((1, n), bool))

    def padded(data: np.ndarray, members: slice, size: int, may_share: bool) -> np.ndarray:
        """With rows of weight zero, and members of zeros, whose fits end at once."""
        is_shared = may_share and len(data) == 1
        part = data if is_shared else data[members]
        shape = 1 if is_shared else size, rows, *data.shape[2:]
        dtype = bool if data is batch.counts and data.dtype == bool else float
        if part.shape == shape:
            return np.asarray(part, dtype)
        whole = _aligned(shape, dtype)
        whole[: len(part), :n], whole[: len(part), n:], whole[len(part) :] = part, 0, 0
        return whole

    def one_launch(members: slice, size: int) -> tuple[slice, Found]:
        part = jax.tree.map(lambda x: padded(x, members, size, True), batch._replace(y=None))
        part = part._replace(y=padded(batch.y, members, size, False))
        solution, (fit, *_) = launch(plan, part, details)
        real = len(batch.y[members])
        return members, jax.tree.map(lambda x: np.asarray(x)[:real], (solution, fit))

    def one_share(first: int) -> list[tuple[slice, Found]]:
        def in_parts(most: int) -> list[tuple[slice, Found]]:
            stop = min(first + share, max(1, count))
            return [
                one_launch(np.s_[i : min(i + most, stop)], most) for i in range(first, stop, most)
            ]

        return splitter.run(in_parts, size)

    def alone() -> Any:
        with working_on(among[0]):
            return [one_share(0)]

    firsts, found = range(0, max(1, count), share), None
    with show_progress("Fitting", len(firsts)) as advance:
        for parts in run_in_parallel(one_share, firsts, among) if len(firsts) > 1 else alone():
            for members, part in parts:
                found = found or jax.tree.map(
                    lambda x: np.empty((count, *x.shape[1:]), x.dtype), part
                )
                for whole, values in zip(*map(jax.tree.leaves, (found, part)), strict=True):
                    whole[members] = values
            advance()
    solution, fit = found  # type: ignore[misc]
    return solution, {name: x[:, :n] if name in _BY_ROW else x for name, x in fit.items()}


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line, which XLA on a CPU reads without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _run_repeated(
    estimators: Estimators, batch: Rows, options: Options, details: tuple[str, ...]
) -> Found:
    """For users' code that knows nothing of weights: write each row out as often as it counts."""
    members, (n, p) = len(batch.y), batch.X.shape[1:]
    X, counts = (
        np.broadcast_to(batch.X, (members, n, p)),
        np.broadcast_to(batch.counts, (members, n)),
    )
    if np.minimum(counts, MOST_REPEATED + 1.0).sum() * p > MOST_REPEATED:  # no sum can overflow
        raise ValueError(
            "a base function, or a rule that reads the rows, gets them repeated as the weights "
            f"say, and that is over the limit of {MOST_REPEATED:,} numbers"
        )
    counts = counts.astype(int)
    totals, parts = counts.sum(axis=1), []
    for total in np.unique(totals):
        alike = np.flatnonzero(totals == total)[:, None]
        rows = np.array([np.repeat(np.arange(n), counts[i]) for i in alike[:, 0]], int)
        by_row = jax.tree.map(lambda x: np.broadcast_to(x, counts.shape), batch[3:])
        picked = (None if x is None else x[alike, rows] for x in by_row)
        repeated = Rows(X[alike, rows], batch.y[alike, rows], None, *picked)
        solution, fit = (run if total > p else _run_short)(estimators, repeated, options, details)
        last_copy = np.maximum(counts[alike[:, 0]].cumsum(axis=1) - 1, 0)
        for name in fit.keys() & _BY_ROW:
            fit[name] = np.take_along_axis(fit[name], last_copy, 1) * (counts[alike[:, 0]] > 0)
        parts.append((solution, fit))
    order = np.argsort(np.argsort(totals, kind="stable"))
    return jax.tree.map(lambda *fields: np.concatenate(fields)[order], *parts)


def _run_short(
    estimators: Estimators, batch: Rows, options: Options, details: tuple[str, ...]
) -> Found:
    """For no more rows than columns. An estimator that refuses so few gives `TOO_FEW_ROWS`."""
    members, n, p = batch.X.shape

    def alone(estimator: OneEstimator) -> Found:
        with contextlib.suppress(ValueError):  # any other fault showed when all rows were planned
            if n:
                return run(estimator, batch, options, details)
        nothing = np.zeros((members, p + 1))
        no_rows = Rows(np.zeros((1, p + 1, p)), nothing, nothing[:1])
        return run("OLS", no_rows, options, details)

    solutions, fits = zip(*map(alone, resolve(estimators)), strict=True)
    return jax.tree.map(lambda *fields: np.concatenate(fields, axis=1), *solutions), fits[0]


def _as_batch(
    X: ArrayLike, Y: ArrayLike, weights: ArrayLike | None, offset: ArrayLike | None
) -> Rows:
    designs, responses = np.asarray(X), np.asarray(Y)
    fits = responses.ndim == 2 and designs.shape[:-1] in (responses.shape, responses.shape[1:])
    if not fits or 0 in designs.shape[-2:]:
        raise ValueError(
            "Y must have shape (B, n) and X shape (n, p) or (B, n, p), "
            f"not {responses.shape} and {designs.shape}"
        )
    if any(np.iscomplexobj(np.asarray(x)) for x in (designs, responses, weights)):
        raise ValueError("X, Y and the weights must be real, not complex")
    counts: Any = None if weights is None else np.asarray(weights, float)
    if counts is not None:
        if counts.shape not in (responses.shape, responses.shape[1:]):
            raise ValueError(
                f"weights must have shape (n,) or Y's {responses.shape}, not {counts.shape}"
            )
        if not (valid := (counts >= 0) & (counts < np.inf)).all():
            raise ValueError(
                f"weights must be finite and not negative, but one is {counts[~valid][0]}"
            )
        counts = np.atleast_2d(counts)
    if offset is not None and np.shape(offset) not in (responses.shape, responses.shape[1:]):
        raise ValueError(
            f"offset must have shape (n,) or Y's {responses.shape}, not {np.shape(offset)}"
        )
    known = None if offset is None else np.atleast_2d(np.asarray(offset, float))
    return Rows(designs if designs.ndim == 3 else designs[None], responses, counts, known)
