"""What `fit` accepts, and how it refuses the rest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxridge import compare, datasets, fit

FRAME = datasets.tobacco()
X, Y = FRAME.drop(columns="y"), FRAME.y
SITES = FRAME.assign(site=["north", "south", "None"] * 10)[["x1", "site", "x4", "y"]]


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, "M")


SAME = {
    "arrays": lambda: fit(X.to_numpy(), Y.to_numpy()[:, None], "M"),
    "lists": lambda: fit(X.to_numpy().tolist(), Y.tolist(), "m"),
    "a column's name": lambda: fit(FRAME, "y", "M"),
    "a shuffled y": lambda: fit(X, Y.sample(frac=1, random_state=0), "M"),
    "a one-column frame": lambda: fit(X, FRAME[["y"]][::-1], "M"),
    "nullable dtypes": lambda: fit(X.convert_dtypes(), Y.astype(object), "M"),
    "a formula": lambda: fit("y ~ x1 + x2 + x3 + x4", data=FRAME, estimator="M"),
    "a dot": lambda: fit(
        "y ~ .", data=FRAME.assign(w=2.0), estimator="M", inverse_variance_weights="w"
    ),
    "a row of weight zero": lambda: fit(
        pd.concat([FRAME, FRAME[:1] * 9], ignore_index=True),
        "y",
        "M",
        frequency_weights=[1] * 30 + [0],
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_of_input_gives_the_same_fit(model, form):
    pd.testing.assert_series_equal(SAME[form]().coef, model.coef, rtol=1e-9)


def spoilt(column, value, row=4, frame=FRAME):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == row, value)})


REFUSED = {
    "only one of them has the rows 30": lambda: fit(X, Y.set_axis(Y.index + 1)),
    "labels repeat": lambda: fit(X.set_axis([0, 1] * 15), Y.set_axis([1, 0] * 15)),
    "X and frequency_weights do not": lambda: fit(X, Y, frequency_weights=pd.Series([1, 2])),
    r"30 rows, but y has shape \(29,\)": lambda: fit(X, Y.to_numpy()[1:]),
    "either X and y, or a formula": lambda: fit(X),
    "no column 'yy'; did you mean 'y'": lambda: fit(FRAME, "yy"),
    "two columns are named 'x1'": lambda: fit(X[["x1", "x1"]], Y),
    "row 4, column 'x2' is missing": lambda: fit(spoilt("x2", None), "y"),
    "row 4, column 'x3' is missing": lambda: fit("y ~ poly(x3, 2)", data=spoilt("x3", None)),
    "row 4, column 'x2' is inf": lambda: fit(spoilt("x2", np.inf), "y"),
    r"row 0, column 'log\(x1 - 6\)' is nan": lambda: fit("y ~ log(x1 - 6)", data=FRAME),
    "'x2' is mostly numbers, but row 4 has 'oops'": lambda: fit(spoilt("x2", "oops"), "y"),
    "'x3' is mostly numbers": lambda: fit("y ~ I(x3 * 2)", data=spoilt("x3", "oops")),
    "'y' must hold numbers, but row 4 has '-'": lambda: fit("y ~ x1", data=spoilt("y", "-")),
    "numbers as text": lambda: fit(X.astype(str), Y),
    "looks like row labels": lambda: fit("y ~ id", data=FRAME.assign(id=Y.map("r{}".format))),
    "'North' in row 4 and 'north' in row 0": lambda: fit(spoilt("site", "North", 4, SITES), "y"),
    "holds datetime": lambda: fit(X.assign(day=pd.date_range("2020", periods=30)), Y),
    "holds complex": lambda: fit(X * 1j, Y),
    "no predictors": lambda: fit("y ~ 0", data=FRAME),
    "every predictor is constant": lambda: fit(np.ones(30), Y),
    "no complete rows": lambda: fit(X, Y * np.nan, missing="drop"),
    "more than 1 sample": lambda: fit(X[:1], Y[:1]),
    "no column 'x5'": lambda: fit("y ~ x5", data=FRAME),
    "response ~ terms": lambda: fit("x1 + x2", data=FRAME),
    "must be one column": lambda: fit("poly(y, 2) ~ x2", data=FRAME),
    "in the formula": lambda: fit("y ~ (x1", data=FRAME),
    "negative value in row 0": lambda: fit(X, Y, inverse_variance_weights=Y - 600),
    "these sum to 1:": lambda: fit(X, Y, frequency_weights=np.full(30, 1 / 30)),
    r"weights has 1e\+14 in row 0": lambda: fit(
        X, Y, inverse_variance_weights=[1e14] * 2 + [1] * 28
    ),
    "most inverse_variance_weights are so far below": lambda: fit(
        X, Y, "M", inverse_variance_weights=[1e30] * 10 + [1] * 20
    ),
    "limit of 10,000,000": lambda: compare(X, Y, frequency_weights=np.full(30, 1e18)),
    "limit of 1,000 categories": lambda: fit("y ~ C(y)", data={"y": np.arange(2000)}),
    "did you mean 'MTPM1'": lambda: fit(X, Y, "MTMP1"),
    "one estimator": lambda: fit(X, Y, ["M", "RME"]),
    "'robust' or 'sd'": lambda: fit(X, Y, y_scale="mad"),
    "'raise' or 'drop'": lambda: fit(X, Y, missing="omit"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_with_its_cause(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


def test_predict_matches_columns_by_name_and_keeps_the_index(model):
    expected = model.intercept + X @ model.coef
    shuffled = FRAME.iloc[::-2, ::-1]
    assert_allclose(model.predict(shuffled), expected[shuffled.index])
    assert model.predict(shuffled).index.equals(shuffled.index)
    assert_allclose(model.predict(X.to_numpy()), expected)
    assert_allclose(model.predict(shuffled.loc[29]), expected[29])
    assert_allclose(model.predict([5.5, 4, 9.55, 13.25]), expected[0])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (X.rename(columns={"x2": "X2"}), "no column 'x2'"),
        (FRAME.to_numpy(), "has 4 columns, but the new data have 5"),
        (spoilt("x2", np.nan), "row 4, column 'x2' is nan"),
        (spoilt("x2", "oops"), "row 4 has 'oops'"),
    ],
)
def test_predict_refuses_a_mismatch(model, new, message):
    with pytest.raises(ValueError, match=message):
        model.predict(new)


@pytest.mark.parametrize("source", [(SITES, "y", None), ("y ~ x1 + site + x4", None, SITES)])
def test_categories(source):
    model = fit(*source[:2], "M", data=source[2])
    dummies = pd.get_dummies(SITES.drop(columns="y"), drop_first=True, dtype=float)
    by_hand = fit(dummies[["x1", "site_north", "site_south", "x4"]], Y, "M")
    assert model.coef.index.tolist() == ["x1", "site[T.north]", "site[T.south]", "x4"]
    assert_allclose(model.coef, by_hand.coef)
    assert_allclose(model.predict(SITES.iloc[[4]]), by_hand.fitted[4])
    with pytest.raises(ValueError, match="west"):
        model.predict(SITES.assign(site="west"))
    with pytest.raises(ValueError, match="row 4, column 'site'"):
        model.predict(spoilt("site", None, 4, SITES))
    with pytest.raises(ValueError, match="row 4 has 'oops'"):
        model.predict(spoilt("x1", "oops", 4, SITES))


def test_transforms_keep_their_state_and_ignore_gaps_in_unused_columns():
    frame = FRAME.assign(x2=np.nan, batch=[1, 2] * 15)
    model = fit("log(y) ~ poly(x1, 2) + scale(x3) + C(batch)", data=frame, estimator="M")
    assert_allclose(model.predict(frame[5:8]), model.fitted[5:8])
    assert_allclose(model.fitted + model.residuals, np.log(Y))


@pytest.mark.parametrize(
    "weights", [[1e12] * 2 + [1] * 28, np.exp(-((np.arange(30) / 4) ** 2)), [1e-30] * 2 + [1] * 28]
)
def test_uneven_precisions_give_the_weighted_fit(weights):
    design, root = np.insert(X.to_numpy(), 0, 1, axis=1), np.sqrt(weights)
    q, r = np.linalg.qr(design * root[:, None])
    model = fit(X, Y, "OLS", inverse_variance_weights=weights)
    assert_allclose(model.tidy().estimate, np.linalg.solve(r, q.T @ (Y * root)), rtol=1e-6)


def test_an_intercept_alone():
    mean = fit("y ~ 1", data=FRAME, estimator="OLS")
    assert_allclose(mean.tidy()[["estimate", "std_error"]], [[Y.mean(), Y.sem()]])
    assert_allclose(mean.predict(X[:2]), [Y.mean()] * 2)
    assert "(Intercept)" in mean.summary()
    robust = fit("y ~ offset(x1)", data=FRAME.assign(y=Y.mask(Y.index == 3, 1e9)), estimator="RME")
    clipped = (robust.residuals / robust.scale).clip(-1.345, 1.345)
    assert clipped.sum() == pytest.approx(0, abs=1e-6)


def test_a_formula_can_drop_the_intercept():
    by_formula = fit("y ~ . - 1", data=FRAME, estimator="MTPM1")
    by_option = fit("y ~ .", data=FRAME, estimator="MTPM1", intercept=False)
    assert by_formula.intercept == 0
    assert by_formula.coef.equals(by_option.coef)
