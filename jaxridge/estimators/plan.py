"""Estimators made ready to run: grouped by base, with users' rules pinned down."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxridge.bases.base import Base, LeastSquares, MFit, fit_base, is_kinked, require_more_rows
from jaxridge.bases.penalised import Penalised
from jaxridge.bases.status import succeeded
from jaxridge.engine.derivatives import guarded
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.tracing import trace, trace_hash
from jaxridge.estimators.canonical import Canonical, canonical_form
from jaxridge.estimators.catalogue import Estimators, OneEstimator, is_built_in, is_single, resolve
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.penalised import solve_penalised
from jaxridge.estimators.shrink import Options, Shrinkage, Solution, shrink


@pytree
@dataclasses.dataclass(frozen=True)
class _Group:
    """The estimators that share a base."""

    base: Base | Penalised
    rules: list[Shrinkage | None]
    options: Options = dataclasses.field(metadata=STATIC)

    def __call__(self, X: Array, y: Array) -> tuple[list[Solution], MFit]:
        return guarded(_run_group, (X, y), self)[0]


def _run_group(data: tuple[Array, Array], group: _Group) -> tuple[Any, Array, Array]:
    if isinstance(group.base, Penalised):
        solution, fit = solve_penalised(*data, group.base, group.options)
        solutions = [solution] * len(group.rules)
    else:
        fitted = fit_base(*data, group.base)
        solutions, fit = shrink(fitted, group.rules, group.options), fitted.fit
    failed, kinked = _troubles(group.base, [solution.status for solution in solutions])
    return (solutions, fit), failed, kinked


@jax.jit
def _troubles(base: Base, statuses: list[Array]) -> tuple[Array, Array]:
    return ~jnp.all(succeeded(jnp.stack(statuses))), is_kinked(base, statuses[0])


@pytree
@dataclasses.dataclass(frozen=True)
class Plan:
    """Estimators made ready for data of one shape: a pytree that `jit` takes as an argument."""

    groups: list[_Group]
    places: tuple[tuple[int, int], ...] = dataclasses.field(metadata=STATIC)
    single: bool = dataclasses.field(metadata=STATIC)

    def __call__(self, X: Array, y: Array) -> Solution:
        """Solve one data set."""
        by_group = [group(X, y)[0] for group in self.groups]
        solutions = [by_group[group][rule] for group, rule in self.places]
        return solutions[0] if self.single else _stack(solutions)

    def each(self, X: Array, Y: Array) -> Solution:
        """Solve for each row of Y, with one X or an X each."""
        return jax.vmap(self, (None if X.ndim == 2 else 0, 0))(X, Y)

    def explain(self, X: Array, y: Array) -> tuple[Solution, MFit]:
        """The solution of a plan's only estimator, and its base fit."""
        (group,) = self.groups
        (solution,), fit = group(X, y)
        return solution, fit


@jax.jit
def _stack(solutions: list[Solution]) -> Solution:
    return jax.tree.map(lambda *fields: jnp.stack(fields), *solutions)


def make_plan(estimators: Estimators, shape: tuple[int, ...], dtype: Any, options: Options) -> Plan:
    """Group estimators by base, and pin down what users' rules compute at this moment."""
    if not 0 <= options.unpenalized < shape[1]:
        raise ValueError(f"unpenalized must be from 0 to {shape[1] - 1}, not {options.unpenalized}")
    groups: list[_Group] = []
    keys, places = [], []
    for estimator in resolve(estimators):
        if not isinstance(estimator.base, Penalised):
            require_more_rows(*shape)
        elif shape[0] < options.unpenalized + 2:
            raise ValueError(f"n = {shape[0]} is too few rows to cross-validate a penalty")
        key = _identity(estimator.base)
        if key not in keys:
            keys.append(key)
            groups.append(_Group(estimator.base, [], options))
        index = keys.index(key)
        places.append((index, len(groups[index].rules)))
        groups[index].rules.append(_rule(estimator, shape, dtype, options))
    return Plan(groups, tuple(places), is_single(estimators))


def _identity(base: Base | Penalised) -> Any:
    """Equal for bases that are surely the same fit. Traced numbers are told apart by identity."""
    numbers, structure = jax.tree.flatten(base)
    return structure, [x if isinstance(x, int | float) else ("array", id(x)) for x in numbers]


def _rule(
    estimator: Estimator, shape: tuple[int, ...], dtype: Any, options: Options
) -> Shrinkage | None:
    if not estimator.shrinks:
        return None
    if is_built_in(estimator):
        return Partial(estimator.shrinkage)
    # As arguments, a fixed k and q can change without a new compilation.
    fixed = {
        part: jnp.asarray(value, dtype)
        for part in ("k", "q")
        if not callable(value := getattr(estimator, part))
    }

    def shrinkage(fixed: dict[str, Any], c: Canonical) -> tuple[Array, Array, Array]:
        return dataclasses.replace(estimator, **fixed).shrinkage(c)

    traced = trace(shrinkage, fixed, _example_form(shape, dtype, options.unpenalized))
    return Partial(_call, traced, fixed)


def _call(function: Any, *args: Any) -> Any:
    return function(*args)


@functools.lru_cache(256)
def _example_form(shape: tuple[int, ...], dtype: Any, unpenalized: int) -> Canonical:
    """The shapes of a canonical form, which are the same on every base."""

    def form(X: Array, y: Array) -> Canonical:
        fitted = fit_base(X, y, LeastSquares())
        return canonical_form(fitted.basis.r[unpenalized:, unpenalized:], fitted)

    return jax.eval_shape(form, *(jax.ShapeDtypeStruct(s, dtype) for s in (shape, shape[:1])))


def fingerprint(estimator: OneEstimator, n: int, p: int) -> str:
    """A digest that changes when the estimator's results on (n, p) data could."""
    (resolved,) = resolve(estimator)
    if not resolved.shrinks:
        return str(resolved.base)
    example = _example_form((n, p), jnp.result_type(float), 0)
    return f"{resolved.base} {trace_hash(resolved.shrinkage, example)}"
