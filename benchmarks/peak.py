"""How much of the machine's arithmetic the rows of `run.py` use: what is left for any library to gain.

python benchmarks/peak.py

A row's work is the matrix products that its algorithm needs. The peak is that of a large float32 product on all cores.
"""

import itertools
import statistics
import sys
import timeit

import jax.numpy as jnp
from rows import ROWS
from run import measure

SIZES = {"Pendulum-v1": (3, 1), "HalfCheetah-v5": (17, 6), "CartPole-v1": (4, 2)}  # observations, actions
# Multiplications in each layer of the Nature network: outputs times the inputs of each.
NATURE = [20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 512 * 3136, 6 * 512]


def trained(layers):
    """Forward, back to the weights, and back to the inputs of all but the first layer."""
    return 3 * sum(layers) - layers[0]


def operations(job):
    """For one environment step."""

    def layers(inputs, outputs):
        return [a * b for a, b in itertools.pairwise((inputs, *[job.get("hidden", 64)] * 2, outputs))]

    obs, actions = SIZES.get(job["env"].removeprefix("upslope/"), (0, 0))
    if job["agent"] == "ppo":
        return 2 * 10 * (trained(layers(obs, actions)) + trained(layers(obs, 1)))
    if job["agent"] == "dqn":
        network = layers(obs, actions) if obs else NATURE
        return 2 * job["batch"] * (sum(network) + trained(network)) / job["every"]
    actor, critic = layers(obs, actions * (2 if job["agent"] == "sac" else 1)), layers(obs + actions, 1)
    for_critics = sum(actor) + 2 * sum(critic) + 2 * trained(critic)
    for_actor = trained(actor) + 4 * sum(critic) if job["agent"] == "sac" else (trained(actor) + 2 * sum(critic)) / 2
    return 2 * job["batch"] * (for_critics + for_actor)


def peak(size=2048):
    """By JAX, whose product is quicker here than NumPy's."""
    matrix = jnp.ones((size, size), jnp.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=10))


if __name__ == "__main__":
    print("| # | MFLOP a step | GFLOP/s | Peak | Share |\n" + "|---" * 5 + "|")
    for row in ROWS:
        if row.name in map(str, (1, *range(3, 11))):
            pairs = [(peak(), measure(sys.executable, "upslope", {**row.job, "seed": seed})) for seed in range(3)]
            (most, rate), work = map(statistics.median, zip(*pairs, strict=True)), operations(row.job)
            figures = f"{work / 1e6:,.2f} | {work * rate / 1e9:.0f} | {most / 1e9:.0f} | {work * rate / most:.0%}"
            print(f"| {row.name} | {figures} |", flush=True)
