"""Fitting several models to a log, each to its own resample, and asking them what would happen."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.value_gradient.plant_model import PlantModel
from upslope.common.arrays import Array, NumpyArray, ceil_div
from upslope.compiling import programs
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.models.learnt import Steps
from upslope.nn.layers import Network

UPDATES, BATCH, LEARNING_RATE = 2_000, 256, 0.01
BLOCK = 100  # successive steps are resampled together, since their errors go together
PROBE = 0.05  # the step whose response is drawn, in half action ranges


def fitted(units: Units, steps: Transition, members: int, rng: np.random.Generator) -> PlantModel:
    """`steps` are rows, whose actions are those applied."""
    count, layout = len(steps.obs), units.layout
    blank = PlantModel.empty(layout, steps.action.shape[1], rng)
    statistics = jax.device_get(_including(blank, steps, layout))
    on_device, networks = jax.device_put(steps), []
    for _ in range(members):
        fresh = PlantModel.empty(layout, steps.action.shape[1], rng)._replace(
            changes=statistics.changes, still=statistics.still
        )
        blocks = rng.integers(ceil_div(count, BLOCK), size=ceil_div(count, BLOCK))
        rows = (BLOCK * rng.choice(blocks, (UPDATES, BATCH)) + rng.integers(BLOCK, size=(UPDATES, BATCH))) % count
        networks.append(_fit(fresh, units, on_device, rows.astype(np.int32)))
    return stacked(statistics, jax.device_get(networks))


def stacked(model: PlantModel, networks: list[tuple[Network, Network]]) -> PlantModel:
    """With each member's networks along a first axis, and no optimisers."""
    return _with_networks(model, *jax.tree.map(lambda *weights: np.stack(weights), *networks))


def some_members(model: PlantModel, which: slice) -> PlantModel:
    networks = jax.tree.map(lambda weights: weights[which], (model.dynamics.network, model.reward.network))
    return _with_networks(model, *networks)


def _with_networks(model: PlantModel, dynamics: Network, reward: Network) -> PlantModel:
    return model._replace(
        dynamics=model.dynamics._replace(network=dynamics, moments=[]),
        reward=model.reward._replace(network=reward, moments=[]),
    )


_including = programs.jit(small=True)(PlantModel.including)


@programs.jit(small=True)
def _fit(model: PlantModel, units: Units, steps: Transition, batches: Array) -> tuple[Network, Network]:
    def learn(model: PlantModel, rows: Array) -> tuple[PlantModel, None]:
        batch = jax.tree.map(lambda x: x[rows], steps)
        lesson = units, batch, batch.action, LEARNING_RATE * (1 - model.dynamics.updates / len(batches))
        model = model.learn_dynamics(*lesson)
        return (model if batch.reward is None else model.learn_reward(*lesson)), None

    model, _ = jax.lax.scan(learn, model, batches)
    return model.dynamics.network, model.reward.network


@programs.jit(small=True, static_argnames="ahead")
def _played(model: PlantModel, units: Units, log: Steps, rows: Array, obs: Array, offset: Array, ahead: int) -> Array:
    """Each member's frames from these starts, with the logged actions plus `offset`, and no surprises."""
    layout = units.layout

    def advance(network: Network, obs: Array, step: Array) -> tuple[Array, Array]:
        applied = log.applied[rows + step] + offset[None]
        frame = layout.newest(obs) + model.change(network, model.causes(units, obs, applied), layout)
        frame = jnp.where(model.responds(layout)[None], frame, log.frames[rows + step + 1])
        return layout.push(obs, applied, frame), layout.newest(obs)

    def play(network: Network) -> Array:
        return jax.lax.scan(functools.partial(advance, network), obs, jnp.arange(ahead))[1].swapaxes(0, 1)

    return jax.vmap(play)(model.dynamics.network)


def forecasts(
    model: PlantModel, units: Units, log: Steps, rows: Array, obs: Array, ahead: int
) -> tuple[NumpyArray, NumpyArray]:
    """The members' mean forecast, as [starts, steps, readings], and each one's step responses, for each half range."""
    size = log.applied.shape[1]
    offsets = np.vstack([np.zeros(size), PROBE * np.eye(size)]).astype(np.float32)
    plain, *stepped = (np.asarray(_played(model, units, log, rows, obs, offset, ahead)) for offset in offsets)
    return plain.mean(0), np.stack([np.median(one - plain, 1) / PROBE for one in stepped], 1)
