"""The replay buffer, and n-step returns drawn from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from upslope.errors import UpslopeError
from upslope.parts.arrays import Array
from upslope.parts.transition import Transition


class Batch(NamedTuple):
    """Samples whose learning target is `reward + bootstrap * value(next_obs)`."""

    obs: Array
    action: Array
    reward: Array  # the discounted sum over up to n steps
    next_obs: Array  # where those steps ended
    bootstrap: Array  # the discount over those steps, or zero after termination
    weight: Array  # how much the sample counts in a loss


class Replay(NamedTuple):
    """A ring of raw transitions with the axes [rows, environments]."""

    rows: Transition
    written: Array  # rows ever written

    @classmethod
    def empty(cls, capacity: int, num_envs: int, obs_size: int, action_size: int) -> "Replay":
        one = Transition.zeros(1, num_envs, obs_size, action_size)
        needed, memory = capacity * sum(array.nbytes for array in one), psutil.virtual_memory().total
        if needed > memory / 2:
            raise UpslopeError(
                f"The replay buffer needs {needed / 1e9:,.1f} GB for {capacity * num_envs:,} steps, over half of "
                f"this machine's {memory / 1e9:,.1f} GB. Lower buffer_size."
            )
        return cls(Transition.zeros(capacity, num_envs, obs_size, action_size), np.zeros((), np.int32))

    def add(self, rollout: Transition) -> "Replay":
        length, capacity = len(rollout.reward), len(self.rows.reward)
        where = (self.written + jnp.arange(length, dtype=jnp.int32)) % capacity
        rows = jax.tree.map(lambda old, new: old.at[where].set(new, unique_indices=True), self.rows, rollout)
        return Replay(rows, self.written + length)

    def sample(self, bits: Array, n_step: int, discount: float) -> Batch:
        """One sample for each word of random `bits`. A window stops at its episode's end and at the newest row."""
        capacity, num_envs = self.rows.reward.shape
        filled = jnp.minimum(self.written, capacity)
        drawn = (bits % (filled * num_envs).astype(jnp.uint32)).astype(jnp.int32)
        first, env = self.written - filled + drawn // num_envs, drawn % num_envs

        def at(array: Array, row: Array) -> Array:
            return array.at[row % capacity, env].get(mode="promise_in_bounds")

        last, reward, weight = first, at(self.rows.reward, first), jnp.full(len(bits), discount, jnp.float32)
        for _ in range(n_step - 1):
            goes_on = (last + 1 < self.written) & (at(self.rows.age, last + 1) > 0)
            last += goes_on
            reward += jnp.where(goes_on, weight * at(self.rows.reward, last), 0)
            weight *= jnp.where(goes_on, discount, 1)
        bootstrap = jnp.where(at(self.rows.terminated, last), 0, weight)
        obs, action = at(self.rows.obs, first), at(self.rows.action, first)
        return Batch(obs, action, reward, at(self.rows.next_obs, last), bootstrap, jnp.ones_like(reward))
