"""The engine's forms for a CPU and for a GPU against the plain one, and which form gets compiled.

`JAXRIDGE_CONFORMANCE=kinds` crosses every base with every kind of distribution, as CI does, and
`full` with every distribution.
"""

import contextlib
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxridge as jr
from jaxridge.bases.base import Options
from jaxridge.cli import app
from jaxridge.engine import batching, decompositions, fixed_point, folds, kernels, unstable
from jaxridge.engine.median import middle_sizes
from jaxridge.engine.platform import by_platform, current_form, on_gpu, using_form
from jaxridge.estimators.catalogue import resolve
from jaxridge.running import check, programs
from jaxridge.running.batch import plan_for
from jaxridge.running.check import TOLERANCE, Case, difference

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.skipif(unstable.PLAIN, reason="about the tuned forms"),
]

GEOMETRIC = jr.Distribution(
    "geometric", lambda y, mean, _: y * jnp.log(mean) - (y + 1) * jnp.log1p(mean), "counts"
)
KINDS = {
    "real": ["normal"],
    "binary": ["binomial"],
    "counts": ["negative_binomial", "poisson", "quasipoisson", GEOMETRIC],
    "positive": ["inverse_gaussian", "gamma"],
    "unit": ["beta", "quasibinomial"],
}
BASES = "HKB", "M", "penalised", "adaptive"
EXTENT = os.environ.get("JAXRIDGE_CONFORMANCE")
CROSS = [("MM", "normal", "real")] + [
    (base, distribution, kind)
    for (turn, base), (kind, alike) in itertools.product(enumerate(BASES), KINDS.items())
    for distribution in (alike if EXTENT == "full" else [alike[turn % len(alike)]])
]
# Three layouts against five kinds, so that each base and each kind meets all of them.
LAYOUTS = ("shared", "ragged"), ("each", "ragged"), ("shared", "fractional")
CASES = [Case(*one, *layout) for one, layout in zip(CROSS, itertools.cycle(LAYOUTS))]
# A gradient compiles for longer. These have every base, and every kind.
PAIRS = {"MM real", "HKB unit", "M counts", "M positive", "penalised real", "adaptive binary"}
GRADED = [c for c in CASES if EXTENT == "full" or f"{c.estimator} {c.support}" in PAIRS]
if not EXTENT:
    CASES = GRADED = [Case("M", designs="each", weights="ragged")]
MEMBERS, STEP = 48, 1e-5


def name_of(case):
    return "-".join(getattr(part, "name", part) for part in case)


@contextlib.contextmanager
def quickly_in(form):
    """On a CPU, where this form's speed is of no interest. A GPU's form must really be reached."""
    answers = set()
    with pytest.MonkeyPatch.context() as patch, jax.default_device("cpu"), using_form(form):
        patch.setattr(programs, "CPU_COMPILE", programs.QUICK_COMPILE)
        patch.setattr(folds, "_fold", None)
        for module in (batching, kernels):
            patch.setattr(module, "on_gpu", lambda: answers.add(on_gpu()) or on_gpu())
        if form == "gpu" and EXTENT:  # cases may share a program, which would not ask again
            jax.clear_caches()
            patch.setenv("JAXRIDGE_CACHE", "off")
            patch.setattr(programs, "_slots", type(programs._slots)())
        yield
    assert form != "gpu" or answers == {True}


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_both_forms_give_the_plain_ones_fits(case):
    data = case.data(MEMBERS)
    with quickly_in("plain"):
        plain = case.fit(*data)
    with quickly_in("gpu"):
        assert difference(case.fit(*data), plain) <= TOLERANCE
    with jax.default_device("cpu"):
        assert difference(case.fit(*data), plain) <= TOLERANCE


@pytest.mark.parametrize("case", GRADED, ids=name_of)
def test_a_gpus_form_gives_the_plain_ones_slopes(case):
    def last_coef(along, X, y, weights, change):
        how = {"weights": weights, "unpenalized": 1, "distribution": case.distribution}
        return jr.solve(X + along * change, y, case.estimator, **how).coef[-1]

    X, Y, weights = case.data(MEMBERS)
    change = np.random.default_rng(1).normal(size=X.shape) * [0, 1, 1]
    axis, arguments = 0 if X.ndim == 3 else None, (0.0, X, Y, weights, change)
    each = jax.jit(jax.vmap(jax.grad(last_coef), (None, axis, 0, 0, axis)))
    with quickly_in("gpu"):
        slopes = each.lower(*arguments).compile(programs.QUICK_COMPILE)(*arguments)
    with quickly_in("plain"):
        up, down = (case.fit(X + step * change, Y, weights) for step in (STEP, -STEP))
    expected = (up.coef - down.coef)[:, -1] / (2 * STEP)
    close = np.isclose(slopes, expected, rtol=1e-3, atol=1e-4)[up.status == jr.Status.OK]
    assert close.mean() > 0.95  # a step may cross one of the estimator's corners


@pytest.mark.parametrize("default, n", [("cpu", 21), ("gpu", 23)])
def test_the_form_follows_the_platform_that_is_compiled_for(default, n, monkeypatch):
    def operations(platform, form=None):
        with using_form(form):
            text = fit.trace(*shapes).lower(lowering_platforms=(platform,)).as_text()
        return [text.count(name) for name in ("stablehlo.while", "lapack_", "cusolver_")]

    monkeypatch.setattr(jax, "default_backend", lambda: default)
    fit = jax.jit(jax.vmap(lambda X, y: jr.solve(X, y, "M").coef))
    shapes = [jax.ShapeDtypeStruct(shape, float) for shape in ((50, n, 2), (50, n))]
    platform, form = ("cuda", "gpu") if default == "cpu" else ("cpu", "cpu")
    assert operations(platform) == operations(platform, form) != operations(platform, default)


@pytest.mark.skipif(unstable.call_at_lowering is None, reason="public JAX traces both forms")
def test_the_other_form_is_traced_only_if_it_is_needed():
    traced = []
    which = by_platform(lambda x: traced.append(current_form()) or x * (1 + on_gpu()))
    with jax.default_device("cpu"):
        assert jax.jit(jax.vmap(jax.jit(which)))(np.ones(2)).tolist() == [1, 1]
        assert traced == ["cpu"]
        assert jax.grad(which)(1.0) == 1
        assert jax.jit(lambda y: by_platform(lambda x: x * y * (1 + on_gpu()))(2.0))(3.0) == 6


def test_a_rule_that_iterates_has_one_digest():
    rule = jr.Estimator("mine", k=resolve("TRME2")[0].k)
    first, second = (plan_for(rule, 20, 3, Options()).groups[0].own[0].traced for _ in range(2))
    assert first.program.digest == second.program.digest


def test_a_gpu_takes_several_steps_between_checks_and_refills_its_lanes(monkeypatch):
    def prepare(_data, _lanes):
        return lambda left: (left - 1, left <= 1)

    monkeypatch.setattr(fixed_point, "GPU_WORKING_SET", 1)
    count_down = jax.vmap(lambda start: fixed_point.iterate(prepare, start, (), 1))
    starts = np.arange(100.0) % 11 + 1
    with using_form("gpu"):
        assert "length=4" in str(jax.make_jaxpr(count_down)(starts))
        found = jax.jit(count_down)(starts)
    assert (found.steps == starts).all() and (found.state == 0).all()


@pytest.mark.parametrize("n", [9, 2100])
def test_a_gpus_medians(n):
    values = np.random.default_rng(0).normal(size=(n, 8)).round(2)
    with using_form("gpu"):
        lower, upper = jax.jit(lambda x: middle_sizes(x, None, jnp.ones(8)))(values)
    assert_allclose((lower + upper) / 2, np.median(abs(values), axis=0))


@pytest.mark.parametrize("shape", [(35, 35), (40, 2), (5, 40)])
def test_a_gpus_large_svds_are_batched_and_accurate(shape):
    matrices = np.random.default_rng(0).normal(size=(4, *shape))
    matrices[1] *= np.logspace(-150, -158, shape[1])
    matrices[2, :, 1], matrices[3, 0, 0] = matrices[2, :, 0], np.nan
    with using_form("gpu"):
        lowered = jax.jit(jax.vmap(decompositions.svd)).lower(matrices)
    assert "lapack" not in lowered.as_text()
    u, s, vt = jax.device_get(lowered.compile()(matrices))
    assert np.isnan(s[3]).all()
    for i, matrix in enumerate(matrices[:3]):
        rounding = 1e-13 * s[i, 0]
        assert_allclose(s[i], np.linalg.svd(matrix, compute_uv=False), atol=rounding)
        assert_allclose(u[i] * s[i] @ vt[i], matrix, atol=rounding)
    for gram in (*(u[:2].mT @ u[:2]), *(vt[:2] @ vt[:2].mT)):
        assert_allclose(gram, np.eye(min(shape)), atol=1e-13)


def test_check_fails_only_on_a_wrong_answer(monkeypatch):
    def slightly_wrong(*args):
        solution = fit(*args)
        return solution if current_form() else solution._replace(coef=solution.coef + 1e-5)

    fit = Case.fit
    monkeypatch.setattr(check, "CASES", [Case("OLS")])
    result = CliRunner().invoke(app, ["check"])
    assert result.exit_code == 0 and jax.__version__ in result.output
    monkeypatch.setattr(Case, "fit", slightly_wrong)
    result = CliRunner().invoke(app, ["check"])
    assert result.exit_code == 1 and "WRONG" in result.output
