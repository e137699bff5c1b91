import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxridge import fit
from jaxridge.sklearn import RobustRidge

# The checks use twenty shapes, and each is a compilation. Those of the interface run on the
# estimator that compiles fastest; those with p >= n, on the default too.
FEW_ROWS = ("check_sample_weight_equivalence", "check_fit2d_1sample")


@pytest.mark.filterwarnings("ignore::UserWarning:jaxridge")
@parametrize_with_checks([RobustRidge("OLS")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
    if check.func.__name__.startswith(FEW_ROWS):
        check(RobustRidge())


def test_a_pipeline_gives_fits_answer_and_survives_pickling(tobacco):
    X, y = tobacco
    pipeline = make_pipeline(StandardScaler(), RobustRidge()).fit(X, y)
    assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(X), fit(X, y).fitted, rtol=1e-7)


def test_grid_search_prefers_the_robust_estimator_when_there_are_outliers(tobacco):
    X, y = tobacco
    grid, scoring = {"estimator": ["OLS", "M"]}, "neg_median_absolute_error"
    search = GridSearchCV(RobustRidge(), grid, scoring=scoring, cv=3)
    assert search.fit(X, y.mask(y.index % 10 == 0, 1e4)).best_params_ == {"estimator": "M"}


SHARES = np.arange(30) / 435


@pytest.mark.parametrize("weights", [SHARES, SHARES * 1e9, SHARES * 1e-9, 0.5, 3])
def test_any_sample_weight_gives_linear_regressions_answer(tobacco, weights):
    ours, theirs = (
        regressor.fit(*tobacco, sample_weight=weights)
        for regressor in (RobustRidge("OLS"), LinearRegression())
    )
    assert_allclose(ours.coef_, theirs.coef_)


def test_the_sum_of_fractional_weights_does_not_change_the_shrinkage(tobacco):
    one, other = (RobustRidge("RME").fit(*tobacco, sample_weight=SHARES * s) for s in (1, 1000))
    assert one.k_ == pytest.approx(other.k_)


def test_inverse_variance_weights_and_column_names(tobacco):
    (X, y), weights = tobacco, np.linspace(1, 2, 30)
    model = RobustRidge("M").fit(X, y, inverse_variance_weights=weights)
    assert_allclose(model.coef_, fit(X, y, "M", inverse_variance_weights=weights).coef)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.iloc[:, ::-1])
