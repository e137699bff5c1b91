"""The value and gradient of a head, against hand-written solves through the kernel.

python experiments/benchmarks/heads.py [speed] [accuracy] [outputs] [waiting]

The features are ReLU units of 16 inputs. The gradient is in the features, y and k. We and the peer
take turns, and each time is the least of many.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from baselines.dual_heads import huber_head, ridge_head
from timing import timed

import jaxridge as jr

jax.config.update("jax_enable_x64", True)
TASKS, K = 8, 0.1
SHAPES = [(10, 64), (10, 2048), (25, 512), (100, 64), (100, 256), (200, 2048)]


def ridge(X, y, k):
    return jr.solve(X, y, jr.Estimator("head", k=k, base=jr.LeastSquares())).coef


def penalised(X, y, k):
    return jr.solve(X, y, jr.Estimator("head", base=jr.Penalised(k))).coef


def tasks(count, n, p, dtype):
    rng = np.random.default_rng(0)
    X = np.maximum(rng.normal(size=(count, n, 16)) @ rng.normal(size=(16, p)) / 4, 0)
    return jnp.asarray(X, dtype), jnp.asarray(rng.normal(size=(count, n)), dtype)


def gradient(head, axes):
    def loss(X, y, k):
        return jnp.sum(jax.vmap(head, axes)(X, y, k) ** 2)

    return jax.jit(jax.value_and_grad(loss, (0, 1, 2)))


def in_turns(functions, *args):
    """The least microseconds of each."""
    return 1e6 * np.min([[timed(f, *args)[0] for f in functions] for _ in range(20)], axis=0)


def speed():
    print("| n × p | Type | Ridge | ridge_head | Ratio | Penalised(k) | huber_head | Ratio |")
    cases = [(*shape, "float32") for shape in SHAPES] + [(100, 256, "float64")]
    for n, p, dtype in cases:
        args, cells = (*tasks(TASKS, n, p, dtype), jnp.asarray(K, dtype)), [f"{n} × {p}", dtype]
        for pair in (ridge, ridge_head), (penalised, huber_head):
            ours, peer = in_turns([gradient(head, (0, 0, None)) for head in pair], *args) / TASKS
            cells += [f"{ours:.0f} µs", f"{peer:.0f} µs", f"{ours / peer:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)


def accuracy():
    """Relative errors in float32 at k = 0.001, against float64."""
    print("| n × p | Head | Coefficients | Gradient in X | in y | in k |")
    for n, p in (25, 512), (100, 64), (100, 256):
        args = [*(x[0] for x in tasks(1, n, p, "float32")), jnp.float32(1e-3)]

        def results(head, *args):
            return head(*args), *jax.grad(lambda *a: jnp.sum(head(*a) ** 2), (0, 1, 2))(*args)

        def by_qr(X, y, k):
            q, r = jnp.linalg.qr(jnp.vstack([X, jnp.sqrt(k) * jnp.eye(X.shape[1])]))
            return jax.scipy.linalg.solve_triangular(r, y @ q[: len(y)])

        run = jax.jit(results, static_argnums=0)
        exact = run(by_qr, *(x.astype("float64") for x in args))
        for head in ridge, ridge_head:
            pairs = zip(run(head, *args), exact, strict=True)
            errors = (
                f"{np.linalg.norm(x - right) / np.linalg.norm(right):.0e}" for x, right in pairs
            )
            print(f"| {n} × {p} | {head.__name__} |", " | ".join(errors), "|", flush=True)


def outputs():
    print(
        "| Outputs on one X of 100 × 256 | Ridge | `ridge_head` | `Penalised(k)` | `huber_head` |"
    )
    for count in 1, 10:
        X, Y = tasks(count, 100, 256, "float32")
        heads = [gradient(h, (None, 0, None)) for h in (ridge, ridge_head, penalised, huber_head)]
        times = in_turns(heads, X[0], Y, jnp.float32(K))
        print(f"| {count} |", " | ".join(f"{x:.0f} µs" for x in times), "|", flush=True)


def waiting():
    print("| Base, 40 × 5 | First gradient | First Hessian |")
    (X,), (y,) = tasks(1, 40, 5, "float64")
    for name in "OLS", "M", "MM", "penalised", "adaptive":

        def loss(y, name=name):
            return jnp.sum(jr.solve(X, y, name).coef ** 2)

        seconds = []
        for derivative in jax.grad, jax.hessian:
            jax.clear_caches()
            seconds.append(timed(jax.jit(derivative(loss)), y)[0])
        print(f"| {name} |", " | ".join(f"{x:.1f} s" for x in seconds), "|", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "outputs"]:
        {"speed": speed, "accuracy": accuracy, "outputs": outputs, "waiting": waiting}[part]()
