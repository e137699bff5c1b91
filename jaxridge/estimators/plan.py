"""Estimators made ready to run: grouped by base, with users' code pinned down."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.bases.base import Base, BaseResult, MFit, Options, base_under
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status, succeeded
from jaxridge.distributions.catalogue import as_distribution
from jaxridge.engine.derivatives import Flags, guarded
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.sharding import in_mesh_of
from jaxridge.engine.tracing import Traced
from jaxridge.estimators.catalogue import Estimators, resolve
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.pinning import PinnedRule, pin
from jaxridge.estimators.shrink import Outcome, shrink, unshrunk

Place = tuple[int, int, int]  # a group, one of its parts, and a row of that part


@pytree
@dataclasses.dataclass(frozen=True)
class Group:
    """The estimators that share a base. Its parts: the base, built-in rules, own rules."""

    base: Base
    options: Options = dataclasses.field(metadata=STATIC)
    built_in: list[PinnedRule] = dataclasses.field(default_factory=list)
    own: list[PinnedRule] = dataclasses.field(default_factory=list)

    def fit(self, rows: Rows) -> BaseResult:
        """The base's fit. Its constants take the data's type; users' traced code keeps its own."""

        def cast(x: Any) -> Any:
            return x if is_traced(x) else jnp.asarray(x, rows.y.dtype)

        def is_traced(x: Any) -> bool:
            return isinstance(x, Traced)

        base = jax.tree.map(cast, self.base, is_leaf=is_traced)
        if rows.offset is not None and base.is_linear:
            rows = Rows(rows.X, rows.y - rows.offset, rows.counts)
        result = base.fit(rows.present(), self.options)
        if not self.options.shows_covariance:
            return result
        covariance = result.fit.covariance, result.fit.dof
        return result._replace(frame=result.frame._replace(covariance=covariance))


@pytree
@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each estimator's solution stands, and any that stands in where that is not `OK`.

    In a linear model the two are the same estimate, and only the MSE needs the first.
    """

    places: tuple[Place, ...] = dataclasses.field(metadata=STATIC)
    stand_ins: tuple[Place, ...] = dataclasses.field(metadata=STATIC)
    is_linear: bool = dataclasses.field(metadata=STATIC)

    def __call__(self, parts: dict[tuple[int, int], Outcome]) -> Outcome:
        """A row for each estimator, from the groups' parts."""

        def take(places: tuple[Place, ...]) -> Outcome:
            used = sorted({place[:2] for place in places})
            starts = dict(zip(used, np.cumsum([0, *(len(parts[i].k) for i in used)]), strict=False))
            joined = jax.tree.map(lambda *x: jnp.concatenate(x), *(parts[i] for i in used))
            rows = np.array([starts[place[:2]] + place[2] for place in places])
            in_order = np.array_equal(rows, range(len(joined.k)))
            return joined if in_order else jax.tree.map(lambda x: x[rows], joined)

        first = take(self.places)
        if self.stand_ins == self.places:
            return first
        is_ok, direct = first.status == Status.OK.value, take(self.stand_ins)
        chosen = jax.tree.map(lambda x, other: jnp.where(is_ok, x.T, other.T).T, first, direct)
        # Unless the MSE is read, the compiler then drops the unshrunk fit and its eigenvectors.
        return direct._replace(mse=chosen.mse) if self.is_linear else chosen


@pytree
@dataclasses.dataclass(frozen=True)
class Plan:
    """Estimators made ready for data of one shape."""

    groups: list[Group]
    layout: Layout

    @property
    def takes_weights(self) -> bool:
        """Whether all users' code in it is known to be right on weighted or padded rows."""
        return all(
            g.base.takes_weights and all(r.takes_weights for r in g.own) for g in self.groups
        )

    def __call__(self, rows: Rows, explained: bool = False) -> tuple[Outcome, list[MFit | None]]:
        """Solve one data set, differentiably. If `explained`, each estimator's base fit follows."""
        solve = _solve_and_explain if explained else _solve
        with in_mesh_of(rows):
            found = [guarded(solve, rows, group)[0] for group in self.groups]
            parts = {(i, j): part for i, (own, _) in enumerate(found) for j, part in enumerate(own)}
            fits = [found[group][1] for group, _, _ in self.layout.places]
            return _lay_out(self.layout, parts), fits


def _solve_group(rows: Rows, group: Group, explained: bool) -> tuple[Any, Flags]:
    result = group.fit(rows)
    parts = [unshrunk(result)] * 3
    if rules := [*group.built_in, *group.own]:
        shrunken, cut = shrink(parts[0], result.frame, rules), len(group.built_in)
        parts[1:] = (Outcome(*(x[part] for x in shrunken)) for part in (np.s_[:cut], np.s_[cut:]))
    failed = ~jnp.all(succeeded(jnp.concatenate([part.status for part in parts])))
    flags = Flags(failed, result.kinked, has_nan=failed | result.kinked)
    if result.has_nan is not None and not (rules or explained):
        flags = flags._replace(has_nan=result.has_nan)
    return (parts, result.fit if explained else None), flags


_solve = jax.jit(functools.partial(_solve_group, explained=False))
_solve_and_explain = jax.jit(functools.partial(_solve_group, explained=True))
_lay_out = jax.jit(Layout.__call__)


def make_plan(estimators: Estimators, rows: Rows, options: Options) -> Plan:
    """Group estimators by base, and pin down what users' code computes at this moment.

    Only the shapes and types of `rows` matter.
    """
    rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), Rows(*rows[:3]))
    n, p = rows.X.shape
    if not 0 <= options.unpenalized < p:
        raise ValueError(f"unpenalized must be from 0 to {p - 1}, not {options.unpenalized}")
    groups: list[Group] = []
    numbers: dict[Any, int] = {}
    pinned: dict[int, tuple[Base, Base]] = {}  # with the base itself, so that its id stays its own

    def place(estimator: Estimator) -> Place:
        given = estimator.base
        if id(given) not in pinned:
            base = base_under(given, options.distribution)
            base.require_shape(n + (rows.counts is not None), p, options)  # weights may add rows
            pinned[id(given)] = given, base.pinned(rows)
        base = pinned[id(given)][1]
        number = numbers.setdefault(_sameness(base), len(groups))
        if number == len(groups):
            groups.append(Group(base, options._replace(distribution=None)))
        if not estimator.shrinks:
            return number, 0, 0
        rule = pin(estimator, rows, options)
        if rule.reads_covariance:
            showing = options._replace(shows_covariance=True)
            groups[number] = dataclasses.replace(groups[number], options=showing)
        part = 1 if rule.traced is None else 2
        rules = groups[number].built_in if part == 1 else groups[number].own
        rules.append(rule)
        return number, part, len(rules) - 1

    def places(estimator: Estimator) -> tuple[Place, Place]:
        direct = estimator.on(base_under(estimator.base, options.distribution)).without_base_fit()
        first = place(direct if direct is not None and n <= p else estimator)
        return first, first if direct is None or n <= p else place(direct)

    firsts, stand_ins = zip(*map(places, resolve(estimators)), strict=True)
    return Plan(groups, Layout(firsts, stand_ins, as_distribution(options.distribution).is_linear))


def _sameness(base: Base) -> Any:
    """Equal for bases that are surely the same fit. Arrays are told apart by identity."""
    numbers, tree = jax.tree.flatten(base)
    return tree, *(x if isinstance(x, int | float) else ("array", id(x)) for x in numbers)
