"""When the updates are made, and how their batches are drawn quickly. None of it changes what an update computes."""

from collections.abc import Callable
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, Tree, ceil_div

# Drawing batches together saves kernel launches, while they still fit in a cache.
MOST_BATCHES, MOST_NUMBERS = 32, 2**18


def _ratio(updates_per_step: float) -> tuple[int, int]:
    return Fraction(updates_per_step).limit_denominator(1000).as_integer_ratio()


def updates_by(step: Array, warmup: int, updates_per_step: float) -> Array:
    """How many are due in all. Whole numbers keep a fractional rate from drifting, and these from overflowing."""
    updates, steps = _ratio(updates_per_step)
    rounds, rest = jnp.divmod(jnp.maximum(step - warmup, 0), steps)
    return rounds * updates + rest * updates // steps


def batches_at_once(rollout_steps: int, updates_per_step: float, numbers_in_a_batch: int) -> int:
    updates, steps = _ratio(updates_per_step)
    return min(MOST_BATCHES, max(1, MOST_NUMBERS // numbers_in_a_batch), ceil_div(rollout_steps * updates, steps))


def block_key(key: jax.Array, number: Array) -> jax.Array:
    """Consecutive keys give independent streams. `fold_in` would run the generator, which is slow to compile."""
    offset = jnp.asarray(number, jnp.uint32) * np.array([1, 0], np.uint32)
    return jax.random.wrap_key_data(jax.random.key_data(key) + offset, impl=jax.random.key_impl(key))


def update_phase(
    updates: Array,
    at_once: int,
    draw: Callable[[Tree, Array], Tree],
    update: Callable[[Tree, Tree], Tree],
    state: Tree,
) -> Tree:
    """Apply `update(state, batch)` this many times. `draw(state, number)` gives `at_once` batches, stacked."""

    def run_block(number: Array, state: Tree) -> Tree:
        batches = draw(state, number)

        def run_update(index: int | Array, state: Tree) -> Tree:
            return update(state, jax.tree.map(lambda stacked: stacked[index], batches))

        if at_once == 1:
            return run_update(0, state)
        return jax.lax.fori_loop(0, jnp.minimum(at_once, updates - number * at_once), run_update, state)

    return jax.lax.fori_loop(0, (updates + at_once - 1) // at_once, run_block, state)
