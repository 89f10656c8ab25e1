"""The octopus arm of Silver et al. 2014, section 5.3."""

import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray
from upslope.envs.base import Env, EnvStep
from upslope.envs.builtin import drawing, soft_arm
from upslope.errors import UpslopeError
from upslope.storage.names import stored_as

HIT_REWARD = 50.0


@stored_as("arm", "target")
class State(NamedTuple):
    arm: soft_arm.Arm
    target: Array


class Octopus(Env):
    """Strike a target with any part of a soft arm. The reward is the fall in distance to it, and 50 for a hit.

    Observations: the base's angle and spin, each free node's position and velocity, and a roaming target's place.
    Actions, from 0 to 1: each segment's upper, crosswise and lower muscle, then the base's anticlockwise and
    clockwise torque. With `target=None`, each episode draws one from the ring that the arm can reach.
    """

    segments: int
    target: tuple[float, ...] | None
    max_episode_steps: int | None
    frames_per_second: ClassVar[int] = 15

    def __init__(self, segments: int = 6, target: Any = (-3.0, 1.0), max_episode_steps: int | None = 300) -> None:
        self.segments = checks.whole(1, 200)("segments", segments)
        self.max_episode_steps = max_episode_steps
        if target is not None and np.shape(target) != (2,):
            raise UpslopeError(f"target must be two numbers, such as -3,1, not {target!r}.")
        self.target = None if target is None else tuple(checks.number()("target", x) for x in target)

    @property
    def observation_space(self) -> spaces.Box:
        target_size = 2 if self.target is None else 0
        return spaces.Box(-np.inf, np.inf, (2 + 8 * self.segments + target_size,))

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(0, 1, (3 * self.segments + 2,))

    def reset(self, key: jax.Array) -> State:
        if self.target is not None:
            return State(soft_arm.at_rest(self.segments), jnp.array(self.target))
        # From half to five sixths of the arm's length, and at least 45° away from where it lies.
        reach, turn = jax.random.uniform(key, (2,))
        radius = self.segments * (1 / 2 + reach / 3)
        angle = np.pi * (1 / 4 + 3 / 2 * turn)
        return State(soft_arm.at_rest(self.segments), radius * jnp.stack([jnp.cos(angle), jnp.sin(angle)]))

    def step(self, state: State, action: jax.Array, key: jax.Array) -> EnvStep:
        muscles = action[:-2].reshape(-1, 3)
        torque = action[-2] - action[-1]
        after = State(soft_arm.advance(state.arm, muscles, torque), state.target)
        hit = soft_arm.contains(soft_arm.nodes(after.arm)[0], state.target)
        return after, _distance(state) - _distance(after) + HIT_REWARD * hit, hit

    def observe(self, state: State) -> jax.Array:
        arm, target = state
        by_node = jnp.concatenate([arm.position, arm.velocity]).T.ravel()
        parts: list[Array] = [jnp.stack([arm.angle, arm.spin]), by_node]
        if self.target is None:
            parts.append(target)
        return jnp.concatenate(parts)

    def render(self, state: State) -> NumpyArray:
        position = np.asarray(soft_arm.nodes(state.arm)[0])
        reach = self.segments + 1.0

        def draw(axes: Any) -> None:
            axes.axhspan(-reach, soft_arm.SURFACE, color="#e8f1f8", zorder=0)
            for i in range(self.segments):
                corners = position[:, [0, 0, 1, 1], [i, i + 1, i + 1, i]]
                axes.fill(*corners, facecolor=drawing.BODY, edgecolor=drawing.INK)
            axes.plot(0, 0, "o", color=drawing.INK)
            axes.plot(*state.target, "*", color=drawing.GOAL, markersize=16)

        return drawing.picture(draw, (-reach, reach), (-reach, reach))


def _distance(state: State) -> Array:
    """From the target to the nearest free node."""
    return jnp.sqrt(((state.arm.position - state.target[:, None, None]) ** 2).sum(0).min())


roaming = functools.partial(Octopus, target=None)
