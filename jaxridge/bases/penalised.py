"""M-ridge: the penalty stands inside the robust loss, so any number of columns can be fitted."""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag

from jaxridge.bases.active_set import Trial, active_set, clipped_root, noise_of
from jaxridge.bases.adaptive.base import Adaptive
from jaxridge.bases.base import Base, BaseResult, MFit, Options
from jaxridge.bases.irls import EXACT_ROW, equations_of, irls, judge
from jaxridge.bases.losses import Bisquare, Huber, require_positive
from jaxridge.bases.penalised_glm import PenalisedGlm
from jaxridge.bases.penalty import Penalising, centre, require_penalties
from jaxridge.bases.quasi_likelihood import QuasiLikelihood
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD, Mad
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.decompositions import svd
from jaxridge.engine.linalg import LARGEST_ELIMINATION, dot
from jaxridge.engine.normal_equations import normal_equations
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.sharding import varying_with

GRID = np.logspace(2, -7, 24)  # the candidates for k, as multiples of X'X's trace ÷ min(n, p)
FOLDS = 5
INTERPOLATING = 0.01  # at this share of the held-out errors, the scale says a lower k is moot


@pytree
@dataclasses.dataclass(frozen=True)
class Penalised(Penalising):
    """The root of X'·sψ(r/s) = kβ, with Huber's ψ at c and the MAD scale s.

    k is a number, or one for each penalised column. Unless it is given, it is the one with the
    smallest robust error in five-fold cross-validation.
    """

    k: Any = None
    c: Any = 1.345

    def __post_init__(self) -> None:
        require_positive(self, "c")
        if isinstance(self.k, numbers.Real | list | tuple | np.ndarray):
            if not np.all(np.asarray(self.k) >= 0):
                raise ValueError(f"Penalised's k must not be negative, but is {self.k}")
            if isinstance(self.k, list | tuple):
                object.__setattr__(self, "k", np.asarray(self.k, float))

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """Each fold needs a row to spare, and each penalised column a k."""
        require_penalties(0 if self.k is None else self.k, p, options)
        if n < options.unpenalized + 2:
            raise ValueError(f"n = {n} is too few rows to cross-validate a penalty")

    def under(self, distribution: Distribution) -> Base:
        """The robust quasi-likelihood fit with a given penalty, or else the default."""
        if self.k is None:
            return Adaptive(distribution=distribution)
        return PenalisedGlm(QuasiLikelihood(self.c, distribution=distribution), self.k)

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Choose k, search for the root, and solve the linear equations that hold around it."""
        columns, (n, p), c = centre(rows, options), rows.X.shape, self.c
        first, design, axes = columns.first, columns.design, None
        # With few columns, many data sets are fitted side by side, and more steps cost less.
        is_small = p < n and p <= LARGEST_ELIMINATION
        if is_small and (self.k is None or self.k.ndim == 0):
            axes = _principal_axes(*lax.stop_gradient((rows, design[:, first:])))
            design = dot(design, axes)
        is_finite = jnp.all(jnp.isfinite(rows.y))  # if not, no search should spend steps on it
        centred = rows._replace(X=design, y=jnp.where(is_finite, rows.y, 0))
        search = functools.partial(_reweighted if is_small else active_set, c=lax.stop_gradient(c))
        start = _start(centred, with_coef=is_small)
        k = _cross_validated(search, centred, first, start) if self.k is None else self.k

        form = normal_equations(design, first, k)
        found = search(form, centred, start=start)
        root, scale = clipped_root(form, rows, c, found)
        errors, is_singular = form.unit * root.residuals, columns.singular | root.is_singular
        errors = jnp.where(is_finite, errors, jnp.nan)
        noise = noise_of(form, rows, errors, jnp.maximum(scale, found.scale))
        # Had the search clipped the wrong rows, the two scales would differ.
        agrees = jnp.abs(scale - found.scale) <= 0.05 * scale + EXACT_ROW * noise
        converged = found.converged & agrees
        found = found._replace(scale=jnp.where(converged, scale, found.scale), converged=converged)
        status, weights, _, residuals = judge(
            rows, Huber(c), errors, found, noise, is_singular, first
        )
        coef = columns.restore(root.coef if axes is None else dot(axes, root.coef))
        absent, kinked = jnp.nan * scale, status == Status.EXACT_FIT.value
        fit = MFit(coef, found.scale, found.steps, status, absent, weights, absent, absent)
        return columns.conclude(rows, fit, k, residuals, kinked=kinked)


def _principal_axes(rows: Rows, penalised: Array) -> Array:
    """A rotation that leaves the penalty as it is, and makes the penalised columns orthogonal."""
    axes = svd(dot(rows.times(penalised).T, penalised))[0]
    return block_diag(jnp.eye(rows.X.shape[1] - len(axes), dtype=axes.dtype), axes)


def _start(rows: Rows, with_coef: bool) -> Trial:
    guess, coef = rows.mean(jnp.abs(rows.y)), jnp.zeros_like(rows.X[0]) if with_coef else None
    start = Trial(jnp.zeros_like(rows.y), guess, (guess < 0).astype(jnp.int32), guess < 0, coef)
    return lax.stop_gradient(start)


def _reweighted(form: Any, rows: Rows, c: Array, start: Trial) -> Trial:
    """The root that IRLS reaches. Derivatives do not pass through."""
    form, rows = lax.stop_gradient((form, rows))
    lengths = form.importance(rows.counts)
    equations = equations_of(rows, jnp.ones_like(lengths), Huber(c), Mad())
    equations = equations._replace(penalty=form.penalties / lengths**2)
    root = irls(form.X / lengths, equations, start.coef * lengths, start.scale)
    coef = root.coordinates / lengths
    return Trial(form.residuals(coef, rows.y), root.scale, root.steps, root.converged, coef)


class _Candidate(NamedTuple):
    """One fold's fit on the way down the grid."""

    k: Array
    fit: Trial
    errors: Array
    is_final: Array  # it all but interpolates, or stands in for one that failed


def _cross_validated(search: Callable[..., Trial], rows: Rows, first: int, start: Trial) -> Array:
    """The k of the grid with the least robust error. It keeps its ratio to X'X's trace."""
    trace, eps = jnp.sum(rows.sum(rows.X[:, first:] ** 2)), jnp.finfo(rows.y.dtype).eps
    typical = jnp.where(trace > 0, trace, 1) / jnp.minimum(rows.n, rows.X.shape[1])
    grid = GRID if start.coef is not None else GRID[1000 * eps < GRID]  # which rounding would hide
    rows, ks = lax.stop_gradient((rows, typical * grid.astype(rows.y.dtype)))
    form = normal_equations(rows.X, first, ks[-1])

    def errors_along_grid(train: Array, test: Array) -> Array:
        def descend(last: _Candidate, k: Array) -> tuple[_Candidate, Array]:
            """Fit from the last k's root. A path that has ended repeats its last fit, in a step."""
            at = form.at(jnp.where(last.is_final, last.k, k))
            fit = search(at, rows._replace(counts=train), start=last.fit)
            errors = jnp.abs(fit.residuals)
            held_out = rows._replace(counts=test).median_size(errors)
            new = _Candidate(k, fit, errors, fit.scale < INTERPOLATING * held_out)
            is_valid = ~last.is_final & fit.converged & ~jnp.any(jnp.isnan(errors))
            lasting = jnp.where(last.is_final, last.errors, jnp.inf)
            kept = last._replace(errors=lasting, is_final=~start.converged)
            now = jax.tree.map(functools.partial(jnp.where, is_valid), new, kept)
            return now, now.errors

        unfitted = _Candidate(ks[0], start, jnp.full_like(rows.y, jnp.inf), start.converged)
        return lax.scan(descend, varying_with(unfitted, rows), ks)[1].T

    train, test = _folds(rows)
    errors = lax.map(lambda fold: errors_along_grid(*fold), (train, test)).reshape(-1, len(ks))
    tested = Rows(errors, errors[:, 0], test.ravel())
    scale = jnp.min(tested.median_size(errors)) / NORMAL_MAD
    best = jnp.argmin(tested.sum(Bisquare().chi(errors / scale)))
    return typical * jnp.asarray(grid, typical.dtype)[best]


def _folds(rows: Rows) -> tuple[Array, Array]:
    """Training and test weights. Were the rows repeated, each fold would test every fifth.

    A remainder is never tested.
    """
    counts = rows.times(jnp.ones(len(rows.y), rows.y.dtype))
    folds = jnp.minimum(FOLDS, jnp.floor(rows.n)).astype(counts.dtype)
    ends = jnp.minimum(jnp.cumsum(jnp.pad(counts, (1, 0))), rows.n - rows.n % folds)
    fold = jnp.arange(FOLDS, dtype=counts.dtype)[:, None]
    test = jnp.diff((fold < folds) * (ends // folds + jnp.clip(ends % folds - fold, 0, 1)))
    kind = bool if rows.counts is None else rows.counts.dtype
    return jnp.maximum(counts - test, 0).astype(kind), test.astype(kind)
