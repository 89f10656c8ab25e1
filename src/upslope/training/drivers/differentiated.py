"""A rollout of compiled environments that is also differentiated, for a ModelAgent."""

import functools

import jax
import jax.numpy as jnp

from upslope.agents.base import ModelAgent
from upslope.common.arrays import Array
from upslope.compiling.surrogates import with_slopes
from upslope.data.transition import NOISE_GRADIENT, Transition
from upslope.errors import NoGradientError, UpslopeError
from upslope.nn.damping import damped
from upslope.training.drivers.state import RunState, draw_noise, update_step
from upslope.training.drivers.ticks import NO_FAULT, Acting, Setup, faults_in, take_step


def run_rollout(setup: Setup, index: Array, state: RunState, faults: Array) -> tuple[RunState, Array]:
    """Play rollout number `index`, and learn from it. After a fault, the state stays as it was."""
    agent, count = setup.agent, len(state.noise_state)
    ticks = index * agent.horizon + jnp.arange(agent.horizon, dtype=jnp.int32)
    acting, rollout = play(setup, state, ticks)
    found = jax.vmap(lambda step, tick: faults_in(step, setup.actions, tick))(rollout, ticks).min(0)
    learner = update_step(agent, state.learner, rollout, (ticks[-1] + 1) * count, setup.keys, setup.move_cost)
    after = state._replace(learner=learner, noise_state=acting.noise_state, envs=acting.envs)
    sound = found.min() == NO_FAULT
    return jax.tree.map(lambda new, old: jnp.where(sound, new, old), after, state), jnp.minimum(faults, found)


def play(setup: Setup, state: RunState, ticks: Array) -> tuple[Acting, Transition]:
    """The rollout over these ticks, with its NOISE_GRADIENT."""
    agent, count = setup.agent, len(state.noise_state)
    assert isinstance(agent, ModelAgent)
    behaviour = agent.behaviour(state.learner.agent)
    # Copies that began together would all meet the same part of an episode. So each cuts its first one short.
    length = setup.vector_env.env.max_episode_steps or 0
    first_restart = jnp.arange(count, dtype=jnp.int32) * (length if length > agent.horizon else 0) // count

    # Recording a simulator's every intermediate value takes twice as long, to compile and to run, as finding it again.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    @with_slopes
    def play_tick(inputs: tuple[Acting, Array, Array]) -> tuple[tuple[Acting, Transition], Array]:
        acting, noise, tick = inputs
        noise_state, envs, step = take_step(setup, acting, behaviour, noise, tick, abandoned=tick + 1 == first_restart)
        return (Acting(noise_state, envs, None), step.without("reward")), step.reward

    def advance(acting: Acting, now: tuple[Array, Array]) -> tuple[Acting, Transition]:
        tick, noise = now
        (acting, step), reward = play_tick((acting, damped(noise, 1.0), tick))
        return damped(acting, agent.gradient_decay()), step._replace(reward=reward)

    def objective(noise: Array) -> tuple[Array, tuple[Acting, Transition]]:
        acting, rollout = jax.lax.scan(advance, Acting(state.noise_state, state.envs, None), (ticks, noise))
        charged = setup.move_cost.charged(rollout) if setup.move_cost else rollout
        return agent.objective(state.learner.agent, charged), (acting, rollout)

    noise = draw_noise(agent, ticks, setup.keys, count, setup.actions)
    try:
        gradient, (acting, rollout) = jax.grad(objective, has_aux=True)(noise)
    except (ValueError, NotImplementedError) as error:
        if isinstance(error, UpslopeError) or not any(word in str(error) for word in ("ifferentia", "JVP")):
            raise
        raise NoGradientError(
            f"{agent.name} cannot take gradients through this environment, so use ppo. {error}"
        ) from None
    return acting, rollout._replace(extras=rollout.extras | {NOISE_GRADIENT: gradient})
