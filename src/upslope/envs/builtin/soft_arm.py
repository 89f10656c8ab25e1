"""The physics of an octopus arm in water, with the constants of the 2006 McGill benchmark simulator.

The arm is a chain of quadrilaterals, which muscles squeeze and whose fluid resists a change of area. Vectors are
arrays [2 coordinates, 2 sides, segments + 1]: side 0 is the upper, and column 0 is fixed to the rotating base.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from upslope.common.arrays import Array, NumpyArray
from upslope.storage.names import stored_as

SUBSTEPS, DT = 25, 0.2  # ten substeps of the same total length blow up
RADIUS, SURFACE, GRAVITY = 0.5, 5.0, 0.01
MOTOR = 0.1  # that simulator's base has no motor, and the paper's has


@stored_as("angle", "spin", "position", "velocity")
class Arm(NamedTuple):
    angle: Array  # of the base's upper node
    spin: Array
    position: Array  # of the free nodes, [2, 2, segments]
    velocity: Array


def at_rest(segments: int) -> Arm:
    """Unit squares along +x."""
    position = np.stack(np.meshgrid(np.arange(1.0, segments + 1), [RADIUS, -RADIUS]))
    return Arm(jnp.asarray(np.pi / 2, float), jnp.zeros(()), jnp.asarray(position), jnp.zeros(position.shape))


def masses(segments: int) -> NumpyArray:
    """Of a node in each free column. The arm tapers."""
    mass = 1 / (1 + 0.01 * np.arange(1, segments + 1))
    mass[-1] -= 0.1
    return mass


def nodes(arm: Arm) -> tuple[Array, Array]:
    """Positions and velocities, with the base's two nodes in front."""
    sides = np.array([[[RADIUS], [-RADIUS]]])
    cos, sin = jnp.cos(arm.angle), jnp.sin(arm.angle)
    base = jnp.stack([cos, sin])[:, None, None] * sides
    base_velocity = jnp.stack([-sin, cos])[:, None, None] * sides
    return jnp.concatenate([base, arm.position], 2), jnp.concatenate([arm.spin * base_velocity, arm.velocity], 2)


def _dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1]


def _turned(a: Array) -> Array:
    """A quarter turn anticlockwise."""
    return jnp.stack([-a[1], a[0]])


def _diagonals(position: Array) -> tuple[Array, Array]:
    return position[:, 0, 1:] - position[:, 1, :-1], position[:, 0, :-1] - position[:, 1, 1:]


def areas(position: Array) -> Array:
    rising, falling = _diagonals(position)
    return 0.5 * _dot(_turned(rising), falling)


def _muscle(edge: Array, stretching: Array, activation: Array, stiffness: float) -> tuple[Array, Array]:
    """The force on an edge's first node, and the edge's direction. Every edge has rest length 1."""
    length = jnp.sqrt(_dot(edge, edge))
    direction = edge / length[None]
    tension = (0.1 * activation + 0.05) * jnp.maximum(0, length - 0.4) + 0.3 * _dot(stretching, direction)
    return stiffness * tension[None] * direction, direction


def _pressure(position: Array) -> tuple[Array, Array]:
    """Each segment's forces on its near and its far nodes: −2q ∂A/∂position."""
    area = areas(position)
    rising, falling = _diagonals(position)
    excess = 10 * (jnp.abs(area) - 1)
    q = (jnp.sign(area) * jnp.sign(excess) * jnp.sqrt(abs(excess)))[None]
    on_rising, on_falling = q * _turned(falling), -q * _turned(rising)
    return jnp.stack([on_falling, -on_rising], 1), jnp.stack([on_rising, -on_falling], 1)


def _drag(velocity: Array, direction: Array) -> Array:
    """Water resists motion across the arm five times as much as motion along it."""
    across = _turned(direction)
    along_speed, across_speed = _dot(velocity, direction)[None], _dot(velocity, across)[None]
    return -0.2 * jnp.abs(along_speed) * along_speed * direction - jnp.abs(across_speed) * across_speed * across


def _repulsion(position: Array) -> Array:
    """Nodes nearer than 0.7 repel with the force 0.04 / d^2.3, which keeps the arm from passing through itself."""
    flat = position.reshape(2, -1)
    apart = flat[:, :, None] - flat[:, None, :]
    # Fused with the sums around it, the power would be computed one pair at a time, and take most of the step.
    squared = jax.lax.optimization_barrier(_dot(apart, apart).ravel())
    strength = jnp.where((squared > 0) & (squared < 0.7**2), 0.04 * jnp.exp(-1.65 * jnp.log(squared)), 0)
    strength = jax.lax.optimization_barrier(strength).reshape(1, *apart.shape[1:])
    return (strength * apart).sum(2).reshape(position.shape)


def rates(arm: Arm, muscles: Array, torque: Array) -> Arm:
    """The time derivative. `muscles` is [segments, 3]: upper, across and lower, each from 0 to 1."""
    position, velocity = nodes(arm)
    pull, direction = _muscle(jnp.diff(position), jnp.diff(velocity), muscles[:, ::2].T, stiffness=0.5)
    across = arm.position[:, 1] - arm.position[:, 0]
    widening = arm.velocity[:, 1] - arm.velocity[:, 0]
    squeeze, _ = _muscle(across, widening, muscles[:, 1], stiffness=1)
    near, far = _pressure(position)
    far += jnp.stack([squeeze, -squeeze], 1) - pull + _drag(arm.velocity, direction)
    force = (
        jnp.pad(near + pull, ((0, 0), (0, 0), (0, 1))) + jnp.pad(far, ((0, 0), (0, 0), (1, 0))) + _repulsion(position)
    )
    # Below the surface, buoyancy cancels weight.
    weight = np.array([0, -GRAVITY])[:, None, None] * (arm.position[1:] > SURFACE)
    twist = _dot(force[:, 0, 0] - force[:, 1, 0], _turned(position[:, 0, 0]) / RADIUS)
    acceleration = force[..., 1:] / masses(len(muscles))[None, None] + weight
    return Arm(arm.spin, jnp.arctan2(twist, RADIUS) + MOTOR * torque, arm.velocity, acceleration)


def advance(arm: Arm, muscles: Array, torque: Array) -> Arm:
    """One action's worth of fourth-order Runge-Kutta steps."""

    def moved(arm: Arm, slope: Arm, time: Array) -> Arm:
        return jax.tree.map(lambda value, rate: value + time * rate, arm, slope)

    def substep(index: Array, start: Arm) -> Arm:
        def stage(carry: tuple[Arm, Arm], times: jax.Array) -> tuple[tuple[Arm, Arm], None]:
            trial, end = carry
            slope = rates(trial, muscles, torque)
            return (moved(start, slope, times[0]), moved(end, slope, times[1])), None

        # For each stage: how far ahead the next one looks, and this one's share of the step.
        tableau = DT * jnp.array([[1 / 2, 1 / 6], [1 / 2, 1 / 3], [1, 1 / 3], [0, 1 / 6]])
        (_, end), _ = jax.lax.scan(stage, (start, start), tableau)
        return end

    return jax.lax.fori_loop(0, SUBSTEPS, substep, arm)


def contains(position: Array, point: Array) -> Array:
    """Whether a segment holds `point`: a ray from it crosses that segment's outline an odd number of times."""
    corners = jnp.stack([position[:, 1, :-1], position[:, 1, 1:], position[:, 0, 1:], position[:, 0, :-1]], 1)
    start = corners - point[:, None, None]
    end = jnp.roll(start, -1, 1)
    crosses = ((start[1] > 0) != (end[1] > 0)) & ((_dot(_turned(start), end) > 0) == (end[1] > 0))
    return (crosses.sum(0) % 2 == 1).any()
