import contextlib
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxridge as jr
from jaxridge.cli import main
from jaxridge.sklearn import RobustRidge, RobustRidgeClassifier

R = json.loads((Path(__file__).parents[1] / "reference/glm_fits.json").read_text())


def table_of(name):
    X = np.array(R[name]["X"], float)[:, 1:]
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])]).assign(y=R[name]["y"])


def made_up(seed=0, n=120):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, 1 + X @ [0.8, -0.4, 0], rng


@pytest.mark.parametrize("name", ["insurance", "foodstamp", "seizures", "ozone", "wind"])
def test_fit_has_rs_coefficients_errors_and_deviance(name):
    case, table = R[name], table_of(name)
    options = {"distribution": case["distribution"], "offset": case.get("offset")}
    model, expected = jr.fit(table, "y", "ML", **options), case["ML"]
    terms = model.tidy()
    np.testing.assert_allclose(terms.estimate, expected["coef"], rtol=1e-7)
    np.testing.assert_allclose(terms.std_error, expected["std_error"], rtol=1e-7)
    for figure in ("deviance", "null_deviance", "aic"):
        assert model.tidy("fit")[figure][0] == pytest.approx(expected[figure])
    assert model.dispersion == pytest.approx(expected["dispersion"])
    law = stats.t(len(table) - len(terms)) if name in ("ozone", "wind") else stats.norm
    np.testing.assert_allclose(terms.p_value, 2 * law.sf(abs(terms.estimate / terms.std_error)))
    assert model.test("x1").p_value == pytest.approx(terms.p_value["x1"])
    assert case["distribution"] in model.summary()


def test_an_offset_is_the_same_in_a_formula_a_column_and_a_file(tmp_path, capsys, monkeypatch):
    table = table_of("insurance").assign(t=R["insurance"]["offset"])
    options = {"estimator": "ML", "distribution": "poisson"}
    by_formula = jr.fit("y ~ x0 + x1 + x2 + x3 + x4 + offset(t)", data=table, **options)
    by_column = jr.fit(table, "y", offset="t", **options)
    means = np.exp(np.array(R["insurance"]["X"]) @ R["insurance"]["ML"]["coef"] + table.t)
    for model in (by_formula, pickle.loads(pickle.dumps(by_column))):
        np.testing.assert_allclose(model.predict(table), means)
    by_value = jr.fit(table.drop(columns="t"), "y", offset=table.t, **options)
    np.testing.assert_allclose(by_value.predict(table, offset=table.t), means)
    with pytest.warns(UserWarning, match="predicted at offset=0"):
        by_value.predict(table)

    table.to_csv(file := tmp_path / "claims.csv", index=False)
    options = "--response y --offset t --distribution poisson --estimator ML --predict"
    monkeypatch.setattr("sys.argv", ["jaxridge", "fit", str(file), *options.split(), str(file)])
    with contextlib.suppress(SystemExit):
        main()
    lines = capsys.readouterr().out.splitlines()
    np.testing.assert_allclose([float(line.split(",")[0]) for line in lines[1:]], means)


def test_intervals_cover_new_counts_and_the_bootstrap_agrees():
    X, eta, rng = made_up()
    model = jr.fit(X, rng.poisson(np.exp(eta + 2)), "ML", distribution="poisson")
    new, eta, rng = made_up(1, 2000)
    bounds, y = model.predict_interval(new), rng.poisson(np.exp(eta + 2))
    assert 0.94 < np.mean((bounds.lower <= y) & (y <= bounds.upper)) < 0.98
    means = model.predict_interval(new, kind="mean")
    np.testing.assert_allclose(means.lower * means.upper, means.predicted**2)
    resampled, terms = model.bootstrap(200).intervals(), model.tidy()
    ratios = (resampled.upper - resampled.lower) / (terms.upper - terms.lower)
    assert ratios.between(0.6, 1.4).all()


def test_compare_ranks_by_deviance():
    X, eta, rng = made_up()
    y = rng.poisson(np.exp(eta)) + 40 * (np.arange(120) < 12)
    table = jr.compare(X, y, ["ML", "M"], distribution="poisson")
    assert list(table.index) == ["M", "ML"] and 1 < table.cv_error["M"] < 2


@pytest.mark.parametrize(
    ("distribution", "value"),
    [("binomial", 2), ("binomial", 0.5), ("poisson", -1), ("negative_binomial", 1.5), ("gamma", 0)],
)
def test_a_response_out_of_range_is_named(distribution, value):
    y = pd.Series([1.0, 1, value, 1], index=list("abcd"), name="y")
    with pytest.raises(ValueError, match=f"row c, column 'y' is {value}, but a {distribution}"):
        jr.fit(np.arange(4.0)[:, None], y, distribution=distribution)


def test_shares_of_trials_are_the_rows_written_out():
    x, events, trials = np.arange(6.0), np.array([1, 2, 4, 3, 8, 9]), np.full(6, 10)
    options = {"estimator": "ML", "distribution": "binomial"}
    grouped = jr.fit(x[:, None], events / trials, frequency_weights=trials, **options)
    single = jr.fit(x.repeat(10)[:, None], (np.arange(10) < events[:, None]).ravel(), **options)
    np.testing.assert_allclose(grouped.covariance, single.covariance)
    np.testing.assert_allclose(grouped.coef, single.coef)


@pytest.mark.filterwarnings("ignore:y varies")
@pytest.mark.parametrize("name", ["menarche", "rotifer"])
def test_grouped_trials_are_rs_however_they_are_written(name):
    case = R[name]
    table = pd.DataFrame(case["y"], columns=["yes", "no"]).assign(x=np.array(case["X"])[:, 1])
    table["all"] = table.yes + table.no
    options = {"data": table, "estimator": "ML", "distribution": case["distribution"]}
    paired = jr.fit("cbind(yes, no) ~ x", **options)
    for model in (paired, jr.fit("I(yes / all) ~ x", frequency_weights="all", **options)):
        np.testing.assert_allclose(model.tidy().std_error, case["ML"]["std_error"], rtol=1e-7)
        for figure in ("deviance", "null_deviance", "aic", "dispersion"):
            expected = np.nan if case["ML"][figure] == "NA" else case["ML"][figure]
            assert model.tidy("fit")[figure][0] == pytest.approx(expected, nan_ok=True)
    ratios = paired.tidy(exponentiate=True)
    np.testing.assert_allclose(np.log(ratios.upper), paired.tidy().upper)


def test_a_nation_of_trials_has_binomial_bounds():
    table = pd.DataFrame({"x": np.arange(6.0), "yes": 2e8 * special.expit(np.arange(6.0) - 2)})
    table["yes"] = table.yes.round()
    model = jr.fit("cbind(yes, 2e8 - yes) ~ x", data=table, estimator="ML", distribution="binomial")
    bounds = model.predict_interval(table, trials=40)
    expected = stats.binom.interval(0.95, 40, table.yes / 2e8)
    np.testing.assert_array_equal([bounds.lower, bounds.upper], expected)


def test_an_offset_in_predict_replaces_the_fits_own():
    table = table_of("insurance").assign(t=R["insurance"]["offset"])
    options = {"data": table, "estimator": "ML", "distribution": "quasipoisson"}
    for model in (jr.fit("y ~ x0 + offset(t)", **options), jr.fit("y ~ x0", offset="t", **options)):
        rates = model.predict(table[["x0"]], offset=0)
        np.testing.assert_allclose(rates, model.fitted / np.exp(table.t))
    with pytest.raises(ValueError, match="logarithm of an exposure"):
        jr.fit("y ~ x0 + offset(exp(t))", **options)


def test_scikit_learn_carries_offsets_through_pipelines_and_folds():
    X, eta, rng = made_up()
    offset = rng.normal(size=120)
    y, settings = rng.poisson(np.exp(eta + offset)), {"estimator": "ML", "distribution": "poisson"}
    in_x = cross_val_score(RobustRidge(**settings, offset_column=3), np.c_[X, offset], y)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), RobustRidge(**settings))
        routed = cross_val_score(pipeline, X, y, params={"offset": offset})
    np.testing.assert_allclose(routed, in_x)
    assert in_x.min() > 0.7


def test_balanced_classes_are_scikit_learns():
    X, eta, rng = made_up()
    y = rng.logistic(size=120) < eta
    ours = RobustRidgeClassifier("ML", class_weight="balanced").fit(X, y)
    theirs = LogisticRegression(C=1e12, tol=1e-10, class_weight="balanced").fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


def test_overdispersed_counts_get_a_warning():
    with pytest.warns(UserWarning, match="'quasipoisson' or 'negative_binomial'"):
        jr.fit(table_of("quine"), "y", "ML", distribution="poisson")


def test_the_classifier_passes_scikit_learns_checks():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_estimator(RobustRidgeClassifier())
