"""What DQN, DDPG, TD3 and SAC share: their common settings, and the loop that feeds replayed batches to `update`."""

import abc
import math
from fractions import Fraction
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task, setting
from upslope.common import checks
from upslope.common.arrays import Array, Tree, computed_once
from upslope.data.replay import Batch, Replay
from upslope.data.transition import Transition
from upslope.data.units.rewards import RewardScale
from upslope.data.units.running import Units
from upslope.errors import UpslopeError
from upslope.nn import networks, value_scale
from upslope.nn.distributions import uniform_and_normal
from upslope.nn.layers import Network, Scale, forward
from upslope.nn.train_state import TrainState

# Drawing batches together saves kernel launches, while they still fit in a cache.
BATCHES_AT_ONCE, NUMBERS_AT_ONCE = 32, 2**18
VALUE_UNIT = np.float32(2)  # typical rewards to one unit of value
# The deployed networks average the last tenth of the updates, up to a thousand of them.
AVERAGE_SHARE, AVERAGE_UPDATES = 0.1, 1_000
IMAGE_BUFFER_BYTES = 2**31  # by default


class State(NamedTuple):
    nets: Tree  # the algorithm's own; has at least `critics` and `critic_loss`
    replay: Replay
    units: Units
    average: Tree  # of the acting network's recent weights, which smooths out the optimiser's jitter
    average_critics: Tree  # likewise, unless they are the acting network


class ReplayAgent(Agent):
    normals_per_sample: ClassVar[int] = 0  # how many draws `update` needs, in the shape of the batch's actions

    discount: float = setting(0.99, checks.fraction, "Weight of the next step's value")
    learning_rate: float = setting(1e-3, checks.number(0), "Adam's step size")
    hidden: tuple[int, ...] = setting((64, 64), checks.widths, "Widths of the hidden layers")
    filters: tuple[int, ...] = setting(networks.FILTERS, checks.widths, "Images: filters in each convolution")
    layer_norm: bool | str = setting(
        False, networks.normalised_layers, "Normalise the critics' hidden layers: true, false or last"
    )
    batch_size: int = setting(128, checks.whole(1, 65_536), "Transitions in an update")
    buffer_size: int | None = setting(
        None, checks.optional(checks.whole(1)), "Transitions kept for replay: a million, or 2 GB of images"
    )
    warmup: int = setting(256, checks.whole(0), "Steps of uniformly random actions before learning starts")
    updates_per_step: float = setting(1.0, checks.number(0.001, 1000), "Updates for each environment step", static=True)
    n_step: int = setting(1, checks.whole(1, 100), "Rewards summed before bootstrapping")
    target_rate: float = setting(0.01, checks.fraction, "How far target networks move in an update (τ)")
    horizon: int = setting(32, checks.whole(1, 100_000), "Steps collected between bouts of updates")
    overlap: bool = setting(True, checks.flag, "Act on weights one bout old, so acting and learning run at once")
    normalise: bool = setting(True, checks.flag, "Adapt to the units and range of observations and rewards")
    clip_rewards: bool = setting(False, checks.flag, "Learn from the sign of each reward, as is usual for Atari")
    critic: networks.Factory | None = setting(None, networks.factory, "Builds your own critic module")

    # What each algorithm adds.

    @abc.abstractmethod
    def init_nets(self, task: Task, rng: np.random.Generator) -> Tree: ...

    @abc.abstractmethod
    def acting(self, nets: Tree) -> TrainState:
        """The network that chooses actions."""

    @abc.abstractmethod
    def update(self, nets: Tree, batch: Batch, normal: Array) -> Tree:
        """One gradient step. With prioritised replay, it leaves the batch's new priorities in `nets.priorities`."""

    def new_replay(self, task: Task, rows: int) -> Replay:
        return Replay.empty(rows, task.num_envs, task.layout, task.actions.size, task.actions.options)

    def weigh(self, batches: Batch, step: Array) -> Array:
        """The weight of each sample in [batches, samples]."""
        return batches.weight

    # Their networks.

    def new_network(self, role: str, task: Task, extra_inputs: int, outputs: int, rng: np.random.Generator) -> Network:
        layer_norm = role == "critic" and self.layer_norm
        design = networks.Design(self.hidden, layout=task.layout, filters=self.filters, layer_norm=layer_norm)
        return networks.build(getattr(self, role), role, design, task.layout.feature_size + extra_inputs, outputs, rng)

    @property
    def scale(self) -> value_scale.ValueScale:
        return value_scale.ValueScale(wide=self.normalise)

    def reward_scale(self, units: Units) -> RewardScale:
        return units.scale._replace(unit=VALUE_UNIT * units.scale.unit) if self.normalise else units.scale

    def in_reward_units(self, state: State) -> Network:
        """The layers from a critic's output to a value, less the offset."""
        return (*self.scale.layers(), Scale(self.reward_scale(state.units).unit))

    # The Agent interface.

    def suited_to(self, task: Task) -> Self:
        return self.filled(buffer_size=min(1_000_000, IMAGE_BUFFER_BYTES // max(1, task.layout.pixels)))

    def init(self, task: Task, rng: np.random.Generator) -> State:
        assert self.buffer_size is not None
        if self.buffer_size < self.horizon * task.num_envs:
            raise UpslopeError(f"buffer_size must hold one rollout: {self.horizon * task.num_envs:,} steps.")
        replay, nets = (
            self.new_replay(task, min(self.buffer_size, task.steps) // task.num_envs),
            self.init_nets(task, rng),
        )
        acting, units = self.acting(nets), Units.empty(task.layout, task.num_envs)
        return State(nets, replay, units, acting.weights, None if acting is nets.critics else nets.critics.weights)

    def steps_before_update(self, task: Task) -> int:
        rollout = self.horizon * task.num_envs
        return math.ceil((self.warmup + math.ceil(1 / self.updates_per_step)) / rollout) * rollout

    def behaviour(self, state: State) -> Network:
        return (*state.units.features(self.normalise), *self.acting(state.nets).network)

    def learn(self, state: State, rollout: Transition, step: Array, key: Array) -> State:
        if self.clip_rewards:
            rollout = rollout._replace(reward=jnp.sign(rollout.reward))
        units, rollout = state.units.update(rollout, self.discount) if self.normalise else (state.units, rollout)
        replay = state.replay.add(rollout)
        # Counted in whole numbers, so that a fractional rate neither drifts nor depends on the chunking.
        share, per = Fraction(self.updates_per_step).limit_denominator(1000).as_integer_ratio()
        rounds, rest = jnp.divmod(jnp.maximum(step - self.warmup, 0), per)
        updates = rounds * share + rest * share // per - state.nets.critics.updates
        room = max(1, NUMBERS_AT_ONCE // (self.batch_size * replay.layout.feature_size))
        at_once = min(BATCHES_AT_ONCE, room, -(-rollout.reward.size * share // per))

        def run_block(block: Array, carry: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
            current = replay._replace(priorities=carry[1])
            batches, normal = self._draw(current, units, jax.random.fold_in(key, block), at_once, step)

            def run_update(i: Array, carry: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
                batch, priorities = jax.tree.map(lambda x: x[i], batches), carry[1]
                nets = self.update(carry[0], batch, normal[i])
                return nets, priorities and priorities.set(batch.place, nets.priorities)

            if at_once == 1:
                return run_update(0, carry)
            return jax.lax.fori_loop(0, jnp.minimum(at_once, updates - block * at_once), run_update, carry)

        nets, priorities = jax.lax.fori_loop(0, -(-updates // at_once), run_block, (state.nets, replay.priorities))
        window = jnp.minimum(AVERAGE_UPDATES, AVERAGE_SHARE * nets.critics.updates)
        rate = jnp.minimum(1, updates / jnp.maximum(window, 1))
        average = self.acting(nets).pull(state.average, rate)
        average_critics = None if state.average_critics is None else nets.critics.pull(state.average_critics, rate)
        return State(nets, replay._replace(priorities=priorities), units, average, average_critics)

    def _draw(self, replay: Replay, units: Units, key: Array, count: int, step: Array) -> tuple[Batch, Array]:
        """`count` batches in the networks' units, and the noise for their updates."""
        # Every call of the generator adds to the time to compile, so one call serves both purposes.
        size, features = replay.rows.action.shape[-1], units.features(self.normalise)
        bits = jax.random.bits(key, (count, 1 + self.normals_per_sample * size, self.batch_size), jnp.uint32)
        raw = replay.sample(bits[:, 0].ravel(), self.n_step, self.discount, self.reward_scale(units))
        if replay.images:
            raw = computed_once(raw)
        obs = forward(features, raw.obs)
        scaled = raw._replace(
            obs=obs,
            weight=raw.weight * units.weight(obs) if self.normalise and not replay.images else raw.weight,
            largest_error=jnp.full_like(raw.reward, units.largest_error),
            next_obs=forward(features, raw.next_obs),
        )
        batches = jax.tree.map(lambda x: x.reshape(count, self.batch_size, *x.shape[1:]), scaled)
        normal = uniform_and_normal(bits[:, 1:].reshape(count, self.normals_per_sample, self.batch_size, size))[1]
        return batches._replace(weight=self.weigh(batches, step)), normal

    def diagnostics(self, state: State) -> dict[str, Array]:
        return {"updates": state.nets.critics.updates, "critic_loss": state.nets.critic_loss}
