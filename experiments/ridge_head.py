"""Train a small network through a ridge head that is fitted anew to each task. Needs optax.

python experiments/ridge_head.py

A task is a sine wave, seen at 10 to 30 points of which about 15% are outliers. The network's ReLU
units are its features, and a quarter of them are dead. Both heads learn their own k.
"""

import jax
import jax.numpy as jnp
import optax
from jax import random

import jaxridge as jr

jax.config.update("jax_enable_x64", True)
ROWS, QUERIES, HIDDEN, UNITS, TASKS, STEPS = 30, 20, 32, 12, 32, 1500

HEADS = {
    "robust": lambda k: jr.Estimator("head", base=jr.Penalised(k)),
    "plain": lambda k: jr.Estimator("head", k=k, base=jr.LeastSquares()),
}


def task(key):
    keys = random.split(key, 6)
    x = random.uniform(keys[0], (ROWS + QUERIES,), minval=-3, maxval=3)
    height, phase = random.uniform(keys[1], (2,), minval=0.5, maxval=3)
    truth = height * jnp.sin(1.5 * x + 2 * phase)
    wild = random.bernoulli(keys[2], 0.15, (ROWS,)) * 10 * random.normal(keys[3], (ROWS,))
    y = truth[:ROWS] + 0.1 * random.normal(keys[4], (ROWS,)) + wild
    present = jnp.arange(ROWS) < random.randint(keys[5], (), 10, ROWS + 1)
    return x, jnp.where(present, y, jnp.nan), present, truth[ROWS:]


def features(net, x):
    hidden = jnp.tanh(x[:, None] * net["w1"] + net["b1"])
    return jnp.column_stack([jnp.ones_like(x), jax.nn.relu(hidden @ net["w2"] + net["b2"])])


def error(net, head, key, tasks):
    """The mean absolute error at the queries of the tasks whose fit is `OK`, and their share."""

    def one(key):
        x, y, present, truth = task(key)
        X = features(net, x)
        found = jr.solve(X[:ROWS], y, head(jnp.exp(net["log_k"])), weights=present, unpenalized=1)
        is_ok = found.status == jr.Status.OK
        return jnp.abs(X[ROWS:] @ jnp.where(is_ok, found.coef, 0) - truth).mean(), is_ok

    errors, is_ok = jax.vmap(one)(random.split(key, tasks))
    return jnp.mean(errors, where=is_ok), is_ok.mean()


def train(head):
    keys = random.split(random.key(0), 3)
    net = {
        "w1": random.normal(keys[0], (HIDDEN,)),
        "b1": random.normal(keys[1], (HIDDEN,)),
        "w2": random.normal(keys[2], (HIDDEN, UNITS)) / HIDDEN**0.5,
        "b2": jnp.where(jnp.arange(UNITS) % 4 == 0, -100.0, 0.1),
        "log_k": jnp.array(0.0),
    }
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adam(0.01))

    def step(state, key):
        net, moments = state
        gradient, _ = jax.grad(error, has_aux=True)(net, head, key, TASKS)
        change, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(net, change), moments), None

    (trained, _), _ = jax.lax.scan(step, (net, optimiser.init(net)), random.split(keys[0], STEPS))
    test = jax.jit(lambda net: error(net, head, random.key(1), 2000))
    return test(net)[0], *test(trained)


if __name__ == "__main__":
    for name, head in HEADS.items():
        before, after, share = train(head)
        print(f"{name} head: error {before:.3f} untrained, {after:.3f} trained; {share:.1%} OK")
