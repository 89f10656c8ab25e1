"""Figure 1: the continuous bandit in 10, 25 and 50 dimensions."""

import numpy as np

from upslope.reproduce import figures
from upslope.reproduce.protocol import Benchmark, Lab, Settings, centre, finals, log_uniform, tuned

RUNS = 30
BENCHMARKS = [
    Benchmark(
        f"bandit{size}",
        f"{size} action dimensions",
        "upslope/ContinuousBandit-v0",
        steps=10_000,
        evaluations=101,
        env_args={"dimensions": size},
    )
    for size in (10, 25, 50)
]
COLOURS = {"COPDAC-B": figures.DETERMINISTIC, "SAC-B": figures.STOCHASTIC, "SAC-B with a baseline": figures.GREEN}


def candidates() -> dict[str, list[Settings]]:
    """COPDAC-B's final cost goes as σ², so a sweep would only pick the least σ on offer. It stays at 0.1."""
    rng = np.random.default_rng(0)

    def stochastic(baseline: bool, most: float) -> list[Settings]:
        columns = log_uniform(rng, 0.01, most), log_uniform(rng, 3e-5, most / 20), log_uniform(rng, 1, 6)
        return [
            {"agent": "sac-b", "baseline": baseline, "learning_rate": rate, "noise_rate": noise_rate, "noise": noise}
            for rate, noise_rate, noise in np.transpose(columns).tolist()
        ]

    return {
        "COPDAC-B": [{"agent": "copdac-b", "learning_rate": rate} for rate in log_uniform(rng, 0.01, 0.6).tolist()],
        "SAC-B": stochastic(False, 0.1),
        "SAC-B with a baseline": stochastic(True, 0.4),
    }


def reproduce(lab: Lab, quick: bool, sweep: bool) -> None:
    chosen = BENCHMARKS[:2] if quick else BENCHMARKS
    figure, all_axes = figures.subplots(len(chosen))
    for benchmark, axes in zip(chosen, all_axes, strict=True):
        series = lab.sweep(benchmark, candidates(), rounds=3) if sweep else tuned(benchmark)
        for name, members in lab.train(benchmark, series, 2 if quick else RUNS).items():
            figures.band(axes, members, name, COLOURS[name], cost=True)
            figures.overlay(axes, benchmark.key, name, COLOURS[name])
            costs = -finals(members)
            lab.summarise(
                benchmark,
                name,
                runs=len(members),
                diverged=len(members) - len(costs),
                median_cost=centre(costs, np.median),
                paper=figures.published_final(benchmark.key, name),
            )
        axes.set(title=benchmark.title, xscale="log", yscale="log", xlabel="samples", ylabel="cost of the mean action")
    figures.finish(figure, lab.out / "bandit.png")
