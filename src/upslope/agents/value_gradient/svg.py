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
from upslope.agents.value_gradient.margins import Margins
from upslope.agents.value_gradient.plant_model import PlantModel, changes_in, with_other_set_points
from upslope.common import checks
from upslope.common.arrays import Array, NumpyArray, Tree, ceil_div, clip, row
from upslope.data.replay import Replay
from upslope.data.transition import NOISE_GRADIENT, Transition
from upslope.errors import UpslopeError
from upslope.nn.actuation import Actuation
from upslope.nn.damping import damped
from upslope.nn.distributions import uniform_and_normal
from upslope.nn.features import measurements
from upslope.spaces.layout import ObservationLayout
from upslope.storage.names import stored_as

# A small budget and the usual one, and what each gets. Few steps give a model that is too rough to settle finely by.
BUDGETS, UPDATES, SMOOTHINGS, OFFSET_PRICES = (10_000, 40_000), (2_000, 1_200), (0.01, 0.1), (0.25, 0.1)
SMOOTHING_AT_LIMITS = 0.03  # a loop that may not overshoot needs its actuator more
UPDATES_PER_STEP = (0.03, 0.3)
LARGEST_SAY = 5.0
STRETCHES = 16  # in an update of the policy
WEAKEST = 0.25  # the most gain margin downwards; a weak plant is only slow, where a strong one oscillates
MODEL_UPDATES, MODEL_BATCH, MODEL_RATE, LAST_MODEL_RATE = 3, 256, 0.005, 0.1  # the first, for each one of the policy
FIDGET = 10.0  # the price of small moves at rest, in typical rewards, for each unit of `smoothing`
SMALL_MOVE = 0.05  # of a half range
SMALL_OFFSET, REST = 0.02, 0.05  # deviations of the error; the plant is at rest within the second
BUFFER_NUMBERS = 2**24
SHORTEST_BUFFER = 50_000  # steps; short runs all get this, so that a new budget needs no new program


@stored_as("plant", "replay", "actuation")
class Model(NamedTuple):
    plant: PlantModel
    replay: Replay
    actuation: Actuation | None

    def applied(self, obs: Array, output: Array) -> Array:
        return clip(self.actuation(obs, output) if self.actuation else output, -1.0, 1.0)

    def really_applied(self, step: Transition, layout: ObservationLayout) -> Array:
        """Another controller may have overruled the agent, by an action that no output gives."""
        return layout.filters.last_action(step.next_obs) if layout.filters else self.applied(step.obs, step.action)


class SVG(ValueGradientAgent):
    """The policy of `apg` for any environment: it learns a model of the plant, and takes the gradient through that."""

    name: ClassVar[str] = "svg"
    off_policy: ClassVar[bool] = True
    usual_steps: ClassVar[int] = 40_000
    usual_lags: ClassVar[int] = 24  # a dead time that its model cannot span spoils the model
    noise_correlation: ClassVar[float] = 0.7
    last_noise: ClassVar[float] = 0.3  # the model goes on needing it

    noise: float = new_default(ValueGradientAgent, "noise", 0.25)
    smoothing: float = by_task(checks.number(0), "The price of moving an actuator: 0.01 to 0.1, by the budget")
    offset_price: float = by_task(checks.number(0), "The price of small tracking errors: 0.25 to 0.1, by the budget")
    # With equal says, the many stretches at rest would outvote the few that hold most of the cost.
    largest_say: float = new_default(ValueGradientAgent, "largest_say", LARGEST_SAY)
    lookahead: int = setting(
        128, checks.whole(2, 10_000), "Steps in a stretch, which is as far as a gradient goes back"
    )
    gain_margin: float = setting(0.25, checks.number(0, 3), "The share by which the model's gain may be out")
    delay_margin: int = setting(0, checks.whole(0, 100), "The steps by which its dead time may be out")
    uses_dead_time: bool = setting(False, checks.flag, "Build into its model any that a supervised run finds")
    doubts_rewards: bool = setting(False, checks.flag, "Take a foretold reward above any that was seen as a loss")
    hugs_limits: bool = setting(False, checks.flag, "Trust its model enough to keep only the margin that noise needs")
    warmup: int = setting(2_000, checks.whole(0), "Steps in which only the model learns")
    updates_per_step: float = by_task(
        checks.number(0.001, 10),
        "Updates for each environment step: 0.03 to 0.3, by the budget",
        static=True,
    )
    horizon: int = setting(128, checks.whole(1, 100_000), "Steps collected before their updates are made together")
    overlap: bool = setting(True, checks.flag, "Act on weights one rollout old, so acting and learning run at once")

    def objective(self, state: State, rollout: Transition) -> Array:
        """A return hardly feels what happens at rest, so as training ends, small moves and errors there are priced."""
        units, plain = state.units, super().objective(state, rollout)
        if not (count := len(units.layout.filters.tracked) if units.layout.filters else 0):
            return plain
        spread = row(jnp.sqrt(units.obs.variance[-count:]), rollout.obs)
        errors = jnp.abs(measurements(units.layout, rollout.next_obs)[..., -count:]) / jnp.where(spread > 0, spread, 1)
        at_rest = jax.lax.stop_gradient(1 / (1 + (errors.max(-1) / REST) ** 2))
        fidget = self.smoothing * FIDGET * at_rest * jnp.log1p(rollout.moves(units.layout) / SMALL_MOVE).mean(-1)
        offset = self.offset_price * jnp.log1p(errors / SMALL_OFFSET).mean(-1)
        return plain - state.progress**2 * units.scale.unit * (fidget + offset).sum()

    def played_again(self, state: State, real: Transition, gains: Array, shifts: Array, noise: Array) -> Transition:
        """What would have happened in these stretches with the present policy, had the plant's gain been `gains`."""
        model, units, layout = state.model, state.units, state.units.layout
        plant, behaviour = model.plant, self.behaviour(state)
        real_causes = plant.causes(units, real.obs, model.really_applied(real, layout))
        surprises = changes_in(real, layout) - plant.change(plant.dynamics.network, real_causes, layout)

        # In an order of their own, so that long delays meet both high gains and low ones.
        spread = np.linspace(-self.delay_margin, self.delay_margin, STRETCHES).round().astype(int)
        delays = np.random.default_rng(0).permutation(spread) if self.delay_margin else None
        real_obs = with_other_set_points(real.obs, units, shifts[None])
        if state.margins:
            real_obs = state.margins.towards_limits(real.obs, real_obs, layout)

        def advance(obs: Array, now: tuple[Transition, Array, Array, Array]) -> tuple[Array, Tree]:
            step, causes, surprise, noise = now
            obs = jnp.where(step.episode_step[:, None] <= 0, step.obs, obs)
            output = self.output(behaviour, obs, noise)
            applied = model.applied(obs, output)
            causes = plant.causes_at_gain(units, obs, applied, causes, gains, delays)
            frame = layout.newest(obs) + plant.change(plant.dynamics.network, causes, layout) + surprise
            next_obs = layout.push(obs, applied, frame)
            return damped(next_obs, self.discount), (obs, output, applied, next_obs)

        _, played = jax.lax.scan(advance, real_obs[0], (real._replace(obs=real_obs), real_causes, surprises, noise))
        obs, output, applied, next_obs = played
        paid = plant.paid(plant.reward.network, units, obs, applied, next_obs)
        if self.doubts_rewards:
            # If the plant never overshot, the model would promise more and more for going on in the same direction.
            paid = jnp.where(real.terminated, paid, units.rewards.best - jnp.abs(units.rewards.best - paid))
        reward = units.rewards.datum + paid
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
        lesson = state.units, batch, state.model.really_applied(batch, state.units.layout), rate
        return plant.learn_dynamics(*lesson).learn_reward(*lesson)

    def _improve(self, state: State, step: Array, key: jax.Array) -> State:
        bits = jax.random.bits(key, (STRETCHES, 1 + state.units.layout.reals), jnp.uint32)
        # A start from cold is often the largest step that a plant takes, and yet rare among stretches. So those that
        # rehearse a limit at a high gain begin with one.
        number = np.arange(STRETCHES)
        opening = (number % 2 == 0) & (number >= STRETCHES // 2) if state.margins else None
        shifts, newest = uniform_and_normal(bits[:, 1:])[0], None
        if self.hugs_limits and state.margins:
            # Far from the real steps, the model's errors would pass for noise. So it ends on those most like its own.
            shifts, newest = shifts * (1 - state.progress), 1 - state.progress / 2
        real = state.model.replay.stretches(bits[:, 0], self.lookahead, opening, newest)
        gains = jnp.geomspace(1 / (1 + jnp.minimum(self.gain_margin, WEAKEST)), 1 + self.gain_margin, STRETCHES)[
            :, None
        ]

        def objective(noise: Array) -> tuple[Array, Transition]:
            rollout = self.played_again(state, real, gains, shifts, noise)
            return self.objective(state, rollout), rollout

        gradient, rollout = jax.grad(objective, has_aux=True)(jnp.zeros_like(real.action))
        return self.improved(state, rollout._replace(extras={NOISE_GRADIENT: gradient}), step)

    def _first_step(self, num_envs: int) -> int:
        return max(self.warmup, self.lookahead * num_envs)

    # The rest of the Agent interface.

    def suited_to(self, task: Task) -> Self:
        updates, smoothing, offset_price = (
            float(np.interp(task.steps, BUDGETS, values)) for values in (UPDATES, SMOOTHINGS, OFFSET_PRICES)
        )
        updates_per_step = float(f"{np.clip(updates / task.steps, *UPDATES_PER_STEP):.1g}")
        if task.limits is not None:
            smoothing = min(smoothing, SMOOTHING_AT_LIMITS)
        prices = {"smoothing": round(smoothing, 2), "offset_price": round(offset_price, 2)}
        return super().suited_to(task).with_defaults(updates_per_step=updates_per_step, **prices)

    def init(self, task: Task, rng: np.random.Generator) -> State:
        layout, actions = task.layout, task.actions
        if layout.categories or layout.history > 1 or actions.unbounded():
            raise UpslopeError("svg needs real readings alone, limits on every action, and no history. Use sac or ppo.")
        steps = min(max(task.steps, SHORTEST_BUFFER), BUFFER_NUMBERS // layout.size)
        replay = Replay.empty(
            max(steps // task.num_envs, self.lookahead, self.horizon), task.num_envs, layout, actions.size
        )
        waits = np.zeros(actions.size, np.float32) if self.uses_dead_time and layout.filters else None
        model = Model(PlantModel.empty(layout, actions.size, rng)._replace(waits=waits), replay, task.actuation)
        margins = None if task.limits is None else Margins.empty(layout.reals, self.hugs_limits)
        return super().init(task, rng)._replace(model=model, margins=margins)

    def with_dead_times(self, state: State, waits: NumpyArray) -> State:
        if state.model.plant.waits is None or not (filters := state.units.layout.filters):
            return state
        plant = state.model.plant._replace(waits=np.minimum(waits, filters.lags))
        return state._replace(model=state.model._replace(plant=plant))

    def steps_before_update(self, task: Task) -> int:
        rollout = self.horizon * task.num_envs
        return rollout * ceil_div(self._first_step(task.num_envs) + 2 * int(1 / self.updates_per_step + 1), rollout)

    def diagnostics(self, state: State) -> dict[str, Array]:
        return super().diagnostics(state) | {"model_error": state.model.plant.error}
