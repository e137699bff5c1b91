"""The design's terms, its offset, and its form with a column for every level."""

import itertools

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

from jaxridge import compare, datasets, fit
from jaxridge.analysis.observations import observe

GRID = pd.DataFrame(itertools.product("abc", "pqrs", "uv", range(2)), columns=[*"ghk", "copy"])
GRID[["x", "z", "y"]] = np.random.default_rng(0).normal(size=(len(GRID), 3))
SEEN = GRID.query("not (g == 'a' and h == 'p' or h == 's' and k == 'v')")
FORMULAS = [
    "x + g",
    "g*h",
    "g:h",
    "g + g:h - 1",
    "x + h + g - 1",
    "g*h*k",
    "g:h + h:k",
    "x:g + z",
    "x*g*k",
    "poly(x, 2):g + h:x:z",
    "C(g, contr.sum)*C(h, Treatment('r'))",
    "C(g, contr.poly):x + C(h, contr.helmert)*k",
]


@pytest.mark.parametrize("right", FORMULAS)
def test_the_design_is_formulaics(right):
    data, theirs = observe(f"y ~ {right}", data=GRID), model_matrix(right, GRID)
    theirs = theirs.drop(columns="Intercept", errors="ignore")
    assert data.encoder.names.tolist() == theirs.columns.tolist()
    assert_allclose(data.X, theirs, atol=1e-14)


@pytest.mark.parametrize("right", FORMULAS)
def test_every_level_is_right_in_cells_that_the_fit_never_saw(right):
    encoder = observe(f"y ~ {right}", data=SEEN).encoder
    matrix = encoder.every_level
    spec = model_matrix(right, SEEN, ensure_full_rank=False).model_spec
    full = spec.get_model_matrix(GRID).drop(columns="Intercept", errors="ignore")
    assert_allclose(np.insert(encoder.encode(GRID), 0, 1, axis=1) @ matrix, full, atol=1e-13)


def test_a_plain_table_has_terms_too():
    encoder = observe(GRID[["x", "g", "z", "y"]], "y").encoder
    assert encoder.terms == {"x": [0], "g": [1, 2], "z": [3]}
    assert encoder.every_level.shape == (5, 5)
    numeric = observe(GRID[["x", "z"]], GRID.y).encoder
    assert (numeric.terms, numeric.every_level) == ({"x": [0], "z": [1]}, None)


def test_terms_of_a_formula():
    encoder = observe("y ~ g*k + bs(x, df=4) + offset(z)", data=GRID).encoder
    assert encoder.terms == {"g": [0, 1], "k": [2], "bs(x, df=4)": [3, 4, 5, 6], "g:k": [7, 8]}
    assert observe("y ~ cr(x, df=4) + I(z > 0)", data=GRID).encoder.every_level is None


def test_an_offset_is_a_slope_of_one():
    frame = datasets.tobacco().assign(z=lambda f: f.x1**2)
    with_offset, moved = "y ~ x1 + x2 + x3 + x4 + offset(z)", "y - z ~ ."
    model, shifted = (fit(formula, data=frame, estimator="M") for formula in (with_offset, moved))
    assert_allclose(model.coef, shifted.coef)
    assert_allclose(model.residuals, shifted.residuals)
    assert_allclose(model.predict(frame.assign(z=0)), shifted.fitted)
    assert_allclose(*(compare(f, data=frame, estimators="OLS") for f in (with_offset, moved)))
