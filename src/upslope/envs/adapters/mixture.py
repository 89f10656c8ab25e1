"""Several compiled environments as one, of which each episode plays one. Their states may differ in shape."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from upslope.common.arrays import Array, Tree
from upslope.envs.base import Env, EnvStep
from upslope.spaces.nested import require_same


def _picked(index: Array, options: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack([jnp.asarray(leaf) for leaf in leaves])[index], *options)


class Mixture(Env):
    """Every member takes every step, as it would within a batch in any case."""

    members: tuple[Any, ...]
    max_episode_steps: int | None = eqx.field(static=True)

    def __init__(self, members: list[Env]) -> None:
        self.members, self.max_episode_steps = tuple(members), members[0].max_episode_steps
        for member in members:
            require_same(self.observation_space, member.observation_space, "observation")
            require_same(self.action_space, member.action_space, "action")

    def __getattr__(self, name: str) -> Any:
        if name in ("observation_names", "action_names", "dt"):
            return getattr(self.members[0], name)
        raise AttributeError(name)

    @property
    def observation_space(self) -> Any:
        return self.members[0].observation_space

    @property
    def action_space(self) -> Any:
        return self.members[0].action_space

    def reset(self, key: jax.Array) -> Tree:
        key, choosing = jax.random.split(key)
        return jax.random.randint(choosing, (), 0, len(self.members)), [member.reset(key) for member in self.members]

    def step(self, state: Tree, action: jax.Array, key: jax.Array) -> EnvStep:
        index, states = state
        steps = [member.step(own, action, key) for member, own in zip(self.members, states, strict=True)]
        # The others stay where they began: driven blind, they might overflow, and spoil a gradient.
        kept = [
            _picked((index == i).astype(int), [own, step[0]])
            for i, (own, step) in enumerate(zip(states, steps, strict=True))
        ]
        reward, terminated = _picked(index, [step[1:] for step in steps])
        return (index, kept), reward, terminated

    def observe(self, state: Tree) -> Tree:
        return _picked(state[0], [member.observe(own) for member, own in zip(self.members, state[1], strict=True)])

    def action_mask(self, state: Tree) -> Array | None:
        return _picked(state[0], [member.action_mask(own) for member, own in zip(self.members, state[1], strict=True)])
