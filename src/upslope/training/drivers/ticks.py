"""One tick of a compiled run, in which every environment takes one step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent
from upslope.common.arrays import Array, Tree
from upslope.compiling import programs, streams
from upslope.compiling.streams import Purpose
from upslope.data.transition import Transition
from upslope.envs.vector.compiled import CompiledVectorEnv, EnvStates
from upslope.nn.actuation import Actuation
from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations
from upslope.training.drivers.moves import MoveCost

FIELDS = ("first observation", "action mask", "action", "reward", "observation")
NO_FAULT = np.uint32(2**32 - 1)


class Setup(NamedTuple):
    """What stays fixed while a run advances."""

    agent: Agent
    env: programs.Frozen
    observations: Observations
    actions: Actions
    keys: Array
    actuation: Actuation | None = None
    move_cost: MoveCost | None = None

    @property
    def vector_env(self) -> CompiledVectorEnv:
        return self.env.batched(self.observations, self.actions)


class Acting(NamedTuple):
    """The part of a RunState that changes at every tick. Only this goes round the inner loop."""

    noise_state: Array
    envs: EnvStates
    rollout: Tree  # a Transition, or None where the steps are gathered outside it


def _env_keys(setup: Setup, purpose: Purpose, tick: Array, count: int) -> jax.Array:
    return jax.vmap(lambda i: streams.key(setup.keys, purpose, tick * count + i))(jnp.arange(count, dtype=jnp.int32))


@programs.jit(static_argnames="count")
def reset(setup: Setup, count: int) -> EnvStates:
    return setup.vector_env.reset(_env_keys(setup, Purpose.RESETS, jnp.int32(0), count))


def take_step(
    setup: Setup, acting: Acting, behaviour: Tree, noise: Array, tick: Array, abandoned: Array | bool = False
) -> tuple[Array, EnvStates, Transition]:
    """Act, step, and begin a new episode wherever one ended or is `abandoned`."""
    agent, vector_env, count = setup.agent, setup.vector_env, len(acting.noise_state)
    output, noise_state = agent.act(behaviour, acting.noise_state, acting.envs.obs, noise, tick * count)
    keys = _env_keys(setup, Purpose.DYNAMICS, tick, count)
    if setup.actuation is None:
        envs, step = vector_env.step(acting.envs, output, keys)
    else:
        envs, step = vector_env.apply(acting.envs, setup.actuation(acting.envs.obs, output), keys)
        step = step._replace(action=output)
    ended = step.terminated | step.truncated | abandoned
    envs = vector_env.restart(envs, ended, _env_keys(setup, Purpose.RESETS, tick + 1, count))
    return jnp.where(ended[:, None], 0, noise_state), envs, step


def faults_in(step: Transition, actions: Actions, tick: Array) -> Array:
    """For each of FIELDS and each environment, this tick if it is not finite, or is a mask that allows nothing."""
    first, *rest = (jnp.isfinite(x).all(-1) for x in (step.obs, step.action, step.reward[:, None], step.next_obs))
    places, exists = actions.grid
    free = (step.action_mask[:, places] & exists[None]).any(-1).all(-1)
    return jnp.where(jnp.stack([first, free, *rest]), NO_FAULT, tick.astype(jnp.uint32))
