"""Every feature through each interface: first and later calls, on a usual and a larger input.

python experiments/benchmarks/interfaces.py [WORD ...] [--shape N P ...]

Only the rows whose names hold one of the words are run. A first call starts from empty caches.
"""

import argparse
import functools
import os
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from timing import first_and_later, forget_programs, peak_megabytes, run_command

import jaxridge as jr
from jaxridge.sklearn import RobustRidge, RobustRidgeClassifier

BATCH = 1000
THIRTEEN = jr.PAPER_ESTIMATORS


def simulated(n, p, **settings):
    design = jr.Design(n=n, p=p, rho=0.93, outliers=0.15, replications=BATCH, **settings)
    X, Y, _ = jr.simulate(design.cells[0])
    return np.array(X if design.cells[0].redraw else X[0]), Y


def as_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def drawn(plot):
    figure = Figure()
    plot(ax=figure.subplots())
    figure.draw_without_rendering()


def pure_functions(n, p, _):
    X, Y = simulated(n, p)
    mine = jr.Estimator("mine", k=lambda c: c.variance / c.coef.var())
    gradient = jax.jit(jax.grad(lambda X, y: jr.solve(X, y, "MTPM1").coef.sum(), 1))
    adaptive = jax.jit(lambda X, y: jr.solve(X, y, "adaptive"))
    yield "m_estimate", lambda: jr.m_estimate(X, Y[0])
    yield "solve, all 13", lambda: jr.solve(X, Y[0], THIRTEEN)
    yield "solve, a rule of one's own", lambda: jr.solve(X, Y[0], mine)
    yield "jit(solve), adaptive", lambda: adaptive(X, Y[0])
    yield "jit(grad(solve)), MTPM1", lambda: gradient(X, Y[0])


def batches(n, p, _):
    (X, Y), own = simulated(n, p), simulated(n, p, redraw=True)
    yield "solve_batch, all 13", lambda: jr.solve_batch(X, Y, THIRTEEN)
    yield "solve_batch, all 13, an X each", lambda: jr.solve_batch(*own, THIRTEEN)
    ragged = np.arange(n) < np.linspace(n / 2, n, BATCH)[:, None]
    yield "solve_batch, M, ragged", lambda: jr.solve_batch(X, Y, "M", weights=ragged)
    yield (
        "solve_batch, M, fractional weights",
        lambda: jr.solve_batch(X, Y, "M", weights=ragged / 2),
    )
    for name in ("GCV-M", "adaptive", "penalised"):
        yield f"solve_batch, {name}", functools.partial(jr.solve_batch, X, Y, name)
    for law in ("poisson", "negative_binomial", "gamma"):
        data = simulated(n, p, distribution=law, contamination="inflated", length=0.5)
        task = functools.partial(jr.solve_batch, *data, THIRTEEN, distribution=law)
        yield f"solve_batch, all 13, {law}", task


def sweeps(n, p, folder):
    def generator(key, cell):
        draws = jax.random.normal(key, (n, p + 1))
        return draws[:, 1:], draws.sum(1), np.ones(p)

    settings = {"n": n, "p": p, "sigma": [0.5, 3], "outliers": [0, 0.15], "replications": BATCH}
    design = jr.Design(**settings, rho=[0.8, 0.93, 0.997])
    study = functools.cache(lambda: jr.sweep(design, out=folder / "study"))
    yield "sweep, 12 cells", lambda: jr.sweep(design)
    measures = ["mae", "test_error", "coverage"]
    yield "sweep, 12 cells, more measures", lambda: jr.sweep(design, measures=measures, keep=True)
    rival = jr.External("lstsq", lambda X, y: np.linalg.lstsq(X, y)[0])
    yield "sweep, 12 cells, an External", lambda: jr.sweep(design, rival)
    labels = jr.Design(n=n, p=p, rho=[0.8, 0.93], outliers=[0, 0.15], distribution="binomial")
    yield "sweep, 4 cells, binomial", lambda: jr.sweep(labels)
    yield "sweep, 12 cells, the oracle", lambda: jr.sweep(design, "oracle-M")
    yield (
        "sweep, 4 cells, a generator",
        lambda: jr.sweep(jr.Design(**settings, generator=generator)),
    )
    yield "sweep, load and write", lambda: study() and jr.load_study(folder / "study").write(folder)


def fits(n, p, _):
    (X, (y, *_)), (wide, (wide_y, *_)) = simulated(n, p), simulated(n, 2 * n)
    table = as_table(X, y).assign(site=np.resize(list("abc"), n))
    model = functools.cache(lambda: jr.fit(X, y))
    yield "fit", lambda: jr.fit(X, y)
    yield "fit, M", lambda: jr.fit(X, y, "M")
    yield "fit, a formula with a category", lambda: jr.fit("y ~ .", data=table)
    yield "fit, p = 2n", lambda: jr.fit(wide, wide_y)
    yield "fit and summary", lambda: jr.fit(X, y).summary()
    yield (
        "fit, a test and intervals",
        lambda: (m := jr.fit(X, y)).predict_interval(X).size + m.test("x1").df,
    )
    counts = simulated(n, p, distribution="poisson")[1][0]
    yield "fit and summary, poisson", lambda: jr.fit(X, counts, distribution="poisson").summary()
    yield "fit, 2,000 bootstrap resamples", lambda: model().bootstrap().intervals()
    yield "fit, the ridge trace", lambda: drawn(model().plot_trace)
    yield "compare", lambda: jr.compare(X, y)
    yield "compare, poisson", lambda: jr.compare(X, counts, distribution="poisson")
    yield "RobustRidgeClassifier", lambda: RobustRidgeClassifier().fit(X, counts > 1).predict(X)
    yield "RobustRidge, fit and predict", lambda: RobustRidge().fit(X, y).predict(X)


def commands(n, p, folder):
    X, Y = simulated(n, p)
    as_table(X, Y[0]).to_csv(folder / "data.csv", index=False)
    (folder / "design.toml").write_text(f"n = {n}\np = {p}\nrho = [0.8, 0.93]\nsigma = [0.5, 3]")

    def sweep():
        run_command(folder, f"sweep design.toml --out {tempfile.mkdtemp(dir=folder)}")

    yield "jaxridge fit", lambda: run_command(folder, "fit data.csv --response y")
    predict = "fit data.csv --response y --predict data.csv"
    yield "jaxridge fit --predict", lambda: run_command(folder, predict)
    yield "jaxridge sweep, 4 cells", sweep


def measure(words, n, p):
    print(f"\n{f'n = {n}, p = {p}':40} first call  later calls")
    for interface in (pure_functions, batches, sweeps, fits, commands):
        with tempfile.TemporaryDirectory() as folder:
            for name, task in interface(n, p, Path(folder)):
                if not words or any(word in name for word in words):
                    forget_programs()
                    first, later = first_and_later(task)
                    print(f"{name:40} {first:8.1f} s {1e3 * later:9.1f} ms", flush=True)
    print(f"Peak memory so far: {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--shape", type=int, nargs=2, action="append", metavar=("N", "P"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    os.environ["JAXRIDGE_CACHE"] = "off"
    for shape in options.shape or [(67, 6), (670, 6)]:
        measure(options.words, *shape)
