"""Fitting several models to a log, each to its own resample, and asking them what would happen."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from upslope.agents.value_gradient.plant_model import NONLINEARITY, PlantModel
from upslope.common.arrays import Array, NumpyArray, ceil_div, scalar
from upslope.compiling import programs
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.models.learnt import Steps
from upslope.nn.layers import Network

UPDATES, BATCH, LEARNING_RATE = 2_000, 256, 0.01
BLOCK = 100  # successive steps are resampled together, since their errors go together
PROHIBITIVE = 1.0  # a price on the hidden layer at which a model is linear
CLEARLY = 0.7  # the share of the other's error that a linear model must be within, or it is just luck
PROBE = 0.05  # the step whose response is drawn, in half action ranges


def fitted(
    units: Units,
    steps: Transition,
    waits: NumpyArray,
    members: int,
    forecast_error: Callable[[PlantModel], float],
    rng: np.random.Generator,
) -> PlantModel:
    """`steps` are rows, whose actions are those applied.

    A hidden layer always improves the fit one step ahead, but may do so by rules that run away further on. So the first
    member is fitted both with and without one, and the others follow whichever has the lower `forecast_error`.
    """
    count, layout, on_device = len(steps.obs), units.layout, jax.device_put(steps)
    blank = PlantModel.empty(layout, steps.action.shape[1], rng)._replace(waits=waits)
    statistics = jax.device_get(_including(blank, steps, layout))

    def member(price: float) -> tuple[Network, Network]:
        fresh = PlantModel.empty(layout, steps.action.shape[1], rng)
        fresh = statistics._replace(dynamics=fresh.dynamics, reward=fresh.reward)
        blocks = rng.integers(ceil_div(count, BLOCK), size=ceil_div(count, BLOCK))
        rows = (BLOCK * rng.choice(blocks, (UPDATES, BATCH)) + rng.integers(BLOCK, size=(UPDATES, BATCH))) % count
        return jax.device_get(_fit(fresh, units, on_device, rows.astype(np.int32), scalar(price)))

    firsts = {price: member(price) for price in (NONLINEARITY, PROHIBITIVE)}
    errors = {price: forecast_error(stacked(statistics, [first] * members)) for price, first in firsts.items()}
    price = PROHIBITIVE if errors[PROHIBITIVE] < CLEARLY * errors[NONLINEARITY] else NONLINEARITY
    return stacked(statistics, [firsts[price], *(member(price) for _ in range(members - 1))])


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
def _fit(model: PlantModel, units: Units, steps: Transition, batches: Array, price: Array) -> tuple[Network, Network]:
    def learn(model: PlantModel, rows: Array) -> tuple[PlantModel, None]:
        batch = jax.tree.map(lambda x: x[rows], steps)
        lesson = units, batch, batch.action, LEARNING_RATE * (1 - model.dynamics.updates / len(batches))
        model = model.learn_dynamics(*lesson, price)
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
