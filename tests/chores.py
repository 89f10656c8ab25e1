"""Environments with one state and two actions, so that a table learns them and all share one compiled program."""

import gymnasium
import jax.numpy as jnp
from gymnasium import spaces

import upslope


class Chore(gymnasium.Env):
    """Lasts `length` steps, or for ever, with no declared limit. Each step pays `wage`, and the last `bonus` too."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, length=None, wage=0.0, bonus=0.0):
        self.length, self.wage, self.bonus, self.steps = length, wage, bonus, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_step = 0
        return 0, {}

    def step(self, action):
        self.episode_step, self.steps = self.episode_step + 1, self.steps + 1
        done = self.episode_step == self.length
        return 0, self.wage + (self.bonus if done else 0), done, False, {}


class CompiledChore(upslope.Env):
    length: int = -1
    wage: float = 0.0
    bonus: float = 0.0
    discount: float = 0.1  # off a price
    max_episode_steps: int | None = None

    observation_space = property(lambda self: Chore.observation_space)
    action_space = property(lambda self: Chore.action_space)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return jnp.int32(0)

    def step(self, state, action, key):
        done = state + 1 == self.length
        return state + 1, self.wage + jnp.where(done, self.bonus, 0), done


class Alternate(Chore):
    """Ends once both actions have been taken, which a policy with no memory does only by chance."""

    def reset(self, **options):
        self.taken = set()
        return super().reset(**options)

    def step(self, action):
        self.episode_step += 1
        self.taken.add(int(action))
        return 0, -1.0, len(self.taken) == 2, self.episode_step == 30, {}


class Souring(Chore):
    """Action 1 is the better, until a copy has taken 300 episodes without a seed, as only training's does."""

    unseeded = 0

    def reset(self, *, seed=None, options=None):
        self.unseeded += seed is None
        return super().reset(seed=seed)

    def step(self, action):
        return 0, float(action == (self.unseeded < 300)), True, False, {}


class Licensed(Chore):
    """Only one copy can be opened."""

    opened = 0

    def __init__(self):
        Licensed.opened += 1
        if Licensed.opened > 1:
            raise OSError("no licence left")
        super().__init__(length=3, wage=1)


def train(env, **options):
    return upslope.train(env, "q-learning", **{"steps": 400, "eval_every": 200, "progress": False} | options)
