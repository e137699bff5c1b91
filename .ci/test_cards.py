"""The main programs, compiled by XLA for cards that are not there. Nothing runs or is timed.

It needs JAX's CUDA plugin and NVIDIA's compiler, but no driver. `pytest -s` prints the memory.
"""

import importlib.util
import re

import jax
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxridge as jr
from jaxridge.engine.decompositions import LARGEST_BATCHED_SVD
from jaxridge.engine.platform import using_form
from jaxridge.engine.unstable import float64
from jaxridge.running import memory, programs

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin"), reason="JAX's CUDA plugin is not installed"
)

# The makers' nominal figures, in the terms of XLA's GpuDeviceInfoProto.
FIGURES = {
    "shared_memory_per_block_optin": (65_536, 232_448),
    "shared_memory_per_core": (65_536, 233_472),
    "threads_per_core_limit": (1024, 2048),
    "core_count": (40, 132),
    "fpus_per_core": (64, 128),
    "memory_bandwidth": (320_064_000_000, 3_352_320_000_000),
    "l2_cache_size": (4 * 2**20, 50 * 2**20),
    "clock_rate_ghz": (1.59, 1.98),
    "device_memory_size": (15_828_320_256, 84_942_979_072),
    "cuda_compute_capability": ("{ major: 7 minor: 5 }", "{ major: 9 minor: 0 }"),
}
COMMON = """threads_per_block_limit: 1024 threads_per_warp: 32 shared_memory_per_block: 49152
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    registers_per_core_limit: 65536 registers_per_block_limit: 65536"""
CARDS = "T4", "H100"
MOST_TURNS = 200  # of a loop whose length is known; every launch here has more members


class Card:
    def __init__(self, name):
        own = {field: both[CARDS.index(name)] for field, both in FIGURES.items()}
        fields = " ".join(f"{field}: {value}" for field, value in own.items())
        described = f"""gpu_device_info {{ {fields} {COMMON} }} platform_name: "CUDA"
            dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "{name}" """
        absent = topologies.get_topology_desc(
            platform="cuda", target_config=described, topology="1x1x1"
        )
        self.place = NamedSharding(Mesh(absent.devices, "card"), PartitionSpec())
        self.name, self.memory = name, 0.75 * own["device_memory_size"]  # JAX's usual share
        self.launched = set()

    def compile(self, function, shapes, _options=None):
        arguments = (jax.ShapeDtypeStruct(*shape, sharding=self.place) for shape in shapes)
        with float64():
            return Program(self, jax.jit(function).lower(*arguments).compile())


class Program:
    """Stands in for a compiled program: a call is noted, and gives ones."""

    def __init__(self, card, compiled):
        self.card, self.results = card, compiled.out_info
        self.text, self.memory_analysis = compiled.as_text(), compiled.memory_analysis

    def __call__(self, *_):
        self.card.launched.add(self)
        return jax.tree.map(lambda x: np.broadcast_to(np.ones((), x.dtype), x.shape), self.results)

    def loops_over_members(self):
        turns = re.findall(r"known_trip_count\W+n\W+(\d+)", self.text)
        # cuSOLVER loops within the call, unless the matrices are small.
        svds = re.findall(r"= \(\w+\[\d{2,},(\d+),(\d+)\].*cusolver_gesvd", self.text)
        is_large = any(int(side) > LARGEST_BATCHED_SVD for sides in svds for side in sides)
        return is_large or any(int(count) > MOST_TURNS for count in turns)

    def kernels_in_a_step(self):
        """Those that the longest loop launches in one turn."""
        bodies = dict(re.findall(r"^%?(\S+) \(.*\{\n((?:.+\n)*?)\}", self.text, re.MULTILINE))
        loops = (bodies[name] for name in re.findall(r"body=%?([\w.-]+)", self.text))
        return max(len(re.findall(r" (?:fusion|copy|custom-call|sort)\(", x)) for x in loops)


@pytest.fixture
def card(request, monkeypatch):
    """The runner compiles for this card, and whatever it launches must be fit for it.

    Compiling is slow, and the cards differ mostly in memory, so each work gets one of them.
    """
    card = Card(request.param)
    monkeypatch.setenv("JAXRIDGE_CACHE", "off")
    monkeypatch.setattr(programs, "_slots", type(programs._slots)())
    monkeypatch.setattr(programs, "_compile", card.compile)
    monkeypatch.setattr(memory, "capacity", lambda _: card.memory)
    yield card
    largest = max(map(memory.bytes_held, card.launched))
    print(f"\n{request.node.name}: {largest / 1e9:.2f} GB")
    assert 2 * largest <= card.memory  # two workers share a card
    assert not any(program.loops_over_members() for program in card.launched)


@pytest.mark.parametrize(
    "card, estimator, distribution, members, X",
    [
        ("H100", "HKB", "normal", 20_000, (20_000, 200, 40)),
        ("T4", "MM", "normal", 5000, (200, 20)),
        ("H100", "penalised", "normal", 5000, (5000, 1000, 10)),
        ("H100", "M", "poisson", 20_000, (200, 4)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
    indirect=["card"],
)
def test_a_batch(card, estimator, distribution, members, X):
    X, Y = np.broadcast_to(1.0, X), np.broadcast_to(1.0, (members, X[-2]))
    with using_form("gpu"):
        jr.solve_batch(X, Y, estimator, distribution=distribution)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("card", ["T4"], indirect=True)
def test_a_sweep_of_the_default(card):
    design = jr.Design(n=1000, p=50, rho=0.9, sigma=range(1, 13), outliers=0.1, replications=5000)
    with using_form("gpu"):
        jr.sweep(design, ["adaptive"])


@pytest.mark.parametrize("card", ["T4"], indirect=True)
def test_a_gradient(card):
    def loss(X, Y):
        return jax.vmap(lambda y: jr.solve(X, y, "MTPM1").coef)(Y).sum()

    card.compile(jax.grad(loss, (0, 1)), [((50, 3), float), ((5000, 50), float)])()


@pytest.mark.parametrize(
    "card, n, p, kernels",
    [("H100", 20, 4, 23), ("H100", 100, 10, 36), ("T4", 20, 4, 27)],
    indirect=["card"],
)
def test_the_m_step_takes_no_more_kernels(card, n, p, kernels):
    fits = jax.vmap(lambda X, y: jr.solve(X, y, "M").coef, (None, 0))
    program = card.compile(fits, [((n, p), float), ((60_000, n), float)])
    program()
    assert 10 < program.kernels_in_a_step() <= kernels


def test_a_loop_over_members_is_noticed():
    card, shapes = Card("T4"), [((500, 40, 40), float)]
    assert card.compile(jax.numpy.linalg.svd, shapes).loops_over_members()
    assert card.compile(lambda x: jax.lax.map(jax.numpy.sin, x), shapes).loops_over_members()
