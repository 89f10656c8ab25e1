"""A compiled environment stepped from Python, through the same episodes as a policy is scored on."""

import math
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from upslope.common.arrays import Array, NumpyArray, Tree
from upslope.compiling import device, programs, streams
from upslope.compiling.packing import Packed
from upslope.envs.base import Env
from upslope.errors import EnvError
from upslope.evaluation.compiled_evaluation import episode_key
from upslope.spaces.actions import Actions
from upslope.spaces.nested import as_member, mapped
from upslope.spaces.observations import Observations


@programs.jit(small=True)
def _reset(fixed: Packed) -> tuple[Packed, Packed]:
    frozen, codecs, keys, episode = fixed.unpacked()
    vector_env, key = frozen.batched(*codecs), episode_key(keys, episode, 0)[None]
    envs = vector_env.reset(key)
    return Packed.of(envs), Packed.of((vector_env.raw_observations(envs, key), envs.action_mask.astype(np.int32)))


@programs.jit(small=True)
def _step(fixed: Packed, before: Packed, action: Array) -> tuple[Packed, Packed]:
    (frozen, codecs, keys, episode), envs = fixed.unpacked(), before.unpacked()
    vector_env, key = frozen.batched(*codecs), episode_key(keys, episode, envs.episode_step[0] + 1)[None]
    envs, step = vector_env.apply(envs, action[None], key)
    flags = (flag.astype(np.int32) for flag in (step.next_action_mask, step.terminated, step.truncated))
    return Packed.of(envs), Packed.of((vector_env.raw_observations(envs, key), step.reward, *flags))


def _on_host(packed: Packed) -> Tree:
    return jax.tree.map(np.asarray, packed).unpacked()


class CompiledPlant:
    obs: Any

    def __init__(self, env: Env, observations: Observations, actions: Actions) -> None:
        self.observations, self.actions = observations, actions
        self._device, self._has_stepped = device.chosen(), False
        with device.on(self._device):
            self._frozen = programs.Frozen.of(env)

    def begin(self, seed: int, episode: int) -> NumpyArray | None:
        fixed = self._frozen, (self.observations, self.actions), streams.key_data(seed), np.int32(episode)
        with device.on(self._device), nullcontext() if self._has_stepped else programs.disk_cache():
            self._fixed = jax.device_put(Packed.on_host(fixed))
            self._envs, seen = _reset(self._fixed)
            if not self._has_stepped:  # so that it compiles here, within the cache
                _step(self._fixed, self._envs, np.zeros(self.actions.size, np.float32))
        self._has_stepped = True
        return self._see(*_on_host(seen))

    def advance(self, action: Array) -> tuple[float, bool, bool, NumpyArray | None]:
        with device.on(self._device):
            self._envs, outcome = _step(self._fixed, self._envs, action)
        obs, reward, mask, terminated, truncated = _on_host(outcome)
        if not math.isfinite(reward := reward.item()):
            raise EnvError(f"the reward is {reward}.")
        return reward, bool(terminated[0]), bool(truncated[0]), self._see(obs, mask)

    @property
    def state(self) -> Tree:
        return jax.tree.map(lambda x: x[0], _on_host(self._envs).states)

    def _see(self, obs: Tree, mask: NumpyArray) -> NumpyArray | None:
        self.obs = mapped(as_member, self.observations.space, obs)
        return mask[0] != 0 if self.actions.choices else None
