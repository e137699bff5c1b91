"""Rankings, tables and plots."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import study_with
from matplotlib import pyplot
from matplotlib.figure import Figure

from jaxridge import Design, Measure
from jaxridge.study.presentation.markup import markdown_text, number
from jaxridge.study.presentation.tables import latex_document

AWKWARD = ("=1+1", r"a_b & 5% $\x$ {#}", "[<b>|λ²]", "_Özkale 岭")


def study_of(losses, names, measures=()):
    """A study with these losses, which have the axes (cell, replication, estimator)."""
    design = Design(n=20, p=1, rho=0.5, sigma=range(1, len(losses) + 1), replications=4)
    return study_with(design, names, losses, measures)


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


def test_a_measure_says_what_is_best():
    values = np.array([0.80, 0.94, 0.99]) + np.array([[0.001], [-0.001], [0], [0]])
    study = study_of([values], ("a", "b", "c"), ["coverage", "power", "k", Measure("m", abs, 0.8)])
    first = [study.ranking(measure).index[0] for measure in ("mse", "coverage", "power", "m")]
    assert first == ["a", "b", "c", "a"]
    assert study.tables(measure="coverage")[0].best.tolist() == [[False, True, False]]
    assert not study.tables(measure="k")[0].best.any()


def test_a_tables_style(contest):
    (table,) = contest.tables(decimals=2, mcse=True, caption="Risk", label="tab:risk")
    assert table.caption.startswith("Risk (n = 20, p = 1, ρ = 0.5, outliers = 0; 4 replications).")
    assert r"\label{tab:risk}" in table.to_latex() and r"\textbf{0.50} (0.20)" in table.to_latex()
    turned = table.to_markdown(transpose=True, mcse=False, decimals=None, digits=2)
    assert "| σ | 1 | 2 † |" in turned and "| good | **0.50** | **5.0** |" in turned
    assert table.to_csv(transpose=True).startswith("estimator,σ = 1,σ = 2\ngood,0.5,5.0\n")
    for option, message in (({"digit": 3}, "mean 'digits'"), ({"label": "a}"}, "a label takes")):
        with pytest.raises(ValueError, match=message):
            contest.tables(**option)


def test_mathematics_is_set_only_when_asked_for(contest):
    named = contest.rename({"good": r"$\hat{k}_1$ & co", "oracle": "best k"})
    (table,) = named.tables()
    assert r"$\hat{k}_1$ \& co" in table.to_latex(math=True) and r"\hat" not in table.to_latex()
    assert named.select(["best k", "steady"]).ranking().wins.to_dict() == {"best k": 0, "steady": 2}
    for math in (False, True):
        text = named.plot("sigma", axes(), math=math).get_legend().get_texts()[0]
        assert text.get_parse_math() == math


def test_writing_loses_no_results_unasked(study, tmp_path):
    study.select("OLS").write(tmp_path)
    study.write(tmp_path)
    whole = (tmp_path / "results.csv").read_bytes()
    for part in (study.select("OLS"), study.select(rho=0.5)):
        with pytest.raises(ValueError, match="holds results that this study lacks"):
            part.write(tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == whole
    study.select("OLS").write(tmp_path, replace=True)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 8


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
    styled = study.rename({"RR": r"$\hat{k}_1$"}).tables(mcse=True, math=True, label="t")
    turned = large.tables(transpose=True, mcse=True)
    parts = [*awkward.tables(), *study.tables(), *large.tables(), *styled, *turned]
    document = latex_document(parts)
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


def test_panels_show_any_measure(study):
    figure = study.plot_panels("rho", ["outliers", "sigma"], measure="prediction", highlight="M")
    assert figure.axes[1].get_title() == "outliers = 0, σ = 3"
    wanted = study.select("M", outliers=0, sigma=3).table.prediction
    np.testing.assert_allclose(figure.axes[1].lines[3].get_ydata(), wanted)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["M", "the others"]
    assert tuple(ax.get_title() for ax in study.plot_panels("rho").axes) == study.estimators
    pyplot.close("all")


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
