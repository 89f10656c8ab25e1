"""A Python environment as training and evaluation use it: checked, encoded, and able to recall its episode."""

import math
from typing import Any

import numpy as np

from upslope.errors import EnvError, UpslopeError
from upslope.parts.arrays import Array, all_finite
from upslope.parts.spaces import Actions, Observations

LARGEST_REWARD = 1e30  # agents learn in float32, and sum rewards
LONGEST_RECORD = 10_000  # steps of one episode kept for replay after a pause


class HostEnv:
    """Takes actions in ±1 and gives observation vectors. The environment's own exceptions pass through."""

    def __init__(self, env: Any, observations: Observations, actions: Actions) -> None:
        self.env, self._observations, self._actions = env, observations, actions
        self._start: dict[str, Any] = {}
        self._taken: list[Array] = []

    def reset(self, seed: int | None = None) -> Array:
        bits = getattr(getattr(self.env, "np_random", None), "bit_generator", None)
        generator = bits.state if seed is None and isinstance(bits, np.random.PCG64) else None
        self._start, self._taken = {"seed": seed, "generator": generator}, []
        result = self.env.reset() if seed is None else self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError("reset() must return (observation, info), as in Gymnasium.")
        return self._encode(result[0])

    def step(self, action: Array) -> tuple[Array, float, bool, bool]:
        result = self.env.step(self._actions.decode(action))
        if len(self._taken) < LONGEST_RECORD:
            self._taken.append(action)
        try:
            obs, reward, terminated, truncated, _ = result
            reward = float(reward) if isinstance(reward, float) else float(np.asarray(reward).item())
            terminated, truncated = bool(terminated), bool(truncated)
        except (TypeError, ValueError) as error:
            raise EnvError(
                f"step() must return (observation, reward, terminated, truncated, info), with one number as the "
                f"reward, as in Gymnasium ({error})."
            ) from None
        if not math.isfinite(reward):
            raise EnvError(f"the reward is {reward}.")
        return self._encode(obs), reward, terminated, truncated

    def _encode(self, obs: Any) -> Array:
        try:
            vector = self._observations.encode(obs)
        except UpslopeError as error:
            raise EnvError(str(error)) from None
        if vector.ndim != 1:
            raise EnvError(f"the observation has shape {np.shape(obs)}, which is not its space's.")
        if not all_finite(vector):
            entry = int(np.argmin(np.isfinite(vector)))
            raise EnvError(f"entry {entry} of the observation is {vector[entry]}.")
        return vector

    def record(self) -> dict[str, Any] | None:
        """What `replay` needs to bring a new instance to this point, unless the episode is too long."""
        if not self._start or len(self._taken) >= LONGEST_RECORD:
            return None
        return {**self._start, "actions": np.array(self._taken, np.float32).reshape(-1, self._actions.size)}

    def adopt(self, record: dict[str, Any] | None) -> None:
        """Continue the record of an episode that this instance is already in."""
        self._start = {name: record[name] for name in ("seed", "generator")} if record else {}
        self._taken = list(record["actions"]) if record else []

    def replay(self, record: dict[str, Any]) -> Array:
        """Repeat a recorded episode, and return its last observation for the caller to check."""
        if record["generator"] is not None:
            self.env.np_random = np.random.Generator(np.random.PCG64())
            self.env.np_random.bit_generator.state = record["generator"]
        obs = self.reset(record["seed"])
        for action in record["actions"]:
            obs, _, terminated, truncated = self.step(action)
            if terminated or truncated:
                return np.full_like(obs, np.nan)
        return obs
