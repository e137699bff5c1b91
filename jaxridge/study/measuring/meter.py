"""Measures made ready to run, and applied to every fit of a launch. Pure JAX."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.status import has_estimate, is_unbounded, succeeded
from jaxridge.engine.identity import digest
from jaxridge.engine.linalg import stored
from jaxridge.engine.tracing import trace
from jaxridge.estimators.shrink import Outcome
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.levels import blaming
from jaxridge.study.measuring.measures import BUILT_IN, Measure
from jaxridge.study.measuring.replication import LEVEL, Replication, field_shapes
from jaxridge.study.measuring.summaries import Totals

_SHARED_RANK = {"X": 2, "X_test": 2, "gram": 2}  # at which these lack the axis of replications
_IN_UNITS = ("coef", "base_coef", "std_error", "margin")
_SAME_K = 1e-9

BASE_DETAILS = ("coef", "covariance", "coef_dof")


class Fits(NamedTuple):
    """Some estimators' fits to the columns as they saw them."""

    solution: Outcome  # (replications, estimators, ...), and then any rules that they fall back on
    usual: Any  # (estimators,) the place of that rule, or -1
    bases: Sequence[Mapping[str, Array]] = ()  # the `BASE_DETAILS`, if a measure reads them
    base_of: Any = None  # (estimators,) the place in `bases`


class Meter(NamedTuple):
    """A measure as it computes now, and the fields that it reads."""

    function: Any
    reads: frozenset[str]


def meter(measure: Measure, cell: Cell) -> Meter:
    """Trace the measure for cells like this one, on no more fields than it reads."""
    # A user's density may hold arrays, of which only the shapes matter here.
    leaves, tree = jax.tree.flatten(field_shapes(cell))
    leaves = [jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in leaves]
    return (_built_in_meter if measure in BUILT_IN.values() else _meter)(measure, tree, *leaves)


def fingerprint(measure: Measure, cell: Cell) -> str:
    """A digest of what the measure computes in cells like this one."""
    if measure in BUILT_IN.values():
        return measure.source
    return digest(meter(measure, cell))


def _meter(measure: Measure, tree: Any, *leaves: Any) -> Meter:
    shapes, reads = tree.unflatten(leaves), set[str]()
    evaluate = functools.partial(_evaluate, measure, reads)
    jax.eval_shape(evaluate, shapes)
    return Meter(trace(evaluate, {name: shapes[name] for name in reads}), frozenset(reads))


_built_in_meter = functools.lru_cache(256)(_meter)


def _evaluate(measure: Measure, reads: set[str], fields: Mapping[str, Any]) -> Array:
    replication = Replication(fields)
    with blaming(f"the measure {measure.name!r}"):
        value = jnp.asarray(measure.function(replication), float)
    if value.shape:
        raise ValueError(f"the measure {measure.name!r} must give one number, not {value.shape}")
    reads |= replication._read
    return value


def measure_fits(
    meters: Sequence[tuple[Any, Mapping[str, None]]],
    parts: Sequence[Fits],
    data: Mapping[str, Any],
    lengths: Array | None,
    first: Array,
    wanted: Array,
) -> tuple[list[Array], Totals]:
    """Each measure's values (estimators, replications), and the sums over the first `wanted`.

    `meters` pairs each function with the fields it reads. One cell's rows of the fits begin at
    `first`, and `lengths` is what its columns were divided by.
    """
    beta = data["beta"]
    own = jax.tree.map(
        lambda *x: lax.dynamic_slice_in_dim(jnp.concatenate(x, axis=1), first, len(beta)),
        *(_fields(fits, beta.shape[1]) for fits in parts),
    )
    if lengths is not None:
        own |= {name: own[name] / lengths[..., None, :] for name in _IN_UNITS}
    estimated = has_estimate(own["status"])
    of_estimator = {name: 0 if name in own else None for name in (*own, *data)}
    of_replication = dict.fromkeys(of_estimator, 0) | {
        name: None
        for name, x in data.items()
        if name in ("cell", "distribution") or x.ndim == _SHARED_RANK.get(name)
    }

    def apply(measure: Any, reads: Mapping[str, None]) -> Array:
        def function(fields: Mapping[str, Any]) -> Array:
            return measure({name: fields[name] for name in reads})

        # With the status, there is something to map over whatever else a measure reads.
        mapped = {"status", *reads}
        for axes in (of_estimator, of_replication):
            function = jax.vmap(function, ({name: axes[name] for name in mapped},))
        values = function({name: (own | dict(data))[name] for name in mapped})
        return jnp.where(estimated, values, jnp.nan).T

    counted = (jnp.arange(len(beta)) < wanted)[:, None]
    error = jnp.where(estimated[..., None], own["coef"] - beta[:, None], jnp.nan)
    bounded = counted & ~is_unbounded(own["status"])
    totals = Totals(
        failures=jnp.sum(counted & ~succeeded(own["status"]), axis=0),
        error=jnp.sum(jnp.where(bounded[..., None], error, 0), axis=0),
        signal=jnp.full(estimated.shape[1], jnp.sum(jnp.where(counted, beta**2, 0))),
        bounded=jnp.sum(bounded, axis=0),
    )
    return [apply(*each) for each in meters], totals


def _fields(fits: Fits, p: int) -> dict[str, Array]:
    """The fits as a `Replication` shows them. The compiler drops what no measure reads."""
    coef, k, q, _, status, d = (x[:, : len(fits.usual)] for x in fits.solution)
    is_usual = jnp.abs(k - fits.solution.k[:, fits.usual]) <= _SAME_K * k

    def of_base(read: Any) -> Array:
        if not fits.bases:
            return jnp.full_like(coef[..., -p:], jnp.nan)
        each = [jnp.broadcast_to(read(base), coef[:, 0].shape)[:, -p:] for base in fits.bases]
        return stored(jnp.stack(each, axis=1)[:, fits.base_of])

    return {
        "coef": coef[..., -p:],
        "intercept": coef[..., 0] if coef.shape[-1] > p else jnp.zeros_like(k),
        "k": k,
        "q": q,
        "d": d,
        "status": status,
        "fell_back": (fits.usual >= 0) & ((k == 0) | is_usual),
        "base_coef": of_base(lambda base: base["coef"]),
        "std_error": of_base(_standard_errors),
        "dof": of_base(lambda base: base["coef_dof"]),
        "margin": of_base(_margins),
    }


def _margins(base: Mapping[str, Array]) -> Array:
    return stored(stored(_critical_value(base["coef_dof"])) * _standard_errors(base))


def _standard_errors(base: Mapping[str, Array]) -> Array:
    return stored(jnp.sqrt(jnp.diagonal(base["covariance"], axis1=1, axis2=2)))


def _critical_value(dof: Array) -> Array:
    """Student's, to about seven digits. JAX has none, but it is smooth in 1 / dof."""
    table = jnp.asarray(_critical_values())
    place = jnp.minimum(1 / dof, 1) * (len(table) - 2)
    below = place.astype(int)
    return table[below] + (place - below) * (table[below + 1] - table[below])


@functools.cache
def _critical_values(steps: int = 4096) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(steps / np.maximum(np.arange(steps + 2), 1e-9), 1 - LEVEL / 2)
