"""A critic's predictions, set against the discounted returns that its policy really gets."""

import copy
from typing import Any, NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.compiling import device
from upslope.envs.adapters.python_env import PythonEnv
from upslope.envs.adapters.to_gymnasium import GymnasiumEnv
from upslope.envs.loading.source import Source, is_compiled, is_vector, spaces_of
from upslope.errors import UpslopeError
from upslope.evaluation.evaluation import EPISODE_CAP
from upslope.policy.policy import Policy
from upslope.reports import curve
from upslope.spaces.nested import require_same
from upslope.studies.results.charts import colour

EPISODES = 20
STEPS = 3_000  # no new episode begins past this many steps


class Played(NamedTuple):
    predicted: NumpyArray  # empty if the policy has no values
    real: NumpyArray
    frames: NumpyArray  # the observations met, encoded


@device.on()
def play(policy: Policy, source: Source, discount: float) -> Played:
    """Where a time limit cuts an episode off, the critic's last value stands in for the rest.

    That flatters the critic near the cut, so only the first half of such an episode is kept.
    """
    policy = copy.copy(policy)  # playing changes its memory of past observations
    predicted: list[float] = []
    real: list[float] = []
    frames: list[NumpyArray] = []
    with source.opened() as opened:
        require_same(policy.observation_space, spaces_of(opened)[0], "observation")
        require_same(policy.action_space, spaces_of(opened)[1], "action")
        if is_vector(opened):
            raise UpslopeError("Predicted values need a single environment. Give one with --env or env=.")
        env = GymnasiumEnv(opened) if is_compiled(opened) else opened
        for seed in range(EPISODES):
            values, rewards, terminated = _episode(policy, env, seed, frames)
            returns = [0.0 if terminated else values[-1]]
            for reward in reversed(rewards):
                returns.append(reward + discount * returns[-1])
            kept = len(rewards) if terminated else (len(rewards) + 1) // 2
            predicted += values[:kept]
            real += returns[::-1][:kept]
            if len(frames) > STEPS:
                break
    known = np.isfinite(predicted)
    return Played(np.array(predicted)[known], np.array(real)[known], np.array(frames))


def value(policy: Policy, obs: Any, mask: Any = None) -> Any:
    """NaN for a policy with no critic."""
    try:
        return policy.value(obs, mask)
    except UpslopeError:
        return np.nan


def _episode(policy: Policy, env: Any, seed: int, frames: list[NumpyArray]) -> tuple[list[float], list[float], bool]:
    """The value of every observation, the rewards between them, and whether the episode terminated."""
    policy.reset()
    adapter = PythonEnv(env, policy.observations, policy.actions)
    obs, info = env.reset(seed=seed)
    values: list[float] = []
    rewards: list[float] = []
    terminated = truncated = False
    while not (terminated or truncated or len(rewards) == EPISODE_CAP):
        frame = adapter.frame(obs)
        mask = adapter.mask(frame, info)
        action = policy(obs, mask)
        values.append(value(policy, obs, mask))
        frames.append(frame[:2])  # only maps use them
        obs, reward, terminated, truncated, info = env.step(action)
        rewards.append(float(np.asarray(reward).item()))
    last = value(policy, obs, adapter.mask(adapter.frame(obs), info, terminated, truncated))
    return [*values, last], rewards, bool(terminated)


def draw(played: dict[int, Played], axes: Any) -> None:
    for i, one in played.items():
        axes.scatter(one.real, one.predicted, s=5, alpha=0.35, color=colour(i), linewidths=0, rasterized=True)
    ends = [min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())]
    axes.plot(ends, ends, color="black", linewidth=0.8, linestyle=":")
    axes.set(xlabel="real discounted return", ylabel="predicted value", xlim=ends, ylim=ends)
    axes.set_title("the critic, on new episodes", size=11)
    curve.tidy(axes)
