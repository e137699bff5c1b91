"""`jaxridge fit` and the command line's shell."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

from jaxridge import cli, datasets, fit
from jaxridge.extras import require

FRAME = datasets.tobacco()
pytestmark = pytest.mark.filterwarnings("always")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(text, *args):
        path = tmp_path / "data.csv"
        path.write_text(text, encoding="utf-8")
        monkeypatch.setattr(sys, "argv", ["jaxridge", "fit", str(path), *args])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


def csv(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def test_the_summary_names_rows_as_the_file_does(run):
    status, out, err = run(csv(), "--response", "y", "--estimator", "m")
    assert (status, err) == (0, "")
    assert "46.939" in out
    assert "5 (0.16)" in out


@pytest.mark.parametrize(
    "choice", [("--response", "heat out"), ("--formula", "`heat out` ~ . - id")]
)
def test_an_untidy_file_gives_the_clean_fit_as_json(run, choice):
    untidy = FRAME.rename(columns={"y": " HEAT  Out "}).assign(
        id=FRAME.index.map("blend {}".format)
    )
    body = csv(untidy, sep=";", decimal=",", lineterminator="\r\n")
    status, out, err = run("\ufeffTobacco\r\n\r\n" + body, *choice, "--json")
    report, clean = json.loads(out), fit(FRAME, "y")
    assert status == 0
    assert report["coef"] == pytest.approx(clean.coef.to_dict())
    assert report["intercept"] == pytest.approx(clean.intercept)
    labels = "warning: column 'id' holds row labels, and is left out\n"
    assert err == (labels if "--response" in choice else "")


@pytest.mark.parametrize("date", ["2024-01-{:02}", "{:02}.01.2024"])
def test_a_column_of_dates_labels_the_rows(run, date):
    dated = csv(FRAME.assign(day=(FRAME.index + 1).map(date.format)))
    status, _, err = run(dated, "--response", "y", "--estimator", "m")
    assert (status, err) == (0, "warning: column 'day' holds row labels, and is left out\n")


def test_weights_exclusions_and_missing_values(run):
    frame = FRAME.assign(w=np.linspace(1, 2, 30), other=1.5, ID=range(30))
    text = csv(frame) + "1,2,,4,5,6,7,99\n"
    options = ["--response=Y", "--estimator=M", "--inverse-variance-weights=W", "--exclude=other"]
    report = json.loads(run(text, *options, "--drop-missing", "--json")[1])
    expected = fit(FRAME, "y", "M", inverse_variance_weights=frame.w)
    assert report["coef"] == pytest.approx(expected.coef.to_dict())
    assert report["dropped_rows"] == [32]


def test_intervals_and_plots(run, tmp_path):
    options = ["--response", "y", "--estimator", "OLS", "--json", "--intervals", "--plots"]
    term = json.loads(run(csv(), *options, str(tmp_path / "plots"))[1])["terms"]["x1"]
    assert term["lower"] < term["estimate"] < term["upper"]
    saved = {path.name: path.read_bytes()[1:4] for path in (tmp_path / "plots").iterdir()}
    assert saved == dict.fromkeys(["trace.png", "residuals.png", "coefficients.png"], b"PNG")


def test_a_pipe_that_lacks_a_letter_still_gets_the_output(run, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        status, *_ = run(csv().replace("x1", "Δé"), "--response", "y", "--estimator", "m")
    assert status == 0
    assert "\\u0394é" in pipe.buffer.getvalue().decode("cp1252")


MISTAKES = {
    "either --response": (csv(), []),
    "No such option": (csv(), ["--respnse", "y"]),
    "the columns are x1, x2, x3, x4, y": (csv(), ["--response", "heat"]),
    "could be 'ab' or 'AB'": (csv(FRAME.assign(ab=1, AB=2)), ["--response", "Ab"]),
    "two columns are named 'x1'": (csv().replace("x2", "x1"), ["--response", "y"]),
    "unknown estimator": (csv(), ["--response", "y", "--estimator", "best"]),
    "row 3 has 'about 6.2'": (csv().replace("\n6.2", "\nabout 6.2"), ["--response", "y"]),
    "row 3, column 'x1' is missing": (csv().replace("\n6.2", "\n"), ["--response", "y"]),
    "such as '$1009.51'": (csv(FRAME.assign(c=FRAME.y.map("${}".format))), ["--response", "y"]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_one_line(run, message):
    text, args = MISTAKES[message]
    status, out, err = run(text, *args)
    assert status != 0
    assert out == ""
    assert err.startswith("error: ")
    assert err.count("\n") == 1
    assert message in err


def test_help_loads_neither_jax_nor_pandas():
    command = [sys.executable, "-X", "importtime", "-m", "jaxridge", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "fit" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"jax", "pandas", "numpy"}


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[files\]"'):
        require("openpyxl", "files")


def test_predictions_for_another_file_are_csv(run, tmp_path):
    new = FRAME.drop(columns="y").iloc[:3, ::-1].rename(columns=str.upper).assign(note="new")
    new.to_csv(tmp_path / "new.csv", index=False)
    options = "--response", "y", "--predict", str(tmp_path / "new.csv"), "--estimator"
    status, out, err = run(csv(), *options, "M")
    assert (status, err, out.splitlines()[0]) == (0, "", "predicted,lower,upper")
    expected = fit(FRAME, "y", "M").predict_interval(FRAME[:3]).to_numpy()
    assert np.loadtxt(out.splitlines()[1:], delimiter=",") == pytest.approx(expected)
    status, out, err = run(csv(), *options, "penalised")
    assert (status, out.count(",,\n")) == (0, 3)
    assert "no unshrunk fit" in err
