"""The commands, the report and its verdicts."""

import functools
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import study_with

from jaxridge import PAPER_ESTIMATORS, Design, datasets, load_study, paper_example
from jaxridge.cli import study as commands
from jaxridge.study import claims
from jaxridge.study.paper import variants
from jaxridge.study.paper.reproduction import report
from jaxridge.study.presentation.markup import number

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.fixture(scope="module")
def tobacco():
    blends = datasets.tobacco()
    return paper_example(blends.drop(columns="y"), blends["y"])


def test_the_tobacco_example(tobacco):
    eigenvalues = [3.973893, 0.017584, 0.006382, 0.002142]
    np.testing.assert_allclose(tobacco.eigenvalues, eigenvalues, atol=5e-7)
    assert tobacco.condition_number == pytest.approx(1855.53, abs=0.005)
    assert tobacco.residual_sd == pytest.approx(0.222816, abs=5e-7)
    mtpm6 = [0.01780776, 1.001507, 0.8693564, -0.4389768, -0.5271134, 1.0719536, 0.213850]
    np.testing.assert_allclose(tobacco.estimates.loc["MTPM6"], mtpm6, atol=5e-7)


def paper_study(mse_of, design=None):
    """The paper's design, with an MSE that is a given function of the cell and the estimator."""
    design = design or Design.paper(replications=2)
    losses = [[[mse_of(cell, name) for name in PAPER_ESTIMATORS]] * 2 for cell in design.cells]
    return study_with(design, PAPER_ESTIMATORS, losses, "fallback")


def as_claimed(cell, name):
    merit = {"MTPM1": 1, "MTPM4": 1.5, "MTPM6": 2, "M": 5, "TRME2": 6}.get(name, 10)
    if (cell.sigma, cell.rho, cell.n) == (0.1, 0.85, 100):
        merit = 0.5 if name == ("M" if cell.p == 4 else "TRME2") else merit
    return merit * cell.sigma * cell.rho * cell.p / cell.n / cell.outliers


def test_verdicts_follow_the_figures(tobacco):
    def verdicts(mse_of, example=tobacco):
        return [claim.verdict for claim in claims.judge(paper_study(mse_of), example)]

    simulated = [0, 1, 2, 3, 4, 5, 7]
    agreeing, opposed = verdicts(as_claimed), verdicts(lambda *at: 1 / as_claimed(*at))
    assert {agreeing[i] for i in simulated} == {"holds"}
    assert {opposed[i] for i in simulated} == {"does not hold"}
    assert agreeing[8:] == opposed[8:] == ["holds in part", "a theorem"]
    assert agreeing[6] == "does not hold on Tobacco"
    swapped = tobacco.estimates.rename({"MTPM3": "RME", "RME": "MTPM3"})
    assert verdicts(as_claimed, tobacco._replace(estimates=swapped))[6] == "holds on Tobacco"


def test_the_report_has_the_18_tables_and_needs_no_other_file(tobacco, tmp_path):
    study = paper_study(as_claimed)
    study.write(tmp_path)
    latex = (tmp_path / "tables.tex").read_text(encoding="utf-8")
    assert (latex.count(r"\begin{tabular}"), latex.count(r"\textbf")) == (18, 288)
    changed = {
        words: paper_study(lambda *at: 40 * as_claimed(*at), design)
        for words, design in variants.designs(study.design).items()
    }
    assert variants.findings(study, changed)[-1][:3] == ("An intercept is fitted", 16, 16)
    page = report(study, changed, tobacco, claims.judge(study, tobacco))
    parts = ('class="mse"', '<td class="best"', 'class="verdict', "<svg")
    assert [page.count(part) for part in parts] == [18, 288, 10, 2]
    assert "a median factor of 40," in page and "TRME2 merely returns RME’s k" in page
    assert not re.search(r'(src|href)="(?!#)', page)


def test_reproduce_command(tmp_path, capsys, monkeypatch):
    one_shape = functools.partial(Design.paper, n=20, p=4)  # each further one costs a compile
    monkeypatch.setattr(Design, "paper", one_shape)
    (tmp_path / "tables.tex").write_text("somebody's")
    with pytest.raises(ValueError, match=r"other results \(tables.tex\)"):
        commands.reproduce(replications=10, out=tmp_path)
    (tmp_path / "tables.tex").unlink()
    for seed in (1, 0):  # the second run replaces the first
        commands.reproduce(replications=10, out=tmp_path, seed=seed)
    printed = capsys.readouterr()
    assert "48/48" in printed.err and "MSE rises with σ: holds" in printed.out
    results = pd.read_csv(tmp_path / "results.csv")
    assert len(results) == 48 * 13 and np.isfinite(results[["mse", "mcse"]]).all(axis=None)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (
        "seed 0" in page
        and "reconstructed" in page
        and "1.507394" in page
        and number(results.mse[100]) in page
    )


def test_sweep_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "n = 20\np = 4\nrho = [0.5, 0.9]\nreplications = 400\nestimators = 'OLS'"
    Path("mine.toml").write_text(text)
    commands.sweep(Path("mine.toml"))
    assert capsys.readouterr().out.startswith("2 cells, 400 replications")
    out = Path("results/mine")
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv"), load_study(out).table)
    Path("mine.toml").write_text(text.replace("[0.5, 0.9]", "0.5") + "\nmeasures = 'mae'")
    with pytest.warns(UserWarning, match="only 1 of 2 cells"):
        commands.sweep(Path("mine.toml"))
    assert pd.read_csv(out / "results.csv").mae.isna().tolist() == [False, True]
    with pytest.raises(ValueError, match=r"other results \(study.json\)"):
        commands.reproduce(out=out)


def test_estimators_command(capsys):
    commands.estimators()
    listed = capsys.readouterr().out.split("\n\n")[0].splitlines()
    about = dict(line.split(maxsplit=1) for line in listed)
    assert {*PAPER_ESTIMATORS, "HKB-M", "Liu", "oracle"} <= set(about)
    assert "Lawless and Wang" in about["LW"]


def test_the_water_script_knows_a_file_that_is_not_the_papers(tmp_path, monkeypatch, capsys):
    other = datasets.tobacco().set_axis(["hco3", "SO4", "Na", "EC", "TDS"], axis=1)
    other.to_csv(tmp_path / "other.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["water_quality.py", str(tmp_path / "other.csv")])
    runpy.run_path(str(EXPERIMENTS / "water_quality.py"))
    assert re.search(r"1855\.5.*157\.257.*\nIt does not match", capsys.readouterr().out)
    other.drop(columns="EC").to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(SystemExit, match="no column EC"):
        runpy.run_path(str(EXPERIMENTS / "water_quality.py"))
