"""Plants in their own units, each with a known optimal controller to measure a policy against.

upslope train examples/plants.py:Servo
"""

import gymnasium
import numpy as np
import scipy.linalg
from gymnasium.envs.classic_control import PendulumEnv


class AwkwardPendulum(gymnasium.Env):
    """Pendulum-v1 behind awkward sensors and a lopsided actuator. Its returns are Pendulum's times `reward_scale`."""

    OFFSET = np.array([5000.0, -300.0, 20_000.0])

    def __init__(self, reward_scale=1000.0):
        self.pendulum, self.reward_scale = PendulumEnv(), reward_scale
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = gymnasium.spaces.Box(10.0, 250.0, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        obs, info = self.pendulum.reset(seed=seed)
        return 1000 * obs + self.OFFSET, info

    def step(self, action):
        obs, reward, _, _, info = self.pendulum.step((action - 130) / 60)
        self.steps += 1
        return 1000 * obs + self.OFFSET, self.reward_scale * reward, False, self.steps == 200, info


class LinearPlant(gymnasium.Env):
    """dx/dt = Ax + Bu about a set point, sampled every `dt` seconds, with the cost x'Qx + u'Ru a step."""

    def __init__(self, *, a, b, dt, q, r, set_point, hold, limits, start, noise, steps):
        size, inputs = np.shape(b)
        sampled = scipy.linalg.expm(dt * np.block([[np.array(a), np.array(b)], [np.zeros((inputs, size + inputs))]]))
        self.a, self.b, self.q, self.r = sampled[:size, :size], sampled[:size, size:], np.diag(q), np.diag(r)
        self.set_point, self.hold = np.array(set_point, float), np.array(hold, float)
        self.start, self.noise, self.length = np.array(start, float), np.array(noise, float), steps
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gymnasium.spaces.Box(*np.array(limits, np.float32))
        cost_to_go = scipy.linalg.solve_discrete_are(self.a, self.b, self.q, self.r)
        self.gain = np.linalg.solve(self.r + self.b.T @ cost_to_go @ self.b, self.b.T @ cost_to_go @ self.a)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-self.start, self.start), 0
        return self.set_point + self.x, {}

    def step(self, action):
        u = action - self.hold
        cost = self.x @ self.q @ self.x + u @ self.r @ u
        self.x = self.a @ self.x + self.b @ u + self.noise * self.np_random.standard_normal(len(self.x))
        self.steps += 1
        return self.set_point + self.x, -cost, False, self.steps == self.length, {}

    def optimal(self, obs):
        """The Riccati controller. It is optimal while it stays within the limits, which it nearly always does."""
        return np.clip(self.hold - self.gain @ (obs - self.set_point), self.action_space.low, self.action_space.high)


class Servo(LinearPlant):
    """A motor under load: position in encoder counts, speed in counts a second, −12 to 24 V. Costs run to thousands."""

    def __init__(self):
        super().__init__(
            a=[[0, 1], [0, -4]], b=[[0], [6000]], dt=0.02, q=[1e-3, 1e-6], r=[40],
            set_point=[8192, 0], hold=[3], limits=[[-12], [24]], start=[2000, 2000], noise=[1, 30], steps=100,
        )  # fmt: skip


class Oven(LinearPlant):
    """An element heats a chamber, both in kelvin, with 0 to 5,000 W. Costs are in thousandths."""

    def __init__(self):
        super().__init__(
            a=[[-0.02, 0.02], [0.005, -0.007]], b=[[4e-4], [0]], dt=10, q=[0, 1e-5], r=[2e-9],
            set_point=[520, 450], hold=[3500], limits=[[0], [5000]], start=[30, 20], noise=[0.5, 0.1], steps=100,
        )  # fmt: skip


class Balancer(LinearPlant):
    """A pole on a cart, linearised, in mm and mrad, with −20 to 30 N.

    It is open-loop unstable and nothing stops a fall: under random actions the state grows a millionfold in an episode.
    """

    def __init__(self):
        super().__init__(
            a=[[0, 1, 0, 0], [0, 0, -0.7, 0], [0, 0, 0, 1], [0, 0, 15.8, 0]], b=[[0], [980], [0], [-1460]], dt=0.04,
            q=[1e-4, 1e-5, 1e-3, 1e-5], r=[0.1], set_point=[1500, 0, 0, 0], hold=[0], limits=[[-20], [30]],
            start=[300, 200, 100, 200], noise=[0, 5, 0, 5], steps=100,
        )  # fmt: skip


class Levitator(LinearPlant):
    """A ball under an electromagnet, linearised: gap in µm, speed in µm a second, 0 to 3 A. Open-loop unstable."""

    def __init__(self):
        super().__init__(
            a=[[0, 1], [1400, 0]], b=[[0], [-2e7]], dt=0.002, q=[1e-3, 1e-7], r=[4000],
            set_point=[14_000, 0], hold=[1], limits=[[0], [3]], start=[1500, 20_000], noise=[2, 300], steps=200,
        )  # fmt: skip


class Beam(LinearPlant):
    """A ball on a tilting beam, linearised, in metres and radians, with −4 to 7 V. Open-loop unstable."""

    def __init__(self):
        super().__init__(
            a=[[0, 1, 0, 0], [0, 0, 7, 0], [0, 0, 0, 1], [4, 0, 0, -1]], b=[[0], [0], [0], [5]], dt=0.05,
            q=[1e4, 1e3, 1e4, 1e2], r=[500], set_point=[0.5, 0, 0, 0], hold=[1], limits=[[-4], [7]],
            start=[0.3, 0.1, 0.05, 0.1], noise=[0, 0.005, 0, 0.02], steps=200,
        )  # fmt: skip


class SwitchedBalancer(Balancer):
    """The Balancer with seven levels of force. Rounding the Riccati controller's is good, but not quite optimal."""

    FORCES = np.linspace(-10, 10, 7)

    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Discrete(len(self.FORCES))

    def step(self, action):
        return super().step(self.FORCES[[action]])

    def optimal(self, obs):
        return np.argmin(abs(self.FORCES + self.gain @ (obs - self.set_point)))


def cost_ratio(plant, policy, episodes=100):
    """A policy's cost as a multiple of the optimal controller's, with the same starts and disturbances."""

    def cost(controller):
        total = 0.0
        for seed in range(episodes):
            obs, truncated = plant.reset(seed=seed)[0], False
            while not truncated:
                obs, reward, _, truncated, _ = plant.step(controller(obs))
                total -= reward
        return total

    return cost(policy) / cost(plant.optimal)
