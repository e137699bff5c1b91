"""A formula means what it means in R, or is refused with the spelling that works here."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxridge import fit
from jaxridge.analysis.observations import observe

R = json.loads((Path(__file__).parents[1] / "reference" / "lm_formulas.json").read_text())
TABLES = [
    {part: pd.DataFrame(columns).astype({"dose": "category"}) for part, columns in table.items()}
    for table in R["tables"]
]
S = pd.DataFrame({"x": range(1, 7), "z": [3, 1, 4, 1, 5, 9], "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12]})


def ols(formula, data=S, **options):
    return fit(formula, data=data, estimator="OLS", **options)


class LeastSquares:
    """A formula's fit by NumPy, which spares compiling a program for each width."""

    def __init__(self, formula, table):
        self.data = data = observe(formula, data=table, missing="drop")
        design = self._with_intercept(data.X)
        self.coef, _, self.rank, _ = np.linalg.lstsq(design, data.target, rcond=1e-11)
        self.fitted = design @ self.coef + data.offset

    def predict(self, new):
        encoder = self.data.encoder
        frame = encoder.select(new)
        return self._with_intercept(encoder.encode(frame)) @ self.coef + encoder.offset(frame)

    def _with_intercept(self, X):
        return np.insert(X, 0, 1, axis=1) if self.data.intercept else X


@pytest.mark.parametrize("number", range(len(R["cases"])))
def test_random_formulas_agree_with_lm(number, storages):
    lm = R["cases"][number]
    train, new = TABLES[lm["table"]].values()
    ours = LeastSquares(lm["formula"], storages[number % len(storages)](train))
    assert (ours.rank, ours.data.dropped.tolist()) == (lm["rank"], lm["dropped"])
    assert_allclose(ours.fitted[:4], lm["fitted"], rtol=1e-7, atol=1e-12)
    assert_allclose(((ours.data.y - ours.fitted) ** 2).sum(), lm["rss"], rtol=1e-8)
    if ours.rank == len(ours.coef):  # or the data do not determine every prediction
        predicted = ours.predict(storages[number // 7 % len(storages)](new))
        assert_allclose(predicted, np.array(lm["predicted"], dtype=float), rtol=1e-7, atol=1e-12)


SUMMARIES = [
    "y ~ I(x - x.mean()) + I(z / max(z)) + I(Leaf.Width > median(Leaf.Width))",
    "y ~ I(x - x[g == 'low'].mean()) + z.clip(*z.quantile([0.1, 0.9])) + I(k / len(k))",
    "y ~ g.map(x.groupby(g).mean()) + C(np.digitize(x, np.quantile(x, [0.3, 0.6])))",
    "y ~ z.fillna(z.median()) + cr(x, df=4) + center(log(x - 1)) + I(dose == '5')",
]


@settings(max_examples=60)
@given(
    formula=st.sampled_from(SUMMARIES) | st.sampled_from([c["formula"] for c in R["cases"]]),
    table=st.sampled_from(range(len(TABLES))),
    data=st.data(),
)
def test_any_training_rows_in_any_order_and_storage_get_their_fitted_values(
    storages, formula, table, data
):
    train = TABLES[table]["train"]
    model = LeastSquares(formula, data.draw(st.sampled_from(storages))(train))
    rows = data.draw(st.lists(st.sampled_from(range(len(model.fitted))), min_size=1, max_size=8))
    new = train.loc[model.data.index[rows], data.draw(st.permutations(list(train)))]
    predicted = model.predict(data.draw(st.sampled_from(storages))(new))
    assert_allclose(predicted, model.fitted[rows], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("formula", "slope"), [("y - z ~ x", 0.877), ("y^2 ~ x", 28.02)])
def test_the_left_side_is_arithmetic(formula, slope):
    assert ols(formula).coef.item() == pytest.approx(slope, rel=5e-4)


@pytest.mark.parametrize("square", ["I(y**2)", "np.square(y)", "y*y"])
def test_small_integers_do_not_overflow(square):
    frame = S.assign(y=(S.x * 10_000).astype(np.int32))
    assert ols(f"{square} ~ x", frame).coef.item() == pytest.approx(7e8)


def test_a_mean_in_a_formula_is_that_of_the_fit_even_after_pickling():
    model = pickle.loads(pickle.dumps(ols("y ~ I(x - x.mean())")))
    for last in (S[5:], S.loc[5], {"x": 6}, [6]):
        assert model.predict(last).item() == pytest.approx(11.995, abs=5e-4)


@pytest.mark.parametrize("term", ["z.rank()", "np.cumsum(x)", "I(x.groupby(z).transform('mean'))"])
def test_what_depends_on_other_rows_can_be_fitted_but_not_predicted(term):
    model = ols(f"y ~ {term}")
    with pytest.raises(ValueError, match="depends on the other rows.*center"):
        model.predict(S)


def test_exp10():
    assert_allclose(observe("y ~ exp10(x)", data=S).X[:, 0], 10.0**S.x)


def test_a_column_is_categorical_only_inside_c():
    names = observe("y ~ C(k) + k:z", data=TABLES[0]["train"]).encoder.names
    assert names.tolist() == ["C(k)[T.2]", "C(k)[T.10]", "k:z"]


def test_lag_looks_past_no_gap():
    frame = pd.concat([S, S + 6], ignore_index=True)[:9].replace(
        {"y": {7.8: np.nan}, "x": {7: None}}
    )
    model = ols("y ~ lag(x)", frame, missing="drop")
    assert model.dropped.tolist() == [0, 3, 7]
    line = model.intercept + model.coef.item() * frame.x.astype(float).shift()
    assert_allclose(model.predict(frame), line)
    assert_allclose(model.fitted, line.drop(model.dropped))


def test_a_row_of_weight_zero_teaches_nothing():
    frame = pd.concat([S, S[:1] * 99, S[:1] * np.nan], ignore_index=True)
    weighted = observe("y ~ scale(x)", data=frame, frequency_weights=[1] * 6 + [0, 0])
    assert_allclose(weighted.X, observe("y ~ scale(x)", data=S).X)
    assert weighted.dropped.empty


def test_any_name_can_be_a_column():
    frame = S.set_axis(["log", "µ (g/l)", "class"], axis=1)
    data = observe("sqrt(class) ~ log(log) + I(`µ (g/l)`^2) + Q('µ (g/l)')", data=frame)
    assert data.encoder.names.tolist() == ["log(log)", "I(`µ (g/l)` ** 2)", "Q('µ (g/l)')"]
    assert_allclose(data.X, np.column_stack([np.log(S.x), S.z**2, S.z]))


REFUSED = {
    "y ~ . - Z": "no column 'Z'; did you mean 'z'",
    "y ~ log(X)": "no column 'X'",
    "y ~ sqr(x)": "no function 'sqr'; did you mean 'sqrt'",
    "y ~ 2*x": r"I\(2 \* x\)",
    "y ~ 1/x": r"I\(1 / x\)",
    "y ~ x^0.5": r"I\(x\*\*0.5\)",
    "y ~ x %in% z": "write a:b",
    "y ~ x + (1 | z)": "no random effects",
    "y ~ cut(x, 3)": "np.digitize",
    "cbind(y, z) ~ x": "fit other responses singly",
    "y ~ I(x > 1 & z > 1)": "brackets",
    "y ~ x - offset(z)": r"offset\(-z\)",
    "y ~ x:offset(z)": "by itself",
    "y ~ x + y": "both sides",
    "y ~ mean(x)": "a value for each of the 6 rows",
    "y ~ poly(z, 5)": "below the number of different values",
    "y ~ C(z, levels=[1, 3])": "row 2.* has 4, which is not among the given levels",
    "y ~ C(z, [[1], [0], [0], [0], [-1]])": "4 independent contrasts",
    "y ~ log(x - 1)": r"row 0, column 'log\(x - 1\)' is -inf",
    "y ~ (x + z + log(x) + log(z))^30": "limit of 100,000 terms",
    "y ~ bs(x, df=10**9)": "limit of 200,000,000 cells",
}


@pytest.mark.parametrize("formula", REFUSED)
def test_a_refusal_names_the_cause_or_the_spelling(formula):
    with pytest.raises(ValueError, match=REFUSED[formula]):
        ols(formula)


@pytest.mark.parametrize("right", ["C(g)*C(h)", "C(g):bs(h, df=30)", "C(g):C(h):C(h + g)"])
def test_a_design_over_the_limit_is_refused_before_its_memory_is_taken(right):
    rows = np.arange(100_000)
    frame = pd.DataFrame({"g": rows % 100, "h": rows // 1000, "y": 0.0})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit of 200,000,000 cells"):
            ols(f"y ~ {right}", frame)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_a_spline_raises_no_alarm():
    for seed in range(20):
        x, noise = np.random.default_rng(seed).uniform(size=(2, 30))
        assert ols("y ~ bs(x, df=4)", {"x": x, "y": x + noise}).cautions == []
