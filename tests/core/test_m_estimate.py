import jax
import numpy as np
import pytest
from examples import D_COEF, LINE, R_FITS, D, r_case, x
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxridge import (
    Bisquare,
    Estimator,
    Hampel,
    Huber,
    LeastSquares,
    Penalised,
    Status,
    m_estimate,
    solve,
)
from jaxridge.engine.median import middle_sizes

pytestmark = pytest.mark.usefixtures("x64")


def assert_as_in_r(name, key, base):
    fit, expected = m_estimate(*r_case(name), base), R_FITS[name][key]
    assert fit.status == Status.OK
    assert_allclose(fit.coef, expected["coef"], rtol=0, atol=1e-6)
    assert_allclose(fit.scale, expected["scale"], rtol=1e-6)


@pytest.mark.parametrize("name", [name for name, case in R_FITS.items() if "huber" in case])
def test_huber_equals_rlm(name):
    assert_as_in_r(name, "huber", Huber())


@pytest.mark.parametrize(
    ("key", "base"),
    [("bisquare", Bisquare()), ("hampel", Hampel()), ("proposal2", Huber(scale="proposal2"))],
)
def test_other_losses_and_scales_equal_rlm(key, base):
    assert_as_in_r("stackloss", key, base)


def test_losses_with_the_same_fields_are_told_apart():
    assert jax.tree.structure(Huber()) != jax.tree.structure(Bisquare())
    both = solve(*r_case("stackloss"), [Estimator("a", base=b(4.685)) for b in (Huber, Bisquare)])
    assert_allclose(both.coef[1], R_FITS["stackloss"]["bisquare"]["coef"], atol=1e-6)


@pytest.mark.parametrize("base", [Huber(), LeastSquares()])
@pytest.mark.parametrize("coef", [(1, 2), (4, 0), (0, 0)])
def test_an_exact_fit_is_recognised(coef, base):
    fit = m_estimate(LINE, LINE @ coef, base)
    assert fit.status == Status.EXACT_FIT
    assert_allclose(fit.coef, coef, atol=1e-12)
    assert all(np.isfinite(field).all() for field in fit)


@pytest.mark.parametrize("coef", [(1, 2), (0, 0)])
def test_exact_but_for_one_row(coef):
    fit = m_estimate(LINE, np.where(x == 5, 100, LINE @ coef))
    assert fit.status == Status.EXACT_FIT
    assert_allclose(fit.coef, coef, atol=1e-12)
    assert_allclose(fit.weights, x != 5, atol=1e-9)


def test_slow_convergence_is_followed_to_the_end():
    fit = m_estimate(LINE[:7], np.array([11, 3, 12, 8, 13, 15, 9]))
    assert_allclose(fit.coef, [8.07742448, 0.57042925], atol=1e-8)


@pytest.mark.parametrize("absurd", [40, 1e12, 1e150])
def test_one_absurd_value_changes_nothing(absurd):
    fit = m_estimate(LINE, np.where(x == 10, absurd, D))
    assert fit.status == Status.OK
    assert_allclose([*fit.coef, fit.scale], [*D_COEF, 0.30347890], atol=1e-8)


@given(st.integers(-60, 60), st.integers(-60, 60), st.floats(-100, 100), st.permutations(range(10)))
def test_units_origin_and_row_order_do_not_matter(y_power, x_power, slope, order):
    units = np.array([1, 10.0**x_power])
    fit = m_estimate((LINE * units)[order], (10.0**y_power * (D + slope * x))[order])
    assert fit.status == Status.OK
    assert_allclose(fit.coef * units / 10.0**y_power, D_COEF + [0, slope], atol=2e-8)


def test_a_scale_that_falls_onto_p_rows_is_a_failure():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 13)), rng.normal(size=(200, 20))
    fits = [m_estimate(X, y) for y in Y]
    collapsed = [(f, y) for f, y in zip(fits, Y, strict=True) if f.status != Status.OK]
    assert collapsed
    for fit, y in collapsed:
        assert fit.status == Status.COLLAPSED
        assert np.sum(np.abs(y - X @ fit.coef) < 1e-9) == 13


def test_a_collapse_that_stalls_above_rounding_is_one_too():
    rng = np.random.default_rng(23)
    X, y = np.column_stack([np.ones(19), rng.normal(size=(19, 15))]), rng.normal(size=19)
    X, y = np.vstack([X, X[:2]]), np.append(y, [1, 2])
    assert m_estimate(X, y, weights=np.arange(21) < 19).status == Status.COLLAPSED


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_data_get_a_status(bad):
    assert m_estimate(LINE, np.where(x == 3, bad, D)).status == Status.NON_FINITE
    assert m_estimate(np.where(LINE == 3, bad, LINE), D).status == Status.NON_FINITE


@pytest.mark.parametrize("other", [x, 0 * x, 3 * x + 1e-9 * np.sin(x)])
def test_dependent_columns_are_singular(other):
    fit = m_estimate(np.column_stack([x, other]), D)
    assert fit.status == Status.SINGULAR
    assert np.isnan(fit.coef).all()


def test_float32_is_kept_and_is_right_or_singular():
    fit = m_estimate(LINE.astype("float32"), D.astype("float32"))
    assert fit.coef.dtype == np.float32
    assert_allclose(fit.coef, D_COEF, atol=1e-4)
    far = (LINE + [0, 20_000]).astype("float32")
    assert m_estimate(far, D.astype("float32")).status == Status.SINGULAR


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (LINE, D[:9], "shape"),
        (x, D, "shape"),
        (LINE[:2], D[:2], "penalised"),
        (LINE, 1j * D, "real"),
    ],
)
def test_wrong_shapes_and_types_raise(X, y, message):
    with pytest.raises(ValueError, match=message):
        m_estimate(X, y)


def test_impossible_settings_raise():
    for kind, *settings in [
        (Huber, -1),
        (Huber, 0.0),
        (Hampel, 8, 4, 2),
        (Hampel, 5.0, 4, 8),
        (Penalised, -1),
        (Penalised, 1, 0),
    ]:
        with pytest.raises(ValueError, match="must|needs"):
            kind(*settings)
    with pytest.raises(ValueError, match="must be"):
        Huber(scale="iqr")
    with pytest.raises(ValueError, match="each of the 2 penalised columns"):
        m_estimate(LINE, D, Penalised([1, 2, 3]))


@pytest.mark.parametrize(("values", "median"), [((5, 1, 1, 9), 3), ((2, 2, 2, 7, 0), 2)])
def test_ties_in_the_median(values, median):
    assert np.mean(middle_sizes(np.array(values, float)[:, None], None, np.ones(1))) == median


select = jax.jit(middle_sizes)


@pytest.mark.parametrize("lanes", [2, 64])
@pytest.mark.parametrize("kind", [None, bool, float])
@given(st.integers(0, 2**32), st.sampled_from([0, 1e-14, 1e-5, 1, 200]), st.integers(1, 40))
def test_selection_is_exact_whatever_the_guess(kind, lanes, seed, spread, distinct):
    rng = np.random.default_rng(seed)
    values = np.append(np.exp(np.clip(spread * rng.normal(size=distinct), -600, 600)), 0)
    sizes = rng.choice(values, (20, lanes))
    guess = rng.choice([0, 1e-200, 1, 1e200, np.inf, np.nan], lanes)
    counts = rng.integers(4, size=sizes.shape).astype(kind) if kind else np.ones(sizes.shape)
    found = np.transpose(select(sizes, counts if kind else None, guess))
    for middle, lane, copies in zip(found, sizes.T, counts.T.astype(int), strict=True):
        ordered = np.sort(np.repeat(lane, copies))
        assert np.array_equal(middle, ordered[[(len(ordered) - 1) // 2, len(ordered) // 2]])
