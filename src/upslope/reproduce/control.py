"""Figure 2: mountain car, the pendulum and puddle world, with linear functions of tile-coded features."""

import itertools

import numpy as np

from upslope.reproduce import figures
from upslope.reproduce.protocol import Benchmark, Lab, Settings, centre, finals, log_uniform, tuned

RUNS = 30
BENCHMARKS = [
    Benchmark("mountain_car", "Mountain car", "upslope/ContinuousMountainCar-v0", 100_000, 20),
    Benchmark("pendulum", "Pendulum", "upslope/SwingPendulum-v0", 500_000, 20),
    Benchmark("puddle_world", "Puddle world", "upslope/PuddleWorld-v0", 500_000, 20),
]
DISCOUNTS = {"mountain_car": 0.99, "pendulum": 0.99, "puddle_world": 0.999}
DEFAULTS = "COPDAC-Q, defaults"
# series: (colour, its name in the paper)
SERIES = {
    DEFAULTS: (figures.DETERMINISTIC, "COPDAC-Q"),
    "COPDAC-Q, tuned": (figures.SKY_BLUE, ""),
    "OffPAC-TD": (figures.GREEN, "OffPAC-TD"),
    "Stochastic AC": (figures.STOCHASTIC, "SAC"),
}


def candidates(discount: float) -> dict[str, list[Settings]]:
    """Every series tries the same step sizes for its actor and values. Its own choices are spread over them."""
    rng = np.random.default_rng(0)
    columns = log_uniform(rng, 3e-4, 0.3), log_uniform(rng, 0.03, 1), log_uniform(rng, 0.003, 0.3)
    rates = sorted(np.transpose(columns).tolist())

    def spread(agent: str, choices: list[Settings]) -> list[Settings]:
        return [
            {"agent": agent, "discount": discount, "learning_rate": actor, "value_rate": value, **choice}
            for (actor, value, _), choice in zip(rates, itertools.cycle(choices))
        ]

    scalings = [{"scale_scores": scaled} for scaled in (False, True)]
    return {
        "COPDAC-Q, tuned": spread("copdac-q", [{"critic_rate": critic} for _, _, critic in rates]),
        "OffPAC-TD": spread("offpac", scalings),
        "Stochastic AC": spread(
            "stochastic-ac", [{**one, "trace_decay": decay} for decay in (0.0, 0.7) for one in scalings]
        ),
    }


def reproduce(lab: Lab, quick: bool, sweep: bool) -> None:
    chosen = [benchmark._replace(steps=50_000) for benchmark in BENCHMARKS[:2]] if quick else BENCHMARKS
    figure, all_axes = figures.subplots(len(chosen))
    for benchmark, axes in zip(chosen, all_axes, strict=True):
        discount = DISCOUNTS[benchmark.key]
        series = lab.sweep(benchmark, candidates(discount)) if sweep else tuned(benchmark)
        series = {DEFAULTS: {"agent": "copdac-q", "discount": discount}, **series}
        paper_return = figures.published_final(benchmark.key, "COPDAC-Q")
        for name, members in lab.train(benchmark, series, 2 if quick else RUNS).items():
            colour, in_paper = SERIES[name]
            figures.band(axes, members, name, colour)
            figures.overlay(axes, benchmark.key, in_paper, colour)
            last = finals(members)
            lab.summarise(
                benchmark,
                name,
                runs=len(members),
                diverged=len(members) - len(last),
                solved=int((last > paper_return).sum()),
                final_return=centre(last),
                mean_over_curve=centre(np.array([run.returns for run in members if run.diverged_at is None])),
                paper=figures.published_final(benchmark.key, in_paper),
            )
        axes.set(title=benchmark.title, ylabel="return of the mean policy", xlim=(0, benchmark.steps))
        if benchmark.key == "puddle_world":
            axes.set_yscale("symlog")  # returns of −30 and of −5,000 both matter
            axes.set_ylim(top=-10)
        figures.in_thousands(axes)
    figures.finish(figure, lab.out / "control.png")
