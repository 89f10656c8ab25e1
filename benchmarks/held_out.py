"""Plants that no default was tuned on, each with its optimal controller. Keep it so: tune on examples/plants.py."""

import gymnasium
import numpy as np
import scipy.stats
from plants import LinearPlant

from upslope import tabular


class Crane(LinearPlant):
    """A trolley with a swinging load, in cm and degrees, driven by 4 to 20 mA. Costs run to millions."""

    def __init__(self):
        super().__init__(
            a=[[0, 1, 0, 0], [0, -1, 3, 0], [0, 0, 0, 1], [0, 0.2, -4, 0]], b=[[0], [20], [0], [-4]], dt=0.15,
            q=[40, 2, 2000, 100], r=[3000], set_point=[850, 0, 0, 0], hold=[12], limits=[[4], [20]],
            start=[100, 20, 5, 5], noise=[0, 1, 0, 0.3], steps=100,
        )  # fmt: skip


class Tanks(LinearPlant):
    """Three linked tanks and two pumps: pressures in pascals, flows in m³ a second. Costs are in millionths."""

    def __init__(self):
        super().__init__(
            a=[[-0.012, 0.01, 0], [0.01, -0.022, 0.01], [0, 0.01, -0.016]], b=[[3e5, 0], [0, 0], [0, 2e5]], dt=8,
            q=[1e-12, 4e-12, 1e-12], r=[30, 30], set_point=[108_000, 106_500, 105_000], hold=[2e-4, 3e-4],
            limits=[[0, 0], [6e-4, 8e-4]], start=[900, 900, 900], noise=[20, 20, 20], steps=80,
        )  # fmt: skip


class Rocket(LinearPlant):
    """A booster's drift in feet a second and its pitch in arcseconds, with a gimbal in counts. Open-loop unstable."""

    def __init__(self):
        super().__init__(
            a=[[-0.02, -3e-4, 0], [0, 0, 1], [40, 5, -0.1]], b=[[2e-3], [0], [120]], dt=0.05, q=[0.5, 2e-7, 2e-8],
            r=[4e-6], set_point=[0, 324_000, 0], hold=[2048], limits=[[0], [4095]], start=[3, 9000, 9000],
            noise=[0.05, 0, 400], steps=120,
        )  # fmt: skip


class Reservoir(gymnasium.Env):
    """Run 0 to 3 pumps against a random demand. The gauge reads litres; power, shortage and straying cost money."""

    LEVELS, HOURS = 121, 96
    DEMAND = scipy.stats.binom(20, 0.4).pmf(np.arange(21))
    observation_space = gymnasium.spaces.Box(0, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(4)

    def outcome(self, level, pumps, demand):
        unlimited = level + 5 * pumps - demand
        cost = 120 * pumps**2 + 4 * (level - 70) ** 2 + 900 * np.maximum(-unlimited, 0)
        return np.clip(unlimited, 0, self.LEVELS - 1), -cost

    def gauge(self):
        return np.array([2e6 + 12_500.0 * self.level])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.hour = self.np_random.integers(30, 110), 0
        return self.gauge(), {}

    def step(self, pumps):
        self.level, reward = self.outcome(self.level, pumps, self.np_random.binomial(20, 0.4))
        self.hour += 1
        return self.gauge(), float(reward), False, self.hour == self.HOURS, {}

    def optimal(self, obs):
        """By backward induction over the whole episode."""
        if not hasattr(self, "schedule"):
            following, rewards = self.outcome(*np.indices((self.LEVELS, 4, len(self.DEMAND))))
            transitions = np.einsum("sadn,d->san", np.eye(self.LEVELS)[following], self.DEMAND)
            mdp = tabular.MDP(transitions, rewards @ self.DEMAND, discount=1)
            self.schedule = tabular.solve(mdp, horizon=self.HOURS, tolerance=1e-3).schedule
        return int(self.schedule[self.hour][self.level])
