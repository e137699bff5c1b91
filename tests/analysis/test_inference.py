"""Standard errors, tests and intervals: their agreement with R, and their edges."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxridge import Estimator, compare, datasets, fit

LM = json.loads((Path(__file__).parents[1] / "reference" / "lm_inference.json").read_text())
BREAKS = pd.DataFrame(LM["additive"]["data"])
CARS = pd.DataFrame(LM["curved"]["data"])


def least_squares(case):
    frame = pd.DataFrame(LM[case]["data"])
    return fit(
        LM[case]["formula"], data=frame, estimator="OLS", inverse_variance_weights="w"
    ), frame


@pytest.mark.parametrize("case", [case for case in LM if case != "empty_cell"])
def test_the_table_and_covariance_of_least_squares_are_those_of_lm(case):
    model, r = least_squares(case)[0], LM[case]
    table = model.tidy()[["unshrunk", "std_error", "p_value", "lower", "upper"]]
    assert_allclose(table, r["table"], rtol=1e-8, atol=1e-12)
    assert_allclose(model.covariance, r["covariance"], rtol=1e-8, atol=1e-10)
    assert model.covariance.columns.equals(table.index)
    assert model.tidy("fit").residual_scale.item() == pytest.approx(r["sigma"])
    if case != "offset":  # R before 4.3 counts the offset as explained
        assert model.tidy("fit").r_squared.item() == pytest.approx(r["r_squared"])


@pytest.mark.filterwarnings("ignore:constant columns", "ignore:the columns")
@pytest.mark.parametrize("case", LM)
def test_tests_and_predictions_of_least_squares_are_those_of_anova_and_predict(case):
    model, frame = least_squares(case)
    for r in LM[case]["tests"]:
        assert model.test(r["terms"]) == pytest.approx((r["F"], r["df"], r["residual_df"], r["p"]))
    new = frame[::5]
    for kind in ("mean", "observation"):
        found = model.predict_interval(new, 0.9, kind, inverse_variance_weights=new.w)
        assert_allclose(found, LM[case][kind], rtol=1e-8)
        assert found.index.equals(new.index)


@pytest.mark.filterwarnings("ignore:constant columns", "ignore:the columns")
def test_what_the_data_do_not_determine_gets_no_number():
    cells = pd.DataFrame({"cyl": [8, 8], "gear": [4, 5]})  # no car has the first
    assert least_squares("empty_cell")[0].predict_interval(cells).lower.isna().tolist() == [1, 0]
    model = fit("mpg ~ wt + hp + I(2 * hp + 7)", data=CARS, estimator="OLS")
    assert model.tidy().p_value.isna().tolist() == [True, False, True, True]
    plain = fit("mpg ~ wt + hp", data=CARS, estimator="OLS")
    assert model.test(["hp", "I(2*hp+7)"]) == pytest.approx(plain.test("hp"))
    with pytest.raises(ValueError, match="nothing to test"):
        model.test("hp")


@pytest.mark.parametrize("estimator", ["M", "MM", None])
def test_a_test_of_one_coefficient_is_its_p_value(estimator):
    model = fit(datasets.stackloss(), "stack_loss", estimator)
    table = model.tidy()
    assert_allclose([model.test(term).p_value for term in table.index], table.p_value)
    assert_allclose(np.diag(model.covariance), table.std_error**2)


@given(order=st.permutations(["L", "M", "H"]), power=st.integers(-20, 20))
def test_a_test_depends_neither_on_the_first_level_nor_on_units(order, power):
    moved = BREAKS.assign(
        tension=pd.Categorical(BREAKS.tension, order), breaks=BREAKS.breaks * 10.0**power
    )
    one, other = (fit("breaks ~ wool * tension", data=d, estimator="M") for d in (BREAKS, moved))
    both = ["tension", "tension:wool"]
    assert other.test(both) == pytest.approx(one.test(both), rel=1e-5)


def test_intervals_hold_a_prediction_that_shrinkage_has_moved_and_the_summary_shows_it():
    estimators = "M", Estimator("hard", k=100.0)
    plain, hard = (fit("mpg ~ wt + qsec + gear", data=CARS, estimator=e) for e in estimators)
    bounds = hard.predict_interval(CARS, 0.2, "mean")
    assert bounds.predicted.between(bounds.lower, bounds.upper).all()
    assert_allclose(bounds.predicted, hard.fitted)
    assert_allclose(hard.tidy().p_value, plain.tidy().p_value)
    assert hard.tidy("fit").r_squared.item() < plain.tidy("fit").r_squared.item()
    assert hard.tidy("fit").residual_scale.item() > plain.tidy("fit").residual_scale.item()
    assert "are the unshrunk fit's" in hard.summary()


def test_one_wild_response_does_not_move_the_robust_r_squared():
    spoilt = CARS.assign(mpg=CARS.mpg.mask(CARS.index == 3, 1e9))
    clean, wild = (fit("mpg ~ wt + hp", data=d, estimator="M").tidy("fit") for d in (CARS, spoilt))
    assert wild.r_squared.item() == pytest.approx(clean.r_squared.item(), abs=0.01)


def test_without_an_unshrunk_fit_the_reason_stands_in_for_the_numbers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15, 30))
    model = fit(X, X[:, 0] + rng.normal(size=15))
    assert model.tidy()[["std_error", "p_value", "lower", "upper"]].isna().all(axis=None)
    assert "15 rows are too few for an unshrunk fit" in model.summary()
    with pytest.warns(UserWarning, match="too few"):
        assert model.covariance.isna().all(axis=None)
    with pytest.raises(ValueError, match="too few"):
        model.test("x1")


def test_unusable_requests():
    model = least_squares("additive")[0]
    with pytest.raises(ValueError, match="did you mean 'tension'"):
        model.test("tensoin")
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(BREAKS, 95)
    with pytest.raises(ValueError, match="'observation' or 'mean'"):
        model.predict_interval(BREAKS, kind="prediction")


def test_an_incomplete_row_has_no_interval():
    gappy = CARS.assign(wt=CARS.wt.mask(CARS.index == 1))
    model = fit("mpg ~ wt + hp", data=gappy, estimator="M", missing="drop")
    assert model.predict_interval(gappy[:3]).isna().sum(axis=1).tolist() == [0, 3, 0]


def test_formulas_are_ranked_on_the_rows_that_they_share_with_their_coefficients():
    gappy = CARS.assign(k=CARS.hp.mask(CARS.index == 1))
    formulas = ["mpg ~ 1", "mpg ~ wt", "mpg ~ wt + k"]
    table = compare(formulas, data=gappy, estimators="OLS", missing="drop").xs("OLS", level=1)
    assert table.index.tolist() == formulas[::-1]
    terms = table[["(Intercept)", "wt", "k (term)"]]
    for formula in formulas:
        alone = fit(formula, data=gappy.dropna(), estimator="OLS")
        assert_allclose(terms.loc[formula].dropna(), alone.tidy().estimate)
    with pytest.raises(ValueError, match="same response"):
        compare(["mpg ~ wt", "log(mpg) ~ wt"], data=CARS)
