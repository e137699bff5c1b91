"""The paper's whole study, and the report on it."""

import io
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from jaxridge import datasets
from jaxridge.study import claims
from jaxridge.study.designs.design import PAPER_FACTORS, Design
from jaxridge.study.example import Example, paper_example
from jaxridge.study.paper import variants
from jaxridge.study.presentation.markup import level_text, number, symbol
from jaxridge.study.results import Study
from jaxridge.study.storage import files
from jaxridge.study.sweep import sweep

_SIGNATURE = b'<meta name="generator" content="jaxridge">'
_SVG_METADATA = ("Creator", "Date", "Format", "Type")


def reproduce(
    out: str | os.PathLike[str], replications: int = 5000, seed: int = 0
) -> tuple[Study, list[claims.Claim]]:
    """Run the paper's design and the Tobacco example; write the tables and `report.html`.

    The files of an earlier reproduction are replaced, and no others.
    """
    out, design = Path(out), Design.paper(replications=replications, seed=seed)
    page = out / "report.html"
    replaceable = page.is_file() and _SIGNATURE in page.read_bytes()
    others = () if replaceable else (page.name, *files.OUTPUTS)
    files.refuse_to_overwrite(out, files.MANIFEST, *others)
    out.mkdir(parents=True, exist_ok=True)
    blends = datasets.tobacco()
    with ThreadPoolExecutor(1) as meanwhile, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the mse of .* is unreliable")  # the report marks them
        example = meanwhile.submit(paper_example, blends.drop(columns="y"), blends["y"])
        varied = {
            words: meanwhile.submit(sweep, variant, progress=False)
            for words, variant in variants.designs(design).items()
        }
        study = sweep(design, measures="fallback", progress=True)
        changed = {words: varied[words].result() for words in variants.CHANGES}
    tobacco = example.result()
    verdicts = claims.judge(study, tobacco)
    files.write_atomically(page, report(study, changed, tobacco, verdicts))
    study.write(out, replace=True)
    return study, verdicts


def report(
    study: Study, changed: dict[str, Study], tobacco: Example, verdicts: Sequence[claims.Claim]
) -> str:
    """The report as one HTML page that needs no other file."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxridge.study.paper"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=number, level=level_text, symbol=symbol)
    return templates.get_template("report.html").render(
        study=study,
        claims=verdicts,
        variants=variants.findings(study, changed),
        varied=variants.levels(study.design),
        fallback=study.wide("fallback")[["TRME1", "TRME2"]],
        thresholds=(claims.NEARLY_ALL, claims.MOST),
        ranking=study.ranking().assign(failures=study.wide("failures").sum()),
        relative_error=np.median(study.wide("mcse") / study.wide()),
        figures=[_svg(_factors_figure(study)), _svg(_winners_figure(study))],
        tobacco=tobacco,
        versions=files.versions(),
        device=files.device_name(),
    )


def _factors_figure(study: Study) -> Figure:
    # Fixed margins, since an automatic layout draws everything twice.
    figure = Figure(figsize=(11, 7.4))
    margins = {"left": 0.07, "right": 0.99, "top": 0.98, "bottom": 0.07, "wspace": 0.3}
    grid = figure.add_gridspec(2, 3, **margins)
    panels = [study.plot_mse(f, figure.add_subplot(grid[i])) for i, f in enumerate(PAPER_FACTORS)]
    for panel in panels[:-1]:  # the last one's legend fills the sixth place
        panel.get_legend().remove()  # type: ignore[union-attr]
    return figure


def _winners_figure(study: Study) -> Figure:
    figure = Figure(figsize=(11, 5.4))
    study.plot_winners(["n", "p", "outliers"], figure.add_axes((0.1, 0.18, 0.72, 0.8)))
    return figure


def _svg(figure: Figure) -> Markup:
    buffer = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxridge"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(_SVG_METADATA))
    return Markup("<svg" + buffer.getvalue().partition("<svg")[2])
