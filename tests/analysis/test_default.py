"""The default estimator, on the kinds of data that have misled others."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from examples import collinear, r_case
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from jaxridge import Adaptive, Status, datasets, fit, solve_batch
from jaxridge.bases.base import Options
from jaxridge.bases.rows import Rows

KNOWN_OUTLIERS = {
    "hbk": range(10),
    "starsCYG": [10, 19, 29, 33],
    "telef": range(14, 20),
    "wood": [3, 5, 7, 18],
}


def ridge_cv(X, y):
    return RidgeCV(np.logspace(-3, 4, 30)).fit(X, y)


@pytest.mark.parametrize("name", KNOWN_OUTLIERS)
def test_the_known_outliers_lose_their_weight(name):
    X, y = r_case(name)
    weights = fit(X[:, 1:], y).weights
    assert weights[KNOWN_OUTLIERS[name]].max() < 0.25
    assert weights.drop(KNOWN_OUTLIERS[name]).median() > 0.9


@pytest.mark.parametrize("groups, size, effect", [(40, 5, 8), (20, 10, 3), (10, 20, 1)])
def test_one_group_that_differs_keeps_its_effect(groups, size, effect):
    group, kept = np.repeat(np.arange(groups), size), []
    for seed in range(11):
        y = np.random.default_rng(seed).normal(size=len(group)) + effect * (group == 0)
        fitted = fit(pd.Series(group, dtype="category"), y).fitted
        kept.append((fitted[group == 0].mean() - fitted[group > 0].mean()) / effect)
    assert np.median(kept) > 0.7


@given(st.permutations("abc"), st.permutations("uv"), st.permutations(range(36)))
def test_neither_the_first_level_nor_the_order_of_the_rows_matters(first, second, order):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.choice(list("abc"), 36), "h": rng.choice(list("uv"), 36)})
    frame["y"] = 3 * ((frame.g == "a") & (frame.h == "u")) + rng.standard_t(3, 36)
    other = frame.assign(g=pd.Categorical(frame.g, first), h=pd.Categorical(frame.h, second))
    plain, moved = (fit("y ~ g * h", data=table) for table in (frame, other.iloc[order]))
    assert np.ptp(plain.fitted) > 1.5
    assert len(moved.coef) == 5
    assert_allclose(moved.fitted.sort_index(), plain.fitted, atol=1e-6)


@pytest.mark.parametrize("estimator", [None, "MM"])
def test_no_level_takes_the_value_of_its_outliers(estimator):
    group = np.repeat(np.arange(21), [300] + [10] * 20)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = 3 * rng.normal(size=21)[group]
        y = truth + rng.normal(size=500) + 50 * (np.arange(500) % 5 == 0)
        assert (
            np.abs(fit(pd.Series(group, dtype="category"), y, estimator).fitted - truth).max() < 2
        )


def with_a_cluster(seed, jitter, effect):
    """100 rows, of which the first 10 lie close together, far out across the others' grain."""
    rng = np.random.default_rng(seed)
    X = collinear(rng, 100, 3, 0.8)
    X[:10] = [2, -2, 1] + jitter * rng.normal(size=(10, 3))
    noise = rng.normal(size=100) * np.where(np.arange(100) < 10, 0.1, 1)
    return X, X.sum(1) + noise + effect * (np.arange(100) < 10)


def test_a_tight_cluster_from_elsewhere_does_not_bend_the_fit():
    for seed in range(5):
        X, y = with_a_cluster(seed, 0.1, 3)
        assert_allclose(fit(X, y).coef, fit(X[10:], y[10:]).coef, atol=0.1)


@pytest.mark.parametrize("kind", ["replicates", "a level"])
def test_replicates_and_levels_are_no_clusters(kind):
    for seed in range(5):
        X, y = with_a_cluster(seed, 0, 0) if kind == "replicates" else with_a_cluster(seed, 0.1, 4)
        X = X if kind == "replicates" else np.column_stack([X, np.arange(100) < 10])
        assert abs(fit(X, y).residuals[:10].mean()) < 0.6


def test_a_fit_that_never_settles_says_so(monkeypatch, x64):
    X = np.random.default_rng(0).normal(size=(39, 2))
    monkeypatch.setattr("jaxridge.engine.fixed_point.STEP_LIMIT", 4)
    rows = Rows(jnp.array(X), jnp.array(X[:, 0] + np.sin(99 * X[:, 1])))
    assert jax.jit(lambda: Adaptive().fit(rows, Options()).fit.status)() == Status.STEP_LIMIT


@pytest.mark.parametrize("low, noise", [(0.3, 0.1 + 0.2 - 0.3), (0, 3e-17)])
def test_rounding_in_a_two_valued_column_changes_nothing(low, noise):
    x = low + np.where(np.arange(100) < 30, 1, noise * (np.arange(100) % 2))
    y = 10 * x + np.random.default_rng(0).normal(size=100)
    assert_allclose(fit(x[:, None], y).coef, fit(x.round(9)[:, None], y).coef, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:the fit sets aside")
@pytest.mark.parametrize("column, wrong", [(0, 6), (1, 100)])
def test_a_code_for_missing_reaches_neither_the_estimate_nor_the_interval(column, wrong):
    rng = np.random.default_rng(3)
    X = np.c_[rng.random(500) < 0.08, rng.normal(size=500)]
    y = 5 + X @ [2, 1] + rng.normal(size=500)
    X[:wrong, column] = -999
    terms = fit(X, y).tidy()
    assert_allclose(terms[["estimate", "unshrunk"]].T, [[5, 2, 1]] * 2, atol=0.35)


def test_long_tails_are_kept_and_the_estimate_is_the_mean():
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 1.5, 500)
    group = rng.random(500) < 0.3
    y = (np.sqrt(size) + group) * rng.lognormal(0, 0.6, 500)
    model = fit(np.c_[size, group], y)
    kept = np.asarray(model.weights > 0)
    plain = fit(np.c_[size, group][kept], y[kept], "OLS")
    assert (model.weights > 0).mean() > 0.99
    assert model.fitted.sum() == pytest.approx(y.sum(), rel=0.05)
    assert_allclose(model.coef, plain.coef, rtol=0.2)
    terms = model.tidy()
    assert terms.estimate.between(terms.lower, terms.upper).all()


def test_wrong_rows_in_large_data_are_set_aside_and_reported():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = 20 + X @ [2, -1] + rng.normal(size=500)
    y[:40] += 15
    X[40:70], y[40:70] = X[40:70] + [12, 0], y[40:70] - 5
    with pytest.warns(UserWarning, match="sets aside 7. of 500 rows"):
        model = fit(X, y)
    assert model.weights[:70].max() == 0
    kept = fit(X[model.weights > 0], y[model.weights > 0], "OLS")
    assert_allclose(model.tidy().unshrunk, kept.tidy().estimate)


@pytest.mark.parametrize("jitter", [0, 1e-9])
@pytest.mark.parametrize("kind", ["binary", "count", "mostly zeros"])
def test_ties_are_not_outliers(kind, jitter):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3120, 4))
    signal = X @ [1, -0.7, 0.5, 0]
    y = {
        "binary": rng.logistic(size=3120) < signal - 1,
        "count": rng.poisson(np.exp(signal / 2 - 0.7)),
        "mostly zeros": np.maximum(0, signal - 1 + rng.normal(size=3120)),
    }[kind] + jitter * rng.normal(size=3120)
    ours, theirs = (
        np.mean((make(X[:120], y[:120]).predict(X[120:]) - y[120:]) ** 2)
        for make in (fit, ridge_cv)
    )
    assert ours < 1.04 * theirs < 0.95 * y[120:].var()


def test_repeated_rows_do_not_vouch_for_themselves():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(8, 4)), rng.normal(size=(20, 8))
    errors = [
        np.mean([(fit(X, y, e, frequency_weights=25).coef - 1) ** 2 for y in Y + X.sum(1)])
        for e in (None, "OLS")
    ]
    assert errors[0] < 1.1 * errors[1]


def test_there_is_no_cliff_as_the_columns_pass_the_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1040, 3)) @ rng.normal(size=(3, 40)) + 0.5 * rng.normal(size=(1040, 40))
    y = X[:, :5].sum(1) + rng.normal(size=1040)
    for n in (30, 40, 41, 42, 50):
        spoilt = y[:n] + 40 * (np.arange(n) % 10 == 0)
        ours, theirs = (
            np.abs(model.predict(X[50:]) - y[50:]).mean()
            for model in (fit(X[:n], spoilt), ridge_cv(X[:n], y[:n]))
        )
        assert ours < 1.15 * theirs


def test_the_primal_and_the_dual_form_agree():
    """Padded to 128 rows, 40 columns take the first form, and 130 the second."""
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(30, 40)), rng.normal(size=(1, 30))
    X[:, 0], y = 1, y + 3 * X[:, 1]
    narrow, wide = (
        solve_batch(np.pad(X, ((0, 0), (0, extra))), y, "adaptive", unpenalized=1)
        for extra in (0, 90)
    )
    assert narrow.status == wide.status == Status.OK
    assert_allclose(wide.coef[:, :40], narrow.coef, atol=1e-6)


def test_it_costs_little_on_clean_data_and_beats_the_papers_best_on_a_random_beta():
    rng = np.random.default_rng(0)
    for n, share, rival, most in [(1000, 0, "OLS", 1.1), (60, 0.2, "MTPM1", 0.5)]:
        X = np.column_stack([np.ones(n), collinear(rng, n, 4, 0.9)])
        beta = rng.normal(size=(300, 5))
        Y = beta @ X.T + rng.normal(size=(300, n)) + 50 * (np.arange(n) < share * n)
        coef = solve_batch(X, Y, ["adaptive", rival], unpenalized=1).coef
        ours, theirs = np.mean((coef - beta[:, None])[..., 1:] ** 2, axis=(0, 2))
        assert ours < most * theirs


def test_noise_is_not_taken_for_huge_slopes_that_cancel():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(60), collinear(rng, 60, 4, 0.995)])
    coef = solve_batch(X, rng.normal(size=(300, 60)), "adaptive", unpenalized=1).coef
    assert np.mean(np.sum(coef[:, 1:] ** 2, axis=1)) < 0.05  # least squares' is about 5


def test_slopes_that_cancel_are_found_where_they_are_real():
    """As in spectra: a baseline drowns every column, and only their differences tell of y."""
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y, waves = rng.normal(size=230), np.cos(np.outer(np.arange(4), np.linspace(0, 3, 40)))
        X = np.column_stack([rng.normal(size=(230, 3)) * [1, 0.2, 0.1], 0.02 * y]) @ waves
        X += 0.01 * rng.normal(size=X.shape)
        assert np.std(fit(X[:30], y[:30]).predict(X[30:]) - y[30:]) < 0.25


def test_dependent_columns_share_their_effect():
    frame = datasets.stackloss()
    with pytest.warns(UserWarning, match="linearly dependent"):
        model = fit(frame.assign(twin=2 * frame.iloc[:, 0]), "stack_loss")
    assert model.coef.iloc[0] == pytest.approx(2 * model.coef.twin)
    assert_allclose(model.fitted, fit(frame, "stack_loss").fitted, atol=1)
