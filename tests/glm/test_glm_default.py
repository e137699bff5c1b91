"""The default and its errors under other distributions."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxridge as jr

R = json.loads((Path(__file__).parents[1] / "reference/glm_errors.json").read_text())


def made_up(seed=0, n=120):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, 1 + X @ [0.8, -0.4, 0], rng


def as_in_r(name, distribution):
    X = np.array(R[name]["X"], float)[:, 1:]
    return jr.fit(X, np.array(R[name]["y"], float), distribution=distribution)


@pytest.mark.parametrize("distribution", ["poisson", "gamma"])
def test_the_default_sets_inflated_responses_and_a_wild_row_aside(distribution):
    X, eta, rng = made_up()
    y = (
        rng.poisson(np.exp(eta))
        if distribution == "poisson"
        else np.exp(eta) * rng.gamma(9, 1 / 9, 120)
    )
    y[:12], X[12, 0] = 10 * y[:12] + 30, 99999
    model = jr.fit(X, y, distribution=distribution)
    np.testing.assert_allclose([model.intercept, *model.coef], [1, 0.8, -0.4, 0], atol=0.13)
    assert model.weights[:13].max() == 0 and (model.weights[13:] == 0).sum() <= 1


@pytest.mark.parametrize(
    "distribution, wrong", [("poisson", 10), ("poisson", 999), ("binomial", 99)]
)
def test_one_wrong_x_moves_neither_the_estimate_nor_its_interval(distribution, wrong):
    for seed in range(5):
        X, eta, rng = made_up(seed)
        y = (
            rng.poisson(np.exp(eta))
            if distribution == "poisson"
            else rng.logistic(size=120) < 2 * eta - 2
        )
        row = np.argmin(y)
        clean = jr.fit(np.delete(X, row, 0), np.delete(y, row), distribution=distribution).tidy()
        X[row, 0] = wrong
        terms = jr.fit(X, y, distribution=distribution).tidy()
        assert_allclose(
            terms[["estimate", "lower", "upper"]], clean[["estimate", "lower", "upper"]], atol=0.06
        )


def test_many_zeros_and_very_skewed_amounts_are_no_outliers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = rng.poisson(1000 * np.exp(X[:, 0] / 2)) * (np.arange(100) >= 40)
    assert jr.fit(X, y, distribution="negative_binomial").fitted.mean() == pytest.approx(
        y.mean(), rel=0.2
    )
    mean = np.exp(X[:, 0] / 2)
    for distribution in ("gamma", "negative_binomial"):
        ratios = []
        for _ in range(20):
            y = mean * rng.gamma(0.1, 10, 100)
            y = y if distribution == "gamma" else rng.poisson(3 * y)
            ours, plain = (jr.fit(X, y, e, distribution=distribution) for e in (None, "ML"))
            ratios.append(np.exp(np.log(ours.fitted / plain.fitted).mean()))
        assert min(ratios) > 0.7 and np.median(ratios) > 0.95


def test_rare_events_are_kept():
    rng = np.random.default_rng(25)
    X = rng.normal(size=(400, 2))
    y = rng.random(400) < expit(X[:, 0] - 4.5)
    model = jr.fit(X, y, distribution="binomial")
    assert model.weights.min() > 0 and model.fitted.sum() == pytest.approx(y.sum())
    assert model.coef.iloc[0] <= model.tidy().unshrunk.iloc[1]


def test_the_errors_of_labels_are_glms_and_those_of_counts_the_sandwichs():
    assert_allclose(
        as_in_r("mtcars", "binomial").tidy().std_error, R["mtcars"]["std_error"], rtol=1e-6
    )
    terms = as_in_r("warpbreaks", "poisson").tidy()
    assert_allclose(terms.unshrunk, R["warpbreaks"]["coef"], rtol=1e-6)
    assert_allclose(terms.std_error, R["warpbreaks"]["HC3"], rtol=0.1)
    assert as_in_r("epil", "poisson").tidy().p_value.iloc[2] > 0.05


def test_separated_data_get_firths_fit():
    model = as_in_r("endometrial", "binomial")
    assert_allclose(model.tidy().unshrunk, R["endometrial"]["coef"], rtol=1e-6)
    assert_allclose(model.tidy().std_error, R["endometrial"]["std_error"], rtol=1e-6)
    assert "Firth" in model.summary()
    with pytest.raises(ValueError, match="separation"):
        jr.fit(
            np.array(R["endometrial"]["X"])[:, 1:],
            R["endometrial"]["y"],
            "M",
            distribution="binomial",
        )


def test_a_level_without_events_leaves_the_others_unharmed():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.repeat(list("abc"), [55, 55, 10]), "x": rng.normal(size=120)})
    table["y"] = rng.poisson(np.exp(1 + table.x / 2)) * (table.g != "c")
    terms, others = (
        jr.fit("y ~ g + x", data=rows, distribution="poisson").tidy()
        for rows in (table, table[:110])
    )
    assert np.isfinite(terms[["estimate", "lower", "upper"]]).all(axis=None)
    assert terms.upper["g[T.c]"] < 0
    figures = ["unshrunk", "std_error"]
    assert_allclose(terms.loc[others.index, figures], others[figures], atol=0.01)


def test_an_absent_row_has_its_one_sided_derivative(x64):
    rng = np.random.default_rng(2)
    X = np.c_[np.ones(40), rng.normal(size=(40, 2))]
    y = rng.poisson(np.exp(X @ [1, 0.5, -0.3]))

    @jax.jit
    @jax.value_and_grad
    def slope(weight):
        weights = jnp.ones(40).at[0].set(weight)
        return jr.solve(X, y, "adaptive", weights=weights, distribution="poisson").coef[1]

    value, derivative = slope(0.0)
    np.testing.assert_allclose(derivative, (slope(1e-6)[0] - value) / 1e-6, rtol=1e-3)
