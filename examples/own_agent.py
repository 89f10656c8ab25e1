"""PQN, an algorithm that upslope lacks: Gallici et al., "Simplifying Deep Temporal Difference Learning" (ICLR 2025).

It has no batch normalisation of inputs, which `Units` stands in for, and takes each rollout as one batch.

upslope train CartPole-v1 --agent examples/own_agent.py:PQN
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from upslope import toolkit as tk


class State(NamedTuple):
    q: tk.TrainState
    units: tk.Units


class PQN(tk.Agent):
    """Q(λ) with layer normalisation, in place of a replay buffer and a target network."""

    name = "pqn"
    takes = "Discrete"
    usual_steps = 100_000

    discount: float = tk.setting(0.99, tk.checks.fraction, "Weight of the next step's value (γ)")
    trace_decay: float = tk.setting(0.8, tk.checks.fraction, "Weight of later TD errors (λ)")
    learning_rate: float = tk.setting(1e-3, tk.checks.number(0), "Adam's step size")
    exploration_steps: float = tk.setting(10_000.0, tk.checks.number(0), "Steps over which ε falls from 1 to 0.05")
    hidden: tuple[int, ...] = tk.setting((64, 64), tk.checks.widths, "Widths of the hidden layers")
    horizon: int = tk.setting(64, tk.checks.whole(1), "Steps in a rollout")
    epochs: int = tk.setting(4, tk.checks.whole(1), "Gradient steps on each rollout")

    def init(self, task, rng):
        q = tk.new_network(task, self.hidden, task.actions.options, rng, layer_norm=True)
        return State(tk.TrainState.of(q), tk.Units.empty(task.layout, task.num_envs))

    def behaviour(self, state):
        return (*state.units.features(), *state.q.network)

    def draw_noise(self, key, num_envs, actions, step):
        epsilon = tk.linear_schedule(1, 0.05, self.exploration_steps, step)
        return tk.epsilon_greedy(key, (num_envs, actions.options), epsilon)

    def act(self, behaviour, noise_state, obs, noise, step):
        return tk.forward(behaviour, obs) + noise, noise_state

    def learn(self, state, rollout, step, key):
        units, rollout = state.units.update(rollout, self.discount)
        reward = units.scale.scaled(rollout.reward, rollout.terminated)  # [time, envs]

        def q_values(network, obs):  # [time, envs, options]
            return tk.forward((*units.features(), *network), obs)

        def best_value(obs, action_mask):
            return jnp.where(action_mask, q_values(state.q.network, obs), -jnp.inf).max(-1)

        # The λ-return Rₜ = rₜ + γ (λ Rₜ₊₁ + (1 − λ) max Q(sₜ₊₁, ·)), as a sum of TD errors.
        value = best_value(rollout.obs, rollout.action_mask)
        next_value = best_value(rollout.next_obs, rollout.next_action_mask)
        errors = tk.td_errors(reward, value, next_value, rollout.terminated, self.discount)
        continues = tk.continues(rollout.episode_step)
        target = value + tk.discounted_sums(errors, continues, self.discount * self.trace_decay)

        def loss(network):
            q = jnp.take_along_axis(q_values(network, rollout.obs), rollout.action.astype(int), -1)[..., 0]
            return (jnp.where(rollout.real, q - target, 0) ** 2).mean()

        q = jax.lax.fori_loop(0, self.epochs, lambda _, q: q.minimise(loss, self.learning_rate), state.q)
        return State(q, units)

    def heads(self, state, action_size):
        scale = state.units.scale
        return tk.Heads(state.units.features(), (*state.q.network, tk.Scale(scale.unit)), offset=scale.offset)

    def diagnostics(self, state):
        return {"loss": state.q.loss}
