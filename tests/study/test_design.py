"""Designs: their cells, what they refuse, and their files."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest

from jaxridge import PAPER_ESTIMATORS, Design, read_design

SMALL = {"n": 20, "p": 4, "rho": 0.9}
MATRIX = np.arange(12.0).reshape(6, 2) ** 2


def test_the_papers_design():
    design = Design.paper()
    assert (len(design.cells), design.replications) == (288, 5000)
    assert design.shown == ("n", "p", "rho", "sigma", "outliers")
    assert Design.paper(replications=10, beta="last").shown[-1] == "beta"


def test_levels_come_in_any_container():
    plain = Design(n=[20, 30], p=4, rho=[0.5, 0.75], redraw=[False, True])
    mixed = Design(
        n=range(20, 31, 10), p=np.int64(4), rho=pd.Series([0.5, 0.75]), redraw=np.arange(2) > 0
    )
    assert plain == mixed == dataclasses.replace(plain)


def test_a_vector_or_a_matrix_is_one_level():
    assert len(Design(**SMALL, beta=np.ones(4)).cells) == 1
    assert len(Design(**SMALL, beta=["first", [1, 2, 3, 4]]).cells) == 2
    for matrix in (MATRIX, MATRIX.tolist(), pd.DataFrame(MATRIX), [pd.DataFrame(MATRIX)]):
        (cell,) = Design(predictors=matrix).cells
        assert (cell.n, cell.p, cell.rho) == (6, 2, None)


def test_a_matrix_is_not_repeated_over_factors_that_cannot_reach_it():
    design = Design(n=[20, 50], p=4, rho=[0.5, 0.9], predictors=["paper", MATRIX])
    assert len(design.cells) == 4 + 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rho": 1}, "rho must be a number above -1 and below 1"),
        ({"rho": float("nan")}, "rho must be"),
        ({"rho": None}, "needs rho"),
        ({"outliers": [0.1, 1.5]}, "outliers must be a share from 0 to 1, not 1.5"),
        ({"outliers": -0.1}, "outliers must be"),
        ({"sigma": 0}, "sigma must be a number above 0"),
        ({"sigma": "1"}, "sigma must be"),
        ({"n": 20.5}, "n must be a whole number"),
        ({"n": []}, "at least one level"),
        ({"n": [20, 20.0]}, "same level twice"),
        ({"p": 0}, "p must be"),
        ({"replications": 0}, "replications must be"),
        ({"seed": [1, -2]}, "seed must be"),
        ({"errors": "ar1(1)"}, "a correlation between -1 and 1"),
        ({"errors": "contaminated(0.1)"}, "a share from 0 to 1 and a scale"),
        ({"errors": "skewed(x)"}, "a skewness"),
        ({"scaling": "units"}, "did you mean 'unit'"),
        ({"intercept": True}, "intercept must be a finite number"),
        ({"factors": {"sigma": [1]}}, "'sigma' is taken"),
        ({"factors": {"a b": [1]}}, "must do as `cell.NAME`"),
        ({"factors": {"phi": [[1, 2]]}}, "a level of phi must be"),
        ({"factors": ["phi"]}, "must map names to levels"),
        ({"beta": "frist"}, "did you mean 'first'"),
        ({"beta": [1, 2]}, "beta has 2 entries, but p is 4"),
        ({"beta": [0, 0, 0, 0], "length": 1}, "zeros cannot have length"),
        ({"contamination": "levrage"}, "did you mean 'leverage'"),
        ({"errors": "t"}, "as in 't3'"),
        ({"redraw": "no"}, "true or false"),
        ({"predictors": MATRIX}, "n = 20 has no effect"),
        ({"predictors": [[1.0, np.nan]]}, "NaN"),
        ({"predictors": MATRIX, "redraw": True}, "cannot be redrawn"),
        ({"n": 10**7, "p": 100}, "over 50,000,000 entries"),
        ({"n": range(20, 1020), "shift": range(1000)}, "limit is 100,000"),
    ],
)
def test_an_impossible_design_names_its_fault(change, message):
    with pytest.raises(ValueError, match=message):
        Design(**SMALL | change)


def test_picking_a_cell(design):
    given = Design(**SMALL, beta=["first", [1, 0, 0, 2]])
    assert (
        given.cell(beta="[1.0, 0.0, 0.0, 2.0]") == given.cell(beta=[1, 0, 0, 2]) == given.cells[1]
    )
    assert design.cell(rho=0.99, sigma=3, outliers=0) == design.cells[6]
    with pytest.raises(ValueError, match="also give sigma, outliers"):
        design.cell(rho=0.5)
    with pytest.raises(ValueError, match="no cell has"):
        design.cell(rho=0.6)


def test_named_factors_and_seeds():
    design = Design(**SMALL, seed=[4, 5], factors={"phi": [0, 0.6], "kind": "a"})
    assert design.shown[5:] == ("seed", "phi", "kind")
    cell = design.cell(seed=5, phi=0.6)
    assert (cell, cell.phi, cell.kind) == (design.cells[3], 0.6, "a")
    assert pickle.loads(pickle.dumps(cell)) == cell and dataclasses.replace(design) == design
    with pytest.raises(AttributeError, match="no factor 'psi'"):
        _ = cell.psi


def read(folder, text):
    (folder / "design.toml").write_text(text)
    return read_design(folder / "design.toml")


def test_a_file_gives_the_same_design(tmp_path):
    design, estimators = read(tmp_path, "n = [20, 50]\np = 2\nrho = 0.9\nbeta = [1, 2]\nseed = 3")
    assert design == Design(n=[20, 50], p=2, rho=0.9, beta=[1, 2], seed=3)
    assert tuple(e.name for e in estimators) == PAPER_ESTIMATORS


def test_a_file_can_name_predictors_and_rules_beside_it(tmp_path):
    pd.DataFrame(MATRIX, columns=["a", "b"]).to_csv(tmp_path / "x.csv", index=False)
    (tmp_path / "rules.py").write_text("import jaxridge\nMINE = jaxridge.Estimator('mine', k=2.0)")
    text = 'predictors = "x.csv"\nestimators = ["hkb", "rules.py:MINE", "zero"]'
    design, estimators = read(tmp_path, text)
    assert design == Design(predictors=MATRIX)
    assert [e.name for e in estimators] == ["HKB", "mine", "zero"]


def test_predictors_may_be_saved_with_semicolons_and_decimal_commas(tmp_path):
    table = pd.DataFrame(MATRIX, columns=["a", "b"])
    table.to_csv(tmp_path / "x.csv", index=False, sep=";", decimal=",")
    assert read(tmp_path, 'predictors = "x.csv"')[0] == Design(predictors=MATRIX)


def test_predictors_without_a_header_do_not_lose_their_first_row(tmp_path):
    np.savetxt(tmp_path / "x.csv", MATRIX, delimiter=",")
    with pytest.raises(ValueError, match="add a row of column names"):
        read(tmp_path, 'predictors = "x.csv"')


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("replicatons = 5", "unknown key 'replicatons'; did you mean 'replications'"),
        ("Sigma = 5", "did you mean 'sigma'"),
        ("sigma = ", "design.toml: .*line 4"),
        ("estimators = ['MTMP1']", "MTPM1"),
        pytest.param(f"sigma = {'[' * 2000}1{']' * 2000}", "nested too deeply", id="deep lists"),
        pytest.param(f"sigma{'.a' * 2000} = 1", "design.toml: ", id="deep keys"),
        ("estimators = [1]", "names in quotes"),
        ("generator = 'mine'", "FILE.py:NAME"),
        ("generator = 'absent.py:mine'", "absent.py failed with FileNotFoundError"),
    ],
)
def test_a_mistake_in_a_file(tmp_path, line, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, f"n = 20\np = 4\nrho = 0.9\n{line}\n")
