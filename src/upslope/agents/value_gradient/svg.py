"""SVG(∞): Heess et al. 2015, algorithm 1. The policy gradient through a learnt model, along stretches of real steps.

Whatever the model did not foresee in a real step is taken to have come from outside, as a new set point, a load or a
sensor's noise does. So a stretch can be played again as the present policy would have played it, with the same
surprises. The model then need only tell what difference the other actions would have made.
"""

import functools
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Task
from upslope.agents.off_policy import phases
from upslope.agents.settings import annealed, by_task, new_default, setting
from upslope.agents.value_gradient.base import State, ValueGradientAgent
from upslope.agents.value_gradient.plant_model import PlantModel, changes_in
from upslope.common import checks
from upslope.common.arrays import Array, Tree, ceil_div, clip
from upslope.data.replay import Replay
from upslope.data.transition import NOISE_GRADIENT, Transition
from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.nn.damping import damped
from upslope.nn.features import action_features
from upslope.storage.names import stored_as

USUAL_UPDATES, UPDATES_PER_STEP = 1_200, (0.03, 0.3)
STRETCHES = 16  # in an update of the policy
MODEL_UPDATES, MODEL_BATCH, MODEL_RATE, LAST_MODEL_RATE = 3, 256, 0.005, 0.1  # the first, for each one of the policy
BUFFER_NUMBERS = 2**24
SHORTEST_BUFFER = 50_000  # steps; short runs all get this, so that a new budget needs no new program


@stored_as("plant", "replay", "actuation")
class Model(NamedTuple):
    plant: PlantModel
    replay: Replay
    actuation: Actuation | None

    def applied(self, obs: Array, output: Array) -> Array:
        return clip(self.actuation(obs, output) if self.actuation else output, -1.0, 1.0)


class SVG(ValueGradientAgent):
    """The policy of `apg` for any environment: it learns a model of the plant, and takes the gradient through that."""

    name: ClassVar[str] = "svg"
    usual_steps: ClassVar[int] = 40_000
    usual_lags: ClassVar[int] = 24  # a dead time that its model cannot span spoils the model
    noise_correlation: ClassVar[float] = 0.7
    last_noise: ClassVar[float] = 0.3  # the model goes on needing it

    noise: float = new_default(ValueGradientAgent, "noise", 0.4)
    smoothing: float = new_default(ValueGradientAgent, "smoothing", 0.2)
    lookahead: int = setting(
        128, checks.whole(2, 10_000), "Steps in a stretch, which is as far as a gradient goes back"
    )
    gain_margin: float = setting(0.25, checks.number(0, 0.9), "The share by which the model's gain may be out")
    warmup: int = setting(2_000, checks.whole(0), "Steps in which only the model learns")
    updates_per_step: float = by_task(
        checks.number(0.001, 10),
        "Updates for each environment step: 0.03 to 0.3, by the budget",
        static=True,
    )
    horizon: int = setting(128, checks.whole(1, 100_000), "Steps collected before their updates are made together")
    overlap: bool = setting(True, checks.flag, "Act on weights one rollout old, so acting and learning run at once")

    def played_again(self, state: State, real: Transition, gains: Array, noise: Array) -> Transition:
        """What would have happened in these stretches with the present policy, had the plant's gain been `gains`."""
        model, units, layout = state.model, state.units, state.units.layout
        plant, behaviour = model.plant, self.behaviour(state)
        real_causes = plant.causes(units, real.obs, model.applied(real.obs, real.action))
        surprises = changes_in(real, layout) - plant.change(plant.dynamics.network, real_causes, layout)
        is_action = np.ones(real_causes.shape[-1], bool)
        is_action[: layout.size] = action_features(layout.filters) if layout.filters else False

        def advance(obs: Array, now: tuple[Transition, Array, Array, Array]) -> tuple[Array, Tree]:
            step, causes, surprise, noise = now
            obs = jnp.where(step.episode_step[:, None] <= 0, step.obs, obs)
            output = self.output(behaviour, obs, noise)
            applied = model.applied(obs, output)
            causes += jnp.where(is_action[None], gains, 1) * (plant.causes(units, obs, applied) - causes)
            frame = layout.newest(obs) + plant.change(plant.dynamics.network, causes, layout) + surprise
            next_obs = layout.push(obs, applied, frame)
            return damped(next_obs, self.discount), (obs, output, applied, next_obs)

        _, played = jax.lax.scan(advance, real.obs[0], (real, real_causes, surprises, noise))
        obs, output, applied, next_obs = played
        reward = units.rewards.datum + plant.paid(plant.reward.network, units, obs, applied, next_obs)
        return real._replace(obs=obs, action=output, next_obs=next_obs, reward=reward * real.real)

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        units, measured = state.units.update(rollout, self.discount)
        model = state.model._replace(
            plant=state.model.plant.including(rollout, units.layout), replay=state.model.replay.add(measured)
        )
        state = state._replace(units=units, hazard=state.hazard.learn(units, rollout, key), model=model)
        due = phases.updates_by(step, 0, MODEL_UPDATES * self.updates_per_step)
        plant = jax.lax.fori_loop(
            model.plant.dynamics.updates, due, functools.partial(self._fit, state, step, key), model.plant
        )
        state = state._replace(model=model._replace(plant=plant))

        def improve(number: Array, learner: State) -> State:
            return self._improve(learner._replace(model=state.model), step, phases.block_key(key, ~number))._replace(
                model=None
            )

        due = phases.updates_by(step, self._first_step(rollout.reward.shape[1]), self.updates_per_step)
        return jax.lax.fori_loop(state.actor.updates, due, improve, state._replace(model=None))._replace(
            model=state.model
        )

    def _fit(self, state: State, step: Array, key: jax.Array, number: Array, plant: PlantModel) -> PlantModel:
        bits = jax.random.bits(phases.block_key(key, number + 1), (MODEL_BATCH,), jnp.uint32)
        batch = jax.tree.map(lambda x: x[0], state.model.replay.stretches(bits, 1))
        rate = MODEL_RATE * annealed(LAST_MODEL_RATE, self.anneal_steps, step)
        return plant.learn(state.units, batch, state.model.applied(batch.obs, batch.action), rate)

    def _improve(self, state: State, step: Array, key: jax.Array) -> State:
        real = state.model.replay.stretches(jax.random.bits(key, (STRETCHES,), jnp.uint32), self.lookahead)
        gains = 1 + self.gain_margin * np.linspace(-1, 1, STRETCHES, dtype=np.float32)[:, None]

        def objective(noise: Array) -> tuple[Array, Transition]:
            rollout = self.played_again(state, real, gains, noise)
            return self.objective(state, rollout), rollout

        gradient, rollout = jax.grad(objective, has_aux=True)(jnp.zeros_like(real.action))
        return self.improved(state, rollout._replace(extras={NOISE_GRADIENT: gradient}), step)

    def _first_step(self, num_envs: int) -> int:
        return max(self.warmup, self.lookahead * num_envs)

    # The rest of the Agent interface.

    def suited_to(self, task: Task) -> Self:
        updates_per_step = float(f"{np.clip(USUAL_UPDATES / task.steps, *UPDATES_PER_STEP):.1g}")
        return super().suited_to(task).with_defaults(updates_per_step=updates_per_step)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        layout, actions = task.layout, task.actions
        if layout.categories or layout.history > 1 or actions.unbounded():
            raise UpslopeError("svg needs real readings alone, limits on every action, and no history. Use sac or ppo.")
        steps = min(max(task.steps, SHORTEST_BUFFER), BUFFER_NUMBERS // layout.size)
        replay = Replay.empty(
            max(steps // task.num_envs, self.lookahead, self.horizon), task.num_envs, layout, actions.size
        )
        model = Model(PlantModel.empty(layout, actions.size, rng), replay, task.actuation)
        return super().init(task, rng)._replace(model=model)

    def steps_before_update(self, task: Task) -> int:
        rollout = self.horizon * task.num_envs
        return rollout * ceil_div(self._first_step(task.num_envs) + 2 * int(1 / self.updates_per_step + 1), rollout)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return super().diagnostics(state) | {"model_error": state.model.plant.error}
