"""Rankings, tables and plots."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from jaxridge import Design, Study
from jaxridge.study.presentation.markup import markdown_text, number
from jaxridge.study.presentation.tables import latex_document
from jaxridge.study.sums import Sums

AWKWARD = ("=1+1", r"a_b & 5% $\x$ {#}", "[<b>|λ²]", "_Özkale 岭")


def study_of(losses, names):
    """A study with these losses, which have the axes (cell, replication, estimator)."""
    design = Design(n=20, p=1, rho=0.5, sigma=range(1, len(losses) + 1), replications=4)
    sums = {}
    for cell, loss in zip(design.cells, np.array(losses, float), strict=True):
        none, total = np.zeros(len(names)), loss.sum(axis=0)
        sums[cell] = Sums(4, 4.0, none, none[:, None], total, loss.T @ loss, total, total)
    return Study(design, names, sums)


@pytest.fixture(scope="module")
def contest():
    # "steady" is always a little worse than "good"; "erratic" is much worse, but only on average.
    good = np.array([0.1, 0.9, 0.2, 0.8])
    cell = np.column_stack([good, good + 0.01, good + [0.9, -0.8, 0.9, -0.6], good / 2])
    return study_of([cell, 10 * cell], ("good", "steady", "erratic", "oracle"))


@pytest.fixture(scope="module")
def awkward():
    return study_of(np.random.default_rng(0).random((3, 4, 4)), AWKWARD)


def test_ties_go_by_the_paired_error(contest):
    (table,) = contest.tables()
    assert table.best.tolist() == [[True, False, False, False]] * 2
    assert table.tied.tolist() == [[False, False, True, False]] * 2
    assert table.zero_wins.tolist() == [False, True]
    assert "| 1 | **0.5000** | 0.5100 | *0.6000* | 0.2500 |\n| 2 † |" in table.to_markdown()
    assert r"1 & \textbf{0.5000} & 0.5100 & \textit{0.6000} & 0.2500 \\" in table.to_latex()
    assert contest.differences().reference.unique().tolist() == ["good"]


def test_ranking(contest):
    ranking = contest.ranking()
    assert ranking.index.tolist() == ["oracle", "good", "steady", "erratic"]
    np.testing.assert_allclose(ranking.relative_mse, [0.5, 1, 1.02, 1.2])
    np.testing.assert_allclose(ranking.mean_rank, [np.nan, 1, 2, 3])
    assert (ranking.wins.tolist(), ranking.ties.tolist()) == ([0, 2, 0, 0], [0, 0, 0, 2])


def test_two_names_for_one_rule_cannot_be_told_apart(study):
    contest = study.select(["RR", "HK"]).standings
    assert (contest.best | contest.tied).all()


def test_tables_hold_the_studys_figures(study):
    clean, spoilt = study.tables()
    assert (clean.title, spoilt.title) == ("MSE, outliers = 0", "MSE, outliers = 0.2")
    (row,) = study.select("M", rho=0.99, sigma=0.5, outliers=0.2).table.itertuples()
    assert spoilt.frame.loc[(0.99, 0.5), "M"] == row.mse
    saved = pd.read_csv(io.StringIO(spoilt.to_csv()), index_col=[0, 1])
    np.testing.assert_allclose(saved, spoilt.frame, rtol=1e-12)
    bias = study.tables(by=["rho", "sigma"], measure="bias2")
    assert len(bias) == 4 and bias[2].frame.loc[0.2, "M"].item() == row.bias2
    with pytest.raises(ValueError, match="did you mean 'sigma'"):
        study.tables(by="sgima")


def test_a_users_names_stay_text(awkward, tmp_path):
    awkward.write(tmp_path)
    assert pd.read_csv(tmp_path / "results.csv").estimator[0] == "'=1+1"
    assert awkward.tables()[0].to_csv().startswith("sigma,'=1+1,")
    assert r"\[\<b\>\|λ²\]" in (tmp_path / "tables.md").read_text(encoding="utf-8")
    latex = (tmp_path / "tables.tex").read_text(encoding="utf-8")
    assert r"a\_b \& 5\% \$\textbackslash{}x\$ \{\#\}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(awkward, study, tmp_path):
    large = study_of(
        np.random.default_rng(0).random((70, 4, 40)) ** 30,
        tuple(f"Rule{'W' * (i % 9)}{i}" for i in range(40)),
    )
    document = latex_document([*awkward.tables(), *study.tables(), *large.tables()])
    (tmp_path / "tables.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"Float too large" not in log


def axes():
    return Figure().add_subplot()


def test_mse_against_a_factor(study):
    ax = study.plot_mse("rho", axes())
    expected = np.exp(np.log(study.wide()["M"]).groupby("rho").mean())
    np.testing.assert_allclose(ax.lines[3].get_ydata(), expected)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["0.5", "0.99"]


def test_the_nested_loop_shows_every_cell(study):
    ax = study.plot_nested_loop(axes())
    np.testing.assert_array_equal(ax.patches[0].get_data().values, study.wide()["OLS"])
    assert [text.get_text() for text in ax.texts] == [
        "outliers: 0, 0.2",
        "σ: 0.5, 3",
        "ρ: 0.5, 0.99",
    ]


def test_the_map_of_winners(study):
    part = study.select(["OLS", "RR", "M", "RME"])
    ax = part.plot_winners(["rho"], axes())
    names = np.array([text.get_text() for text in ax.get_legend().get_texts()])
    tiles = ax.collections[0].get_array().astype(int)
    assert tiles.shape == (2, 4)
    assert names[tiles.ravel()].tolist() == part.wide().idxmin(axis=1).tolist()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_draw_any_name_and_a_single_cell(awkward):
    for part in (awkward, awkward.select(sigma=1)):
        lines = part.plot_mse("sigma", axes()), part.plot_nested_loop(axes())
        for ax in (*lines, part.plot_winners(ax=axes())):
            ax.figure.draw_without_rendering()
        assert tuple(text.get_text() for text in lines[0].get_legend().get_texts()) == AWKWARD


@settings(max_examples=200, derandomize=True)
@given(st.floats(1e-300, 1e300))
def test_a_number_keeps_four_digits(value):
    assert float(number(value)) == pytest.approx(value, rel=5.001e-4, abs=0)


@settings(max_examples=100, derandomize=True)
@given(st.text("a|*_`<>[]()\\&#;!~ \n", min_size=1))
def test_markdown_renders_text_as_it_was_given(text):
    from markdown_it import MarkdownIt

    (inline,) = MarkdownIt().parseInline(markdown_text(text))
    assert {token.type for token in inline.children} <= {"text"}
    assert "".join(token.content for token in inline.children) == " ".join(text.split())
