"""What DDPG, TD3 and SAC share: their common settings, and the loop that feeds replayed batches to `update`."""

import abc
import math
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.base import Agent, Task, setting
from upslope.errors import UpslopeError
from upslope.parts import checks, critics, networks
from upslope.parts.arrays import Array, Tree, library
from upslope.parts.distributions import uniform_and_normal
from upslope.parts.layers import Heads, Network, Scale, forward
from upslope.parts.learner import Learner
from upslope.parts.replay import Batch, Replay
from upslope.parts.transition import Transition
from upslope.parts.units import Units, attention

BATCHES_AT_ONCE = 32  # drawing batches together saves kernel launches; the limit bounds their memory
VALUE_UNIT = np.float32(2)  # typical rewards to one unit of value
# The deployed actor averages the last tenth of the updates, up to a thousand of them.
AVERAGE_SHARE, AVERAGE_UPDATES = 0.1, 1_000


class State(NamedTuple):
    nets: Tree  # the algorithm's own; has at least `actor` and `critics`
    replay: Replay
    units: Units
    average: Array  # of the actor's recent weights, which smooths out the optimiser's jitter


class ReplayAgent(Agent):
    discount: float = setting(0.99, checks.fraction, "Weight of the next step's value")
    learning_rate: float = setting(1e-3, checks.number(0), "Adam's step size")
    hidden: tuple[int, ...] = setting((64, 64), checks.widths, "Widths of the hidden layers")
    batch_size: int = setting(128, checks.whole(1, 65_536), "Transitions in an update")
    buffer_size: int = setting(1_000_000, checks.whole(1), "Transitions kept for replay")
    warmup: int = setting(256, checks.whole(0), "Steps of uniformly random actions before learning starts")
    updates_per_step: float = setting(1.0, checks.number(0.001, 1000), "Updates for each environment step", static=True)
    n_step: int = setting(1, checks.whole(1, 100), "Rewards summed before bootstrapping")
    target_rate: float = setting(0.01, checks.fraction, "How far target networks move in an update (τ)")
    horizon: int = setting(32, checks.whole(1, 100_000), "Steps collected between bouts of updates")
    overlap: bool = setting(True, checks.flag, "Act on weights one bout old, so acting and learning run at once")
    normalise: bool = setting(True, checks.flag, "Adapt to the units and range of observations and rewards")
    actor: networks.Factory | None = setting(None, networks.factory, "Builds your own actor module")
    critic: networks.Factory | None = setting(None, networks.factory, "Builds your own critic module")

    # What each algorithm adds.

    @abc.abstractmethod
    def init_nets(self, task: Task, rng: np.random.Generator) -> Tree: ...

    @abc.abstractmethod
    def explore(self, output: Array, memory: Array, normal: Array) -> tuple[Array, Array]:
        """An action from the actor's output, and the next memory."""

    @abc.abstractmethod
    def update(self, nets: Tree, batch: Batch, normal: Array) -> Tree:
        """One gradient step. `normal` holds two standard normal draws in the shape of the batch's actions."""

    def greedy(self, actor: Network, action_size: int) -> Network:
        """The network from features to the action to deploy."""
        return actor

    # Their networks.

    def new_actor(self, task: Task, rng: np.random.Generator, outputs: int) -> Network:
        return networks.build(self.actor, "actor", task.observations.size, self.hidden, outputs, rng)

    def new_critics(self, task: Task, rng: np.random.Generator, count: int) -> Learner:
        inputs = task.observations.size + task.actions.size
        return Learner.of([networks.build(self.critic, "critic", inputs, self.hidden, 1, rng) for _ in range(count)])

    @property
    def scale(self) -> critics.ValueScale:
        return critics.ValueScale(wide=self.normalise)

    def fit_critics(self, learner: Learner, batch: Batch, target: Array) -> tuple[Learner, Array]:
        """One step of regressing every critic's Q(s, a) on `target`."""

        def loss(members: list[Network]) -> Array:
            errors = [self.scale.squared_error(z, target) for z in critics.outputs(members, batch.obs, batch.action)]
            return (batch.weight * sum(errors)).mean()

        return learner.minimise(loss, self.learning_rate)

    def _features(self, units: Units) -> Network:
        return units.features() if self.normalise else ()

    def _value_unit(self, units: Units) -> Array:
        return VALUE_UNIT * units.reward_size() if self.normalise else np.float32(1)

    # The Agent interface.

    def init(self, task: Task, rng: np.random.Generator) -> State:
        if unbounded := task.actions.unbounded():
            raise UpslopeError(
                f"{self.name} needs limits on every action, but action dimension {unbounded[0]} has none. "
                f"Give the action space a finite low and high."
            )
        if self.buffer_size < self.horizon * task.num_envs:
            raise UpslopeError(f"buffer_size must hold one rollout: {self.horizon * task.num_envs:,} steps.")
        rows = min(self.buffer_size, task.steps) // task.num_envs
        replay = Replay.empty(rows, task.num_envs, task.observations.size, task.actions.size)
        nets = self.init_nets(task, rng)
        return State(nets, replay, Units.empty(task.observations.size), nets.actor.weights)

    def steps_before_update(self, task: Task) -> int:
        rollout = self.horizon * task.num_envs
        return math.ceil((self.warmup + math.ceil(1 / self.updates_per_step)) / rollout) * rollout

    def behaviour(self, state: State) -> Network:
        return (*self._features(state.units), *state.nets.actor.network)

    def randomness(self, key: Array, shape: tuple[int, int]) -> Array:
        # Warm-up uses the uniform number and exploration the normal one, so they can share their bits.
        return jnp.stack(uniform_and_normal(jax.random.bits(key, shape, jnp.uint32)))

    def act(self, behaviour: Network, memory: Array, obs: Array, draws: Array, step: Array) -> tuple[Array, Array]:
        action, memory = self.explore(forward(behaviour, obs), memory, draws[1])
        return library(obs).where(step < self.warmup, draws[0], action), memory

    def learn(self, state: State, rollout: Transition, step: Array, key: Array) -> State:
        replay, units = state.replay.add(rollout), state.units.update(rollout)
        # Counted in whole numbers, so that a fractional rate neither drifts nor depends on the chunking.
        share, per = Fraction(self.updates_per_step).limit_denominator(1000).as_integer_ratio()
        rounds, rest = jnp.divmod(jnp.maximum(step - self.warmup, 0), per)
        updates = rounds * share + rest * share // per - state.nets.critics.updates
        at_once = min(BATCHES_AT_ONCE, rollout.reward.size)

        def run_block(block: Array, nets: Tree) -> Tree:
            batches, normal = self._draw(replay, units, jax.random.fold_in(key, block), at_once)

            def run_update(i: Array, nets: Tree) -> Tree:
                return self.update(nets, jax.tree.map(lambda x: x[i], batches), normal[i])

            return jax.lax.fori_loop(0, jnp.minimum(at_once, updates - block * at_once), run_update, nets)

        nets = jax.lax.fori_loop(0, -(-updates // at_once), run_block, state.nets)
        window = jnp.minimum(AVERAGE_UPDATES, AVERAGE_SHARE * nets.critics.updates)
        average = nets.actor.pull(state.average, jnp.minimum(1, updates / jnp.maximum(window, 1)))
        return State(nets, replay, units, average)

    def _draw(self, replay: Replay, units: Units, key: Array, count: int) -> tuple[Batch, Array]:
        """`count` batches in the networks' units, and the noise for their updates."""
        # Every call of the generator adds to the time to compile, so one call serves both purposes.
        size, features = replay.rows.action.shape[-1], self._features(units)
        bits = jax.random.bits(key, (count, 1 + 2 * size, self.batch_size), jnp.uint32)
        raw = replay.sample(bits[:, 0].ravel(), self.n_step, self.discount)
        obs = forward(features, raw.obs)
        scaled = raw._replace(
            obs=obs,
            weight=attention(obs) if self.normalise else raw.weight,
            reward=raw.reward / self._value_unit(units),
            next_obs=forward(features, raw.next_obs),
        )
        batches = jax.tree.map(lambda x: x.reshape(count, self.batch_size, *x.shape[1:]), scaled)
        return batches, uniform_and_normal(bits[:, 1:].reshape(count, 2, self.batch_size, size))[1]

    def heads(self, state: State, action_size: int) -> Heads:
        q = (*state.nets.critics.network[0], *self.scale.layers(), Scale(self._value_unit(state.units)))
        return Heads(self._features(state.units), self.greedy(state.nets.actor.using(state.average), action_size), q)

    def diagnostics(self, state: State) -> dict[str, Array]:
        nets = state.nets
        return {
            "updates": nets.critics.updates,
            "critic_loss": nets.critic_loss,
            "actor_loss": nets.actor_loss,
        }
