"""jaxridge beside its peers, in float64. Answers are compared before any time is reported.

python experiments/benchmarks/speed.py [SECTION ...] [--replications R]

Each section runs in a fresh process, so its first calls compile and its peak memory is its own.
"""

import argparse
import collections
import functools
import itertools
import multiprocessing
import os
import sys

import jax
import numpy as np
import pandas as pd
from baselines import numba_irls, plain_jax_irls
from r_peers import HAS_R, fit_in_r
from timing import best_time, forget_programs, peak_megabytes, timed

import jaxridge as jr

SAMPLE = 20  # data sets of each cell for statsmodels and R


def agreeing(coef, reference):
    """The peers stop on a looser rule, so they are references to a few digits only."""
    coef, reference = np.asarray(coef), np.asarray(reference)[: len(coef)]
    return np.abs(coef - reference).max(1) <= 1e-3 * np.abs(reference).max(1)


def ours(estimators):
    if isinstance(estimators, str):
        return lambda X, Y: jr.solve_batch(X, Y, estimators).coef
    return lambda X, Y: jr.solve_batch(X, Y, estimators).coef[:, estimators.index("M")]


def numba(X, Y):
    return numba_irls.huber_irls(X if X.ndim == 3 else X[None], Y)


def statsmodels(X, Y):
    from statsmodels.api import RLM

    return np.array([RLM(y, X).fit(conv="coefs", maxiter=2000).params for y in Y])


own_vmap = jax.jit(jax.vmap(lambda X, y: jr.solve(X, y, "M").coef, (None, 0)))


def race(tools, batches):
    """Run the tools in turn on each (X, Y). The first tool's answers are the reference.

    A tool is (function, how many data sets of a batch it takes, or None for all).
    """
    seconds, fits, same, first = (collections.defaultdict(float) for _ in range(4))
    seen = set()
    for X, Y in batches:
        reference = None
        for name, (function, sample) in tools.items():
            part = X[:sample] if X.ndim == 3 else X, Y if sample is None else Y[:sample]
            if function is fit_in_r:
                took, coef = fit_in_r(name, *part)
            else:
                if (name, X.shape) not in seen:
                    seen.add((name, X.shape))
                    first[name] = max(first[name], timed(function, *part)[0])
                took, coef = timed(function, *part)
            reference = coef if reference is None else reference
            seconds[name] += took
            fits[name] += len(coef)
            same[name] += agreeing(coef, reference).sum()
    table = pd.DataFrame({"fits": fits, "agree": same, "first call s": first, "seconds": seconds})
    table["agree"] /= table["fits"]
    if (table["agree"] < 0.95).any():
        raise SystemExit(f"The answers differ, so there is no time to report:\n{table['agree']}")
    table["µs a fit"] = 1e6 * table["seconds"] / table["fits"]
    table["÷ first row"] = table["µs a fit"] / table["µs a fit"].iloc[0]
    return table.round(4)


def data(design, every=1):
    for cell in design.cells[::every]:
        X, Y, _ = jr.simulate(cell)
        yield np.array(X if cell.redraw else X[0]), Y


def shared(replications):
    """The paper's 288 cells, a call for each."""
    tools = {
        "solve_batch, M": (ours("M"), None),
        "solve_batch, all 13": (ours(jr.PAPER_ESTIMATORS), None),
        "jit(vmap(solve)), M": (own_vmap, None),
        "Numba": (numba, None),
    }
    return race(tools, data(jr.Design.paper(replications=replications)))


def slow_peers(replications):
    """Every 13th cell. Plain JAX takes whole cells, statsmodels and R a sample."""
    tools = {
        "solve_batch, M": (ours("M"), None),
        "jit(vmap(solve)), M": (own_vmap, None),
        "plain JAX": (plain_jax_irls.huber_irls_shared_design, None),
        "statsmodels": (statsmodels, SAMPLE),
    } | ({"rlm": (fit_in_r, SAMPLE)} if HAS_R else {})
    return race(tools, data(jr.Design.paper(replications=replications), every=13))


def own_designs(replications):
    """Every 5th cell, with an X for each data set."""
    tools = {"solve_batch, M": (ours("M"), None), "Numba": (numba, None)}
    return race(tools, data(jr.Design.paper(replications=replications, redraw=True), every=5))


def shapes(_):
    """Shapes off the paper's grid, with ρ = 0.95, σ = 1 and 10% outliers."""
    rows = {}
    for (n, p), count in itertools.product(
        [(21, 5), (30, 3), (75, 7), (200, 20), (1000, 50)], [1, 100, 100_000]
    ):
        design = jr.Design(n=n, p=p, rho=0.95, outliers=0.1, replications=count)
        ((X, Y),) = data(design)
        few = 2000 if n * count > 10**7 else None
        tools = {"ours": (ours("M"), None), "Numba": (numba, few)}
        table = race(tools, [(X, Y)] * (1 if count > 100 else 20))
        rows[n, p, count] = {
            "first call s": table.at["ours", "first call s"],
            "µs a fit": table.at["ours", "µs a fit"],
            "times Numba's speed": table.at["Numba", "÷ first row"],
        }
    return pd.DataFrame(rows).T.round(2)


def tall_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    X += 2 * rng.normal(size=(n, 1))
    return X, (X.sum(1) + rng.normal(size=n) + 50 * (rng.random(n) < 0.1))[None]


def large(_):
    """One fit at n = 1,000,000, p = 20. X takes 153 MB."""
    batch = tall_data(1_000_000, 20)
    ours("M")(*batch)
    print(f"Peak memory before statsmodels: {peak_megabytes():.0f} MB")
    forget_programs()
    return race({"solve_batch": (ours("M"), None), "statsmodels": (statsmodels, None)}, [batch])


def gradients(replications):
    """Σβ̂² over a batch, for MTPM4 (both fixed points): milliseconds."""
    from jaxridge.estimators.catalogue import resolve

    def loss(X, Y, c):
        estimator = resolve("MTPM4")[0].on(jr.Huber(c))
        found = jax.vmap(lambda y: jr.solve(X, y, estimator))(Y)
        return jax.numpy.sum(found.coef**2, where=found.status[:, None] == jr.Status.OK)

    programs = {"value": loss} | {
        f"with gradient in {name}": jax.value_and_grad(loss, i) for i, name in enumerate("Xyc")
    }
    rows = {}
    for n, p in [(20, 4), (100, 10)]:
        ((X, Y),) = data(jr.Design(n=n, p=p, rho=0.95, outliers=0.2, replications=replications))
        arguments = jax.device_put((X, Y, 1.345))
        rows[n, p] = {k: best_time(jax.jit(f), *arguments, repeats=8) for k, f in programs.items()}
    table = 1e3 * pd.DataFrame(rows)
    return pd.concat({"ms": table, "÷ value": table / table.iloc[0]}, axis=1).round(2)


def high_breakdown(_):
    """MM fits beside a loop over lmrob."""
    tools = {"solve_batch": (ours("MM"), None), "lmrob": (fit_in_r, 200)}
    tables = {
        f"n = {n}, p = {p}": race(
            tools, data(jr.Design(n=n, p=p, rho=0.9, outliers=0.2, replications=2000))
        )
        for n, p in [(50, 4), (100, 10)]
    }
    return pd.concat(tables)


def default(_):
    """The default beside other estimators, so the answers differ: milliseconds a fit."""
    from sklearn.linear_model import RidgeCV
    from statsmodels.api import RLM, add_constant

    ridge = RidgeCV(np.logspace(-4, 5, 40)).fit
    peers = {"RLM": lambda X, y: RLM(y, add_constant(X)).fit(), "RidgeCV": ridge}
    rows = {}
    for n, p, peer in [
        (100, 8, "RLM"),
        (100_000, 20, "RLM"),
        (3000, 1000, "RidgeCV"),
        (670, 1340, "RidgeCV"),
    ]:
        X, (y,) = tall_data(n, p)
        repeats = 100 if n * p < 10_000 else 2
        times = (best_time(tool, X, y, repeats=repeats) for tool in (jr.fit, peers[peer]))
        rows[f"fit, {n} × {p}", peer] = list(times)
    for n, p, redraw in [(50, 4, False), (100, 8, False), (100, 8, True)] * HAS_R:
        design = jr.Design(n=n, p=p, rho=0.9, outliers=0.1, replications=2000, redraw=redraw)
        ((X, Y),) = data(design)
        X = np.insert(X, 0, 1, axis=-1)
        batch = functools.partial(jr.solve_batch, X, Y, "adaptive", unpenalized=1)
        loop = fit_in_r("lmrob", X[:200] if redraw else X, Y[:200])[0] / 200
        rows[f"batch, {n} × {p}{', an X each' * redraw}", "lmrob"] = best_time(batch) / len(Y), loop
    table = 1e3 * pd.DataFrame(rows, ["jaxridge", "peer"]).T
    return table.assign(ratio=table["peer"] / table["jaxridge"]).round(3)


def gpu(replications):
    """The paper's cells on a GPU, the 12 that share an X in one call, with the data on the card."""
    import cupy
    from baselines import cuda_irls

    def by_design():
        cells = data(design)
        while group := list(itertools.islice(cells, 12)):
            yield group[0][0], np.concatenate([Y for _, Y in group])

    def kernel(X, Y):
        return jax.dlpack.from_dlpack(cuda_irls.huber_irls(cupy.asarray(X)[None], cupy.asarray(Y)))

    design = jr.Design.paper(replications=replications)
    first = timed(jr.sweep, design, jr.PAPER_ESTIMATORS)[0]
    later = best_time(jr.sweep, design, jr.PAPER_ESTIMATORS)
    print(
        f"{jax.devices()[0].device_kind}: the whole study {later:.2f} s, first call {first:.0f} s"
    )
    batches = list(by_design())
    tools = {
        "jit(vmap(solve)), M": (own_vmap, None),
        "plain JAX": (plain_jax_irls.huber_irls_shared_design, None),
        "CUDA kernel": (kernel, None),
    }
    on_card = race(tools, jax.block_until_ready(jax.device_put(batches)))
    from_host = race({"solve_batch, M": (ours("M"), None), "Numba": (numba, None)}, batches)
    return pd.concat({"on the card": on_card, "from the host": from_host})


SECTIONS = shared, slow_peers, own_designs, shapes, large, gradients, high_breakdown, default, gpu


def report(section, replications):
    jax.config.update("jax_enable_x64", True)
    os.environ["JAXRIDGE_CACHE"] = "off"
    if section is gpu and jax.default_backend() != "gpu" or section is high_breakdown and not HAS_R:
        print(f"\n{section.__name__}: skipped, for want of a GPU or of R")
        return
    print(f"\n{section.__name__}: {section.__doc__}")
    print(section(replications).to_string(), f"Peak memory: {peak_megabytes():.0f} MB", sep="\n")


if __name__ == "__main__":
    by_name = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(by_name))
    parser.add_argument("--replications", type=int, default=5000)
    options = parser.parse_args()
    for section in [by_name[name] for name in options.sections] or SECTIONS:
        process = multiprocessing.get_context("spawn").Process(
            target=report, args=(section, options.replications)
        )
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
