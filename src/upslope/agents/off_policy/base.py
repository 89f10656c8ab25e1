"""What DQN, DDPG, TD3 and SAC share: their common settings, and the loop that feeds replayed batches to `update`."""

import abc
import math
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.off_policy import phases
from upslope.agents.settings import by_task, setting
from upslope.common import checks
from upslope.common.arrays import Array, Scalar, Tree, ceil_div, computed_once, library
from upslope.data.hindsight import Goals, Hindsight
from upslope.data.priorities import Priorities
from upslope.data.replay import Batch, Replay
from upslope.data.transition import Transition
from upslope.data.units.prizes import Prizes
from upslope.data.units.rewards import RewardScale
from upslope.data.units.running import Units
from upslope.errors import UpslopeError
from upslope.nn import networks as nn
from upslope.nn.distributions import uniform_and_normal
from upslope.nn.layers import Network, Scale, forward
from upslope.nn.params import Params
from upslope.nn.train_state import TrainState, soft_update
from upslope.nn.value_scale import ValueScale
from upslope.storage.names import stored_as

DISCOUNT, HINDSIGHT = 0.99, 0.8
VALUE_UNIT = 2.0  # typical rewards to one unit of value
# The deployed networks average the last tenth of the updates, up to a thousand of them.
AVERAGE_SHARE, AVERAGE_UPDATES = 0.1, 1_000
IMAGE_BUFFER_BYTES = 2**31  # by default
BUFFER_NUMBERS = (600_000, 2**26)  # for a short run, and for most others


@stored_as("networks", "replay", "units", "average", "average_critics", "prizes", "goals")
class State(NamedTuple):
    networks: Tree  # the algorithm's own, with its critics' TrainState as `critics`
    replay: Replay
    units: Units
    average: Params  # of the acting network's recent weights, which smooths out the optimiser's jitter
    average_critics: Params | None  # likewise, unless they are the acting network
    prizes: Prizes | None = None  # if it is patient
    goals: Goals | None = None  # with hindsight


class ReplayAgent(Agent):
    off_policy: ClassVar[bool] = True
    normals_per_sample: ClassVar[int] = 0  # how many draws `update` needs, in the shape of the batch's actions

    discount: float = by_task(checks.fraction, "Weight of the next step's value: 0.99")
    patient: bool | None = setting(
        None, checks.optional(checks.flag), "Raise that while large rewards are rare and late: unless it is given"
    )
    hindsight: float = by_task(
        checks.fraction, "The share of samples whose goal becomes one that was reached: 0.8, given goals", static=True
    )
    learning_rate: float = setting(1e-3, checks.number(0), "Adam's step size")
    hidden: tuple[int, ...] = setting((64, 64), checks.widths, "Widths of the hidden layers")
    filters: tuple[int, ...] = setting(nn.FILTERS, checks.widths, "Images: filters in each convolution")
    layer_norm: bool | str = setting(
        False, nn.check_layer_norm, "Normalise the critics' hidden layers: true, false or last"
    )
    batch_size: int = setting(128, checks.whole(1, 65_536), "Transitions in an update")
    buffer_size: int | None = setting(
        None, checks.optional(checks.whole(1)), "Transitions kept for replay: a million, or 2 GB of images"
    )
    warmup: int = setting(256, checks.whole(0), "Steps of uniformly random actions before learning starts")
    updates_per_step: float = setting(1.0, checks.number(0.001, 1000), "Updates for each environment step", static=True)
    n_step: int = setting(1, checks.whole(1, 100), "Rewards summed before bootstrapping")
    target_rate: float = setting(0.01, checks.fraction, "How far target networks move in an update (τ)")
    horizon: int = setting(32, checks.whole(1, 100_000), "Steps collected before their updates are made together")
    overlap: bool = setting(True, checks.flag, "Act on weights one rollout old, so acting and learning run at once")
    normalise: bool = setting(True, checks.flag, "Adapt to the units and range of observations and rewards")
    clip_rewards: bool = setting(False, checks.flag, "Learn from the sign of each reward, as is usual for Atari")
    critic: nn.Factory | None = setting(None, nn.check_factory, "Builds your own critic module")

    # What each algorithm adds.

    @abc.abstractmethod
    def init_networks(self, task: Task, rng: np.random.Generator) -> Tree: ...

    @abc.abstractmethod
    def acting(self, networks: Tree) -> TrainState:
        """The network that chooses actions."""

    @abc.abstractmethod
    def update(self, networks: Tree, batch: Batch, normal: Array) -> Tree:
        """One gradient step. With prioritised replay, it leaves the batch's new priorities in `networks.priorities`."""

    def new_replay(self, task: Task, rows: int) -> Replay:
        return Replay.empty(rows, task.num_envs, task.layout, task.actions.size, task.actions.options)

    def sample_weights(self, batches: Batch, step: Array) -> Array:
        """The weight of each sample in [batches, samples]."""
        return batches.weight

    def with_bonus(self, samples: Batch, units: Units, step: Array) -> Array:
        """The rewards to learn from."""
        return samples.reward

    # The loop.

    def learn(self, state: State, rollout: Transition, step: Array, key: jax.Array) -> State:
        if self.clip_rewards:
            rollout = rollout.with_clipped_rewards()
        discount = self._discount(state)
        if self.normalise:
            state, rollout = self._measured(state, rollout, discount)
        replay = state.replay.add(rollout)
        updates = phases.updates_by(step, self.warmup, self.updates_per_step) - state.networks.critics.updates
        numbers = self.batch_size * replay.layout.feature_size
        at_once = phases.batches_at_once(rollout.reward.size, self.updates_per_step, numbers)

        def draw(carry: tuple[Tree, Priorities | None], number: Array) -> tuple[Batch, Array]:
            current = replay._replace(priorities=carry[1])
            return self._draw(state._replace(replay=current), discount, phases.block_key(key, number), at_once, step)

        def update(carry: tuple[Tree, Priorities | None], drawn: tuple[Batch, Array]) -> tuple[Tree, Priorities | None]:
            (networks, priorities), (batch, normal) = carry, drawn
            networks = self.update(networks, batch, normal)
            if priorities is not None and batch.place is not None:
                priorities = priorities.set(batch.place, networks.priorities)
            return networks, priorities

        networks, priorities = phases.update_phase(updates, at_once, draw, update, (state.networks, replay.priorities))
        state = state._replace(networks=networks, replay=replay._replace(priorities=priorities))
        return self._averaged(state, updates)

    def _discount(self, state: State) -> Scalar:
        return state.prizes.discount(self.discount, state.units.rewards) if state.prizes else self.discount

    def _measured(self, state: State, rollout: Transition, discount: Scalar) -> tuple[State, Transition]:
        units, rollout = state.units.update(rollout, discount)
        if goals := state.goals:  # a goal may never have been reached, and yet hindsight reaches one often
            on_target = rollout.reward + goals.gain(rollout.next_obs, goals.reached(rollout.next_obs))
            units = units.including(on_target, rollout.real, discount)
        return state._replace(units=units, prizes=state.prizes and state.prizes.update(rollout, units.rewards)), rollout

    def _draw(self, state: State, discount: Scalar, key: jax.Array, count: int, step: Array) -> tuple[Batch, Array]:
        """`count` batches in the networks' units, and the noise for their updates."""
        replay, units, goals = state.replay, state.units, state.goals
        action_size, features = replay.rows.action.shape[-1], units.features(self.normalise)
        # Every call of the generator adds to the time to compile, so one call serves all purposes.
        normals = self.normals_per_sample * action_size
        bits = jax.random.bits(key, (count, 1 + normals + bool(goals), self.batch_size), jnp.uint32)
        hindsight = Hindsight.drawn(goals, self.hindsight, bits[:, -1].ravel()) if goals else None
        raw = replay.sample(bits[:, 0].ravel(), self.n_step, discount, self.reward_scale(units), hindsight)
        if replay.images:
            raw = computed_once(raw)
        obs = forward(features, raw.obs)
        scaled = raw._replace(
            obs=obs,
            next_obs=forward(features, raw.next_obs),
            weight=raw.weight * units.sample_weight(obs) if self.normalise and not replay.images else raw.weight,
            largest_error=jnp.full_like(raw.reward, units.largest_error),
            largest_reward=jnp.full_like(raw.reward, self.largest_reward(units)),
        )
        scaled = scaled._replace(reward=self.with_bonus(scaled, units, step))
        batches = jax.tree.map(lambda x: x.reshape(count, self.batch_size, *x.shape[1:]), scaled)
        noise_bits = bits[:, 1 : 1 + normals].reshape(count, self.normals_per_sample, self.batch_size, action_size)
        _, normal = uniform_and_normal(noise_bits)
        return batches._replace(weight=self.sample_weights(batches, step)), normal

    def _averaged(self, state: State, updates: Array) -> State:
        critics = state.networks.critics
        window = jnp.minimum(AVERAGE_UPDATES, AVERAGE_SHARE * critics.updates)
        rate = jnp.minimum(1, updates / jnp.maximum(window, 1))
        state = state._replace(average=soft_update(state.average, self.acting(state.networks).params, rate))
        if state.average_critics is None:
            return state
        return state._replace(average_critics=soft_update(state.average_critics, critics.params, rate))

    # Networks and their units.

    def new_network(self, role: str, task: Task, extra_inputs: int, outputs: int, rng: np.random.Generator) -> Network:
        """`role` is the setting that may hold the user's own: "actor" or "critic"."""
        layer_norm = self.layer_norm if role == "critic" else False
        design = nn.Architecture(self.hidden, layout=task.layout, filters=self.filters, layer_norm=layer_norm)
        return nn.build(getattr(self, role), role, design, task.layout.feature_size + extra_inputs, outputs, rng)

    @property
    def value_scale(self) -> ValueScale:
        return ValueScale(wide=self.normalise)

    def reward_scale(self, units: Units) -> RewardScale:
        return units.scale._replace(unit=VALUE_UNIT * units.scale.unit) if self.normalise else units.scale

    def largest_reward(self, units: Units) -> Array:
        return (units.blow_ups.largest_jump + library(units.scale.unit).abs(units.scale.forfeit)) / self.reward_scale(
            units
        ).unit

    def in_reward_units(self, state: State) -> Network:
        """The layers from a critic's output to a value, less the offset."""
        return (*self.value_scale.layers(), Scale(self.reward_scale(state.units).unit))

    # The rest of the Agent interface.

    def suited_to(self, task: Task) -> Self:
        return self.with_defaults(
            discount=DISCOUNT,
            patient=self.discount is None and self.normalise,
            hindsight=HINDSIGHT if task.goals else 0.0,
            buffer_size=min(1_000_000, IMAGE_BUFFER_BYTES // max(1, task.layout.pixels)),
        )

    def init(self, task: Task, rng: np.random.Generator) -> State:
        assert self.buffer_size is not None
        if self.buffer_size < self.horizon * task.num_envs:
            raise UpslopeError(f"buffer_size must hold one rollout: {self.horizon * task.num_envs:,} steps.")
        # The buffer's length is compiled in. It has two usual ones, so a new budget seldom needs a new program.
        width = 2 * task.layout.frame_size + task.actions.outputs + 2
        usual = (numbers // width for numbers in (BUFFER_NUMBERS[:1] if task.is_one_of_many else BUFFER_NUMBERS))
        length = next((length for length in usual if length >= task.steps), task.steps)
        replay = self.new_replay(task, min(self.buffer_size, length) // task.num_envs)
        networks = self.init_networks(task, rng)
        acting = self.acting(networks)
        average_critics = None if acting is networks.critics else networks.critics.params
        units, prizes = Units.empty(task.layout, task.num_envs), Prizes() if self.patient else None
        return State(
            networks, replay, units, acting.params, average_critics, prizes, task.goals if self.hindsight else None
        )

    def steps_before_update(self, task: Task) -> int:
        rollout = self.horizon * task.num_envs
        return rollout * ceil_div(self.warmup + math.ceil(1 / self.updates_per_step), rollout)

    def behaviour(self, state: State) -> Network:
        return (*state.units.features(self.normalise), *self.acting(state.networks).network)

    def diagnostics(self, state: State) -> dict[str, Array]:
        found = {"updates": state.networks.critics.updates, "critic_loss": state.networks.critics.loss}
        return found | ({"discount": state.prizes.discount(self.discount, state.units.rewards)} if state.prizes else {})
