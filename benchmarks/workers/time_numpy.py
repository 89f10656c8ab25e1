"""Q-learning as a textbook loop."""

import gymnasium
import numpy as np
from timing import JOB, steady_rate

env, rng = gymnasium.make(JOB["env"]), np.random.default_rng(JOB["seed"])
q = np.zeros((env.observation_space.n, env.action_space.n))


def advance(steps):
    state, info = env.reset()
    allowed = np.flatnonzero(info["action_mask"])
    for _ in range(steps):
        action = allowed[rng.integers(len(allowed)) if rng.random() < 0.1 else q[state, allowed].argmax()]
        after, reward, terminated, truncated, info = env.step(action)
        allowed = np.flatnonzero(info["action_mask"])
        q[state, action] += 0.1 * (reward + 0.99 * (not terminated) * q[after, allowed].max() - q[state, action])
        if terminated or truncated:
            after, info = env.reset()
            allowed = np.flatnonzero(info["action_mask"])
        state = after


print(steady_rate(advance, 2_000))
