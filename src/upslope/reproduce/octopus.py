"""Figure 3: the octopus arm, and a harder task than the paper's, each beside the best constant action."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from upslope.common.arrays import Array, NumpyArray
from upslope.compiling import programs, streams
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
from upslope.envs.base import Env
from upslope.envs.loading.source import Source
from upslope.evaluation import compiled_evaluation
from upslope.nn.layers import Dense
from upslope.policy.policy import Policy
from upslope.reproduce import figures
from upslope.reproduce.protocol import Benchmark, Lab, around, centre, finals
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations
from upslope.training.settings import recipes

NEAR = Benchmark("octopus", "Fixed target", "upslope/Octopus-v0", 300_000, 21)
HARD = Benchmark("octopus_roaming", "Roaming target", "upslope/OctopusRoaming-v0", 60_000, 5, episodes=24)
COLOURS = {"COPDAC-Q": figures.DETERMINISTIC, "SAC": figures.STOCHASTIC}
CONSTANT = "best constant action"


@programs.jit(static_argnames="episodes")
def _hold(env: programs.Frozen, keys: Array, constants: Array, episodes: int) -> tuple[Array, Array]:
    """The mean return and length of episodes in which each of `constants` is held throughout."""
    thawed = env.thaw()
    observations = Observations(thawed.observation_space)
    actions = Actions(thawed.action_space)
    no_weights = np.zeros((observations.layout.size, actions.size), np.float32)

    def one(action: Array) -> tuple[Array, Array]:
        outcome = compiled_evaluation.episodes(
            (Dense(no_weights, action),), env, (observations, actions), keys, episodes, thawed.max_episode_steps
        )
        return jnp.mean(outcome[0]), jnp.mean(outcome[1])

    return jax.lax.map(one, constants)


def best_constant(env: Env, episodes: int, seeds: range, rounds: int, population: int) -> tuple[float, float]:
    """Search for the action that reaches the target soonest, by the cross-entropy method.

    Returns its mean return and length on the very episodes that the runs with `seeds` are evaluated on.
    """
    rng = np.random.default_rng(0)
    frozen = programs.Frozen.of(env)
    actions = Actions(env.action_space)

    def score(constants: NumpyArray, seed: int, count: int) -> NumpyArray:
        return np.array(_hold(frozen, streams.key_data(seed), constants.astype(np.float32), count))

    # Begin with corners of the action space, and with the plain choices: full torque one way or the other.
    constants = rng.choice([-1.0, 1.0], (population, actions.size))
    constants[:, -1] = -constants[:, -2]  # the last two entries turn the base, in opposite directions
    constants[:2, :-2] = -1
    constants[:2, -2:] = [[1, -1], [-1, 1]]
    for _ in range(rounds):
        returns, lengths = score(constants, 1000, min(episodes, 8))
        elite = constants[np.lexsort((-returns, lengths))[: max(2, population // 5)]]
        constants = np.clip(rng.normal(elite.mean(0), elite.std(0) + 0.1, constants.shape), -1, 1)
        constants[: len(elite)] = elite
    mean_return, length = np.mean([score(constants[:1], seed, episodes)[:, 0] for seed in seeds], 0)
    return float(mean_return), float(length)


def animate(policy: Policy, env: Env, episodes: int, path: Path) -> None:
    player = GymnasiumEnv(env, "rgb_array")
    frames = []
    for episode in range(episodes):
        obs, _ = player.reset(seed=episode)
        ended = False
        while not ended:
            frames.append(Image.fromarray(player.render()))
            obs, _, terminated, truncated, _ = player.step(policy(obs))
            ended = terminated or truncated
        frames += [Image.fromarray(player.render())] * 8
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=1000 // env.frames_per_second, loop=0)


def reproduce(lab: Lab, quick: bool, sweep: bool, hard: bool = False) -> None:
    benchmark = HARD if hard else NEAR
    runs = 4 if hard else 10
    series = {name: recipes.find(benchmark.env, name) for name in (["COPDAC-Q", "SAC"] if hard else ["COPDAC-Q"])}
    if quick:
        benchmark = benchmark._replace(steps=3_000, evaluations=3, episodes=1)
        runs = 2
        series = {"COPDAC-Q": series["COPDAC-Q"]}
    if sweep:
        candidates = around(series["COPDAC-Q"], ("learning_rate", "critic_rate", "value_rate"), 10)
        series |= lab.sweep(benchmark, {"COPDAC-Q": candidates})
    results = lab.train(benchmark, series, runs)
    env = Source(benchmark.env).make()
    rounds, population = (1, 4) if quick else (5, 24)
    with programs.disk_cache():
        constant = best_constant(env, benchmark.episodes, range(runs if hard else 1), rounds, population)

    figure, all_axes = figures.subplots(2)
    quantities = [("returns", "return", "return of the mean policy"), ("lengths", "steps", "steps to the target")]
    for axes, (field, in_paper, label), level in zip(all_axes, quantities, constant, strict=True):
        for name, members in results.items():
            figures.band(axes, members, name, COLOURS[name], field)
        figures.overlay(axes, benchmark.key, in_paper, COLOURS["COPDAC-Q"])
        axes.axhline(level, color="grey", linestyle="--", label=CONSTANT)
        axes.set(title=benchmark.title, ylabel=label, xlim=(0, benchmark.steps))
        figures.in_thousands(axes)
    figures.finish(figure, lab.out / f"{benchmark.key}.png", with_paper=not hard)

    for name, members in results.items():
        lengths = finals(members, "lengths")
        lab.summarise(
            benchmark,
            name,
            runs=runs,
            diverged=runs - len(lengths),
            reached=None if hard else int((lengths < env.max_episode_steps).sum()),
            steps_to_target=centre(lengths),
            final_return=centre(finals(members)),
            paper=figures.published_final(benchmark.key, "steps"),
        )
    lab.summarise(
        benchmark,
        CONSTANT,
        runs=None,
        diverged=None,
        reached=None,
        steps_to_target=constant[1],
        final_return=constant[0],
        paper=None,
    )
    trained = [(run.lengths[-1], run.policy) for members in results.values() for run in members if run.policy]
    if trained and not quick:
        _, quickest = min(trained, key=lambda pair: pair[0])
        animate(quickest, env, 4 if hard else 1, lab.out / f"{benchmark.key}.gif")
