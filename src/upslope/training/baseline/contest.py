"""A run's baseline, and the episodes on which a policy is compared with it."""

import dataclasses
import time
from typing import Any

import numpy as np

from upslope.envs.description import Advice, Description
from upslope.evaluation import episodes
from upslope.evaluation.evaluation import EPISODE_CAP, time_limit
from upslope.evaluation.verdict import Verdict
from upslope.policy import controllers
from upslope.policy.controllers import Controller
from upslope.policy.policy import Policy
from upslope.spaces.limits import Limits
from upslope.training.settings.plan import Plan

FEWEST_EPISODES, MOST_EPISODES, MOST_STEPS = 5, 50, 10_000  # for each controller, in a verdict
SHORTEST_CAP = 1_000


class Baseline:
    """The user's controller. It counts its resets, so that an episode can tell when another has borrowed it."""

    def __init__(self, controller: Controller) -> None:
        controllers.require_callable(controller, "baseline")
        self.controller, self.resets = controller, 0

    def __call__(self, obs: Any) -> Any:
        return self.controller(obs)

    def reset(self) -> None:
        self.resets += 1
        controllers.reset(self.controller)


class Contest:
    """Each of the baseline's episodes is played once. The verdict's have another seed than the run's evaluations."""

    def __init__(self, baseline: Baseline, allowance: float) -> None:
        self.baseline = baseline
        self._allowance = allowance  # seconds, past which a verdict has only its fewest episodes
        self.seconds = 0.0  # that the baseline took over the verdict's episodes, once it had begun
        self._evaluated: dict[tuple[int, int], float] = {}  # by episode and cap
        self._returns: list[float] = []  # in the verdict's episodes
        self._cap = 0  # on their steps
        self._crossings = 0  # the baseline's, in those
        self.limits: Limits | None = None

    def mean_return(self, env: Any, seed: int, count: int, cap: int) -> float:
        """In the same episodes as an evaluation during the run."""
        if unplayed := [episode for episode in range(count) if (episode, cap) not in self._evaluated]:
            plant = episodes.plant_of(env)
            self._evaluated |= {
                (episode, cap): sum(self._play(plant, seed, episode, cap).rewards) for episode in unplayed
            }
        return float(np.mean([self._evaluated[episode, cap] for episode in range(count)]))

    def open(self, env: Any, plan: Plan) -> None:
        """Play the baseline's side of the verdict. Done before training, it finds a faulty baseline at once."""
        if self._returns:
            return
        episodes.require_controller(self.baseline.controller, "baseline", env)
        plant, steps = episodes.plant_of(env), min(MOST_STEPS, plan.steps // 4)
        # Without a declared limit an episode may never end, and then the budget bounds it.
        self._cap = time_limit(env) or min(EPISODE_CAP, max(SHORTEST_CAP, plan.steps // 10))
        returns: list[float] = []
        durations: list[float] = []
        while len(returns) < FEWEST_EPISODES or (
            len(returns) < MOST_EPISODES and steps > 0 and self.seconds < self._allowance
        ):
            began = time.perf_counter()
            played = self._play(plant, plan.seed + 1, len(returns), self._cap)
            returns.append(sum(played.rewards))
            self._crossings += self._crossed(played, env)
            durations.append(time.perf_counter() - began)
            steps -= len(played.rewards)
            self.seconds = float(np.median(durations)) * len(durations)  # the first may have compiled
        self._returns = returns

    def verdict(self, policy: Policy, env: Any, plan: Plan) -> Verdict:
        self.open(env, plan)
        plant, returns, crossings = episodes.plant_of(env), [], 0
        for episode in range(len(self._returns)):
            played = episodes.play(policy, "policy", plant, plan.seed + 1, episode, self._cap)
            returns.append(sum(played.rewards))
            if (crossings := crossings + self._crossed(played, env)) > self._crossings:
                break  # it has lost, and the plant may be real
        verdict = Verdict.of(np.array(returns), np.array(self._returns[: len(returns)]), Advice.of(env).evidence)
        is_limited = self.limits and self.limits.on_readings
        return dataclasses.replace(verdict, crossings=(crossings, self._crossings)) if is_limited else verdict

    def _crossed(self, played: episodes.Trajectory, env: Any) -> int:
        if not self.limits:
            return 0
        values = Description.of(env).readings.values
        return int(self.limits.crossed(np.array([*map(values, played.observations)])).any(1).sum())

    @property
    def fresh_mean(self) -> float | None:
        return float(np.mean(self._returns)) if self._returns else None

    def _play(self, plant: episodes.Plant, seed: int, episode: int, cap: int) -> episodes.Trajectory:
        return episodes.play(self.baseline, "baseline", plant, seed, episode, cap)
