"""How often the default's and MM's intervals cover, and what their errors do in hard cases."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from jaxridge import Estimator, datasets, explain_batch, fit
from jaxridge.estimators.catalogue import resolve

UNSHRUNK = Estimator("unshrunk", base=resolve("adaptive")[0].base.unshrunk())
LEVELS = np.repeat(["a", "b", "c"], [22, 10, 22])


def groups(rng, spread=1.0):
    return pd.DataFrame({"g": LEVELS, "x": rng.normal(size=54), "y": spread * rng.normal(size=54)})


def test_two_errors_cover_with_hardly_more_rows_than_columns():
    rng = np.random.default_rng(0)
    X, beta = rng.normal(size=(300, 30, 21)), rng.normal(size=21)
    X[..., 0] = 1
    base = explain_batch(X, X @ beta + rng.normal(size=(300, 30)), UNSHRUNK, unpenalized=1)[1]
    errors = np.sqrt(np.einsum("bii->bi", base.covariance))
    assert 0.90 < np.mean(np.abs(base.coef - beta) < 2 * errors) < 0.98


@pytest.mark.parametrize("trouble", ["wild level", "heavy tails", "outliers"])
def test_intervals_cover_and_the_test_keeps_its_size(trouble):
    rng, hits = np.random.default_rng(0), []
    for _ in range(200):
        spread = np.where(LEVELS == "b", 3, 1) if trouble == "wild level" else 1
        seen, new = groups(rng, spread), groups(rng, spread)
        if trouble == "heavy tails":
            seen["y"], new["y"] = rng.standard_t(3, (2, 54))
        if trouble == "outliers":
            seen.loc[rng.permutation(54)[:5], "y"] += 15
        model = fit(seen, "y")
        level, bounds = model.tidy().iloc[1], model.predict_interval(new)
        covered = new.y.between(bounds.lower, bounds.upper).mean()
        hits.append([level.lower < 0 < level.upper, covered, model.test("g").p_value > 0.05])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.035)  # over two Monte Carlo errors


def test_without_outliers_the_default_has_least_squares_and_nearly_whites_errors():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 3))
    y = x.sum(axis=1) + (0.5 + x[:, 0] ** 2) * rng.uniform(-1, 1, 4000)
    table, peer = fit(x, y).tidy(), sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC2")
    assert_allclose(table.unshrunk, peer.params, rtol=1e-8)
    assert_allclose(table.std_error, peer.bse, rtol=0.003)


def test_groups_of_unequal_spread_are_tested_about_as_welch_does():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat(["a", "b"], [100, 25]), "y": rng.uniform(-1, 1, 125)})
    frame.y *= np.where(frame.g == "b", 2.5, 1)
    ours = fit(frame, "y").test("g")
    welch = stats.ttest_ind(frame.y[:100], frame.y[100:], equal_var=False)
    assert 0.85 < ours.statistic / welch.statistic**2 < 1  # with some caution for the wild level
    assert welch.df < ours.residual_df < 1.2 * welch.df  # the pooled variance adds a few


@pytest.mark.parametrize("estimator", ["MM", None])
@pytest.mark.parametrize("level", [(-10, 0, 10), (10, 0, -10), (-10, 10), (-9, -10, 10, 11)])
def test_a_level_whose_rows_disagree_has_an_error_as_wide_as_the_doubt(estimator, level):
    frame = groups(np.random.default_rng(0)).iloc[np.r_[:22, 32:54, 22 : 22 + len(level)]]
    frame = frame.assign(y=np.append(frame.y[:44], level))
    table = fit(frame, "y", estimator).tidy()
    assert table.std_error.iloc[1] > 4
    assert table.lower.iloc[1] < 0 < table.upper.iloc[1]
    assert table.std_error.iloc[2] < 0.8


@given(row=st.integers(0, 53), power=st.integers(2, 100), column=st.sampled_from(["x", "y"]))
def test_one_absurd_value_is_as_good_as_left_out(row, power, column):
    frame = groups(np.random.default_rng(1))
    frame.y += 3 * frame.x
    spoilt = frame.assign(**{column: frame[column].mask(frame.index == row, 10.0**power)})
    ours, without = (fit(data, "y").tidy() for data in (spoilt, frame.drop(row)))
    shown = ["unshrunk", "std_error"]
    assert_allclose(ours[shown], without[shown], rtol=0.02)


def test_a_frequency_weight_is_so_many_rows():
    frame, counts = groups(np.random.default_rng(2)), 1 + (np.arange(54) % 5 == 0)
    one, other = (
        fit(frame, "y", frequency_weights=counts),
        fit(frame.loc[frame.index.repeat(counts)], "y"),
    )
    assert_allclose(one.covariance, other.covariance)
    assert one.test("g") == pytest.approx(other.test("g"))
    assert_allclose(*(model.predict_interval(frame).upper for model in (one, other)))


def test_a_plain_fit_does_no_work_for_inference():
    model = fit(datasets.stackloss(), "stack_loss")
    model.predict(datasets.stackloss())
    assert "unshrunk" not in vars(model._run)
