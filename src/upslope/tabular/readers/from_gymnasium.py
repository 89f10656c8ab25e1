"""The MDP of an environment with a table `P[state][action]` of (probability, next state, reward, terminated)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces, wrappers

from upslope.envs.adapters.python_env import layers, time_limits
from upslope.envs.loading.source import Source
from upslope.errors import UpslopeError
from upslope.tabular.grid import Grid
from upslope.tabular.readers.outcomes import Outcomes, tabulate

# Wrappers that leave every transition as the table has it.
PASSIVE_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
)


class EnvTables(NamedTuple):
    arguments: dict[str, Any]  # of `MDP`, but for the discount
    time_limit: int | None
    grid: Grid | None


def read(env: Any, env_args: Mapping[str, Any]) -> EnvTables:
    source = Source(env, env_args)
    try:
        opened = source.make()
    except (LookupError, ValueError, AssertionError) as error:
        if isinstance(error, UpslopeError) or not source.simulator:
            raise
        raise UpslopeError(f"Cannot build {source.name} with {dict(env_args)}: {error!r}") from error
    try:
        return _read(opened, source.name)
    finally:
        source.close(opened)


def _read(env: Any, name: str) -> EnvTables:
    core = getattr(env, "unwrapped", env)
    both = core.observation_space, core.action_space
    if not (hasattr(core, "P") and all(isinstance(space, spaces.Discrete) for space in both)):
        raise UpslopeError(
            f"{name} does not list its transitions in a table P, as FrozenLake, CliffWalking and Taxi do, "
            f"so it cannot be solved exactly. Train on it instead."
        )
    if getattr(core, "fickle_passenger", False):
        raise UpslopeError(f"{name} leaves a fickle passenger out of its table P, so it cannot be solved exactly.")
    if changing := [layer for layer in layers(env) if layer is not core and type(layer) not in PASSIVE_WRAPPERS]:
        raise UpslopeError(
            f"{name} is wrapped in {type(changing[0]).__name__}, of which its table P knows nothing. "
            f"To solve it without its wrappers, give env.unwrapped."
        )
    states, actions = (range(int(space.start), int(space.start + space.n)) for space in both)
    parts = tabulate(_outcomes(core.P, states, actions, name), len(states), len(actions))
    # `terminated` belongs to a transition, not a state. A state is terminal only if nothing can happen in it.
    going_on = parts["transitions"].sum(1).reshape(len(states), -1)
    terminal = ((going_on == 0) & (parts["rewards"] == 0)).all(1)
    start = getattr(core, "initial_state_distrib", None)
    arguments = parts | {"start": start, "terminal": terminal, "states": states, "actions": actions}
    limits = [layer._max_episode_steps for layer in time_limits(env)]
    declared = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return EnvTables(arguments, min(limits, default=declared), _grid(core))


def _outcomes(table: Any, states: range, actions: range, name: str) -> Outcomes:
    outcomes: list[tuple[int, int, int, float, float, bool]] = []
    for row, state in enumerate(states):
        for column, action in enumerate(actions):
            try:
                outcomes += [
                    (row, column, states.index(int(successor)), float(chance), float(reward), bool(terminated))
                    for chance, successor, reward, terminated in table[state][action]
                ]
            except (LookupError, TypeError, ValueError) as error:
                raise UpslopeError(
                    f"In {name}, P[{state}][{action}] must list (probability, next state, reward, terminated): "
                    f"{error!r}"
                ) from None
    if not outcomes:
        raise UpslopeError(f"In {name}, the table P is empty.")
    return Outcomes(*map(np.array, zip(*outcomes, strict=True)))


def _grid(core: Any) -> Grid | None:
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

    if isinstance(core, FrozenLakeEnv):
        return Grid([b"".join(row).decode() for row in core.desc], "←↓→↑")
    if isinstance(core, CliffWalkingEnv):
        height, width = core.shape
        return Grid(["F" * width] * (height - 1) + ["S" + "C" * (width - 2) + "G"], "↑→↓←")
    return None
