"""One launch: a plan on a batch of data sets, on one device.

Each base and each list of rules is a program of its own. So a new rule compiles only itself, once
for all n, and any list of estimators reuses the bases that have run before.
"""

import dataclasses
import functools
from typing import Any

import jax
from jax import Array

from jaxridge.bases.rows import Rows
from jaxridge.engine.batching import map_sharing
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.estimators.canonical import Canonical, canonical_form, shrunken_block
from jaxridge.estimators.pinning import PinnedRule
from jaxridge.estimators.plan import Group, Layout, Plan
from jaxridge.estimators.shrink import Outcome, shrink_form, unshrunk
from jaxridge.running.programs import run_compiled
from jaxridge.running.sizes import is_slight

Details = dict[str, Array]


@pytree
@dataclasses.dataclass(frozen=True)
class _Wanted:
    form: bool = dataclasses.field(metadata=STATIC)
    rows: bool = dataclasses.field(metadata=STATIC)
    details: tuple[str, ...] = dataclasses.field(metadata=STATIC)


def launch(plan: Plan, batch: Rows, details: tuple[str, ...] = ()) -> tuple[Outcome, list[Details]]:
    """The solutions (B, E, ...), and for each estimator the wanted details of its base.

    y is (B, n). X and the counts have a leading axis too, of length 1 if the members share them,
    and so may a detail. A detail is a field of `MFit` or `BaseResult`, or `trust`. Call it in
    `working_on` a device, where the results stay, and under a `Splitter`.
    """
    quick = is_slight(len(batch.y), *batch.X.shape[1:])
    run = functools.partial(run_compiled, divisible=len(batch.y) > 1)
    parts, explanations = {}, []
    for number, group in enumerate(plan.groups):
        rules = [*group.built_in, *group.own]
        wanted = _Wanted(bool(rules), any(rule.reads_rows for rule in rules), details)
        bare = Group(group.base, group.options)
        base, form, explanation = run(_fit, bare, wanted, batch, quick=quick and bare.base.is_light)
        parts[number, 0] = base
        explanations.append(explanation)
        for part, alike in enumerate((group.built_in, group.own), start=1):
            if alike:
                seen = form if any(rule.reads_rows for rule in alike) else form.without_rows()
                parts[number, part] = run(_shrink, alike, base, seen, quick=quick)
    places = plan.layout.places
    if len(places) == 1 and plan.layout.stand_ins == places:
        solution = parts[places[0][:2]]
    else:
        solution = run_compiled(_lay_out, plan.layout, parts, quick=quick)
    return solution, [explanations[group] for group, _, _ in places]


def _fit(group: Group, wanted: _Wanted, batch: Rows) -> tuple[Outcome, Canonical | None, Details]:
    def one(rows: Rows) -> Any:
        result = group.fit(rows)
        frame = result.frame if wanted.rows else result.frame.without_rows()
        form = canonical_form(shrunken_block(frame)[0], frame) if wanted.form else None
        known = result.fit._asdict() | {"trust": result.frame.trust}
        details = {n: known[n] if n in known else getattr(result, n) for n in wanted.details}
        return unshrunk(result), form, details

    base, form, details = map_sharing(one, batch)
    return _for_each(len(batch.y), base), form, details


def _shrink(rules: list[PinnedRule], base: Outcome, form: Canonical) -> Outcome:
    return _for_each(
        len(base.k), map_sharing(lambda own, c: shrink_form(own, c, rules), base, form)
    )


def _lay_out(layout: Layout, parts: dict[tuple[int, int], Outcome]) -> Outcome:
    return jax.vmap(layout)(parts)


def _for_each(members: int, solution: Outcome) -> Outcome:
    return jax.tree.map(lambda x: jax.numpy.broadcast_to(x, (members, *x.shape[1:])), solution)
