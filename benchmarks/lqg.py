"""A linear plant with dead time, Gaussian noise and a quadratic cost: upslope's cost over the optimal controller's.

python benchmarks/lqg.py [--agent svg] [--seed 0]
"""

import argparse
import time

import gymnasium
import numpy as np
import scipy.linalg

import upslope

DELAY, EFFORT, GUST, NOISE, LIMIT, STEPS = 5, 0.1, 0.02, 0.01, 1.0, 300

# A lightly damped mass on a spring. The state is its position, its speed, and the forces that are on their way.
A = np.eye(2 + DELAY, k=1)
A[:2, :3] = scipy.linalg.expm(0.1 * np.array([[0, 1, 0], [-1, -0.2, 1], [0, 0, 0]]))[:2]
POSITION, SPEED, *_, B = np.eye(2 + DELAY)


class Spring(gymnasium.Env):
    """Only the position is measured, and gusts push on the speed."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-LIMIT, LIMIT, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = np.zeros(len(A)), 0
        return self.observe(), {}

    def step(self, action):
        cost = self.x[0] ** 2 + EFFORT * action[0] ** 2
        self.x = A @ self.x + B * action[0] + SPEED * GUST * self.np_random.standard_normal()
        self.time += 1
        return self.observe(), -cost, False, self.time == STEPS, {}

    def observe(self):
        return np.array([self.x[0] + NOISE * self.np_random.standard_normal()], np.float32)


class LQG:
    """A Kalman filter and a linear-quadratic regulator, both for the true plant."""

    def __init__(self):
        value = scipy.linalg.solve_discrete_are(A, B[:, None], np.outer(POSITION, POSITION), EFFORT)
        doubt = scipy.linalg.solve_discrete_are(A.T, POSITION[:, None], GUST**2 * np.outer(SPEED, SPEED), NOISE**2)
        self.gain, self.correction = B @ value @ A / (EFFORT + B @ value @ B), doubt[0] / (doubt[0, 0] + NOISE**2)

    def reset(self):
        self.expected = np.zeros(len(A))

    def __call__(self, obs):
        estimate = self.expected + self.correction * (obs[0] - self.expected[0])
        force = np.clip(-self.gain @ estimate, -LIMIT, LIMIT)
        self.expected = A @ estimate + B * force
        return [force]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agent", help="upslope's own choice, by default")
    parser.add_argument("--seed", type=int, default=0)
    options, began = parser.parse_args(), time.perf_counter()
    run = upslope.train(Spring, options.agent, seed=options.seed, progress=False)
    seconds = time.perf_counter() - began
    ours, best = (upslope.evaluate(one, Spring, episodes=100, seed=12_345).mean for one in (run.policy, LQG()))
    print(f"{run.agent.name}, in {seconds:.0f} s: {ours / best:.3f} times the cost of LQG")


if __name__ == "__main__":
    main()
