"""The arm is chaotic, so its forces are checked at single states, and its motion by invariants."""

import itertools

import gymnasium
import jax
import numpy as np
import pytest
from matplotlib.path import Path

import upslope  # noqa: F401  (registers our ids)
from upslope.envs.builtin import soft_arm
from upslope.envs.builtin.octopus import Octopus
from upslope.storage.state import named_arrays


def shoelace(corners):
    x, y = np.transpose(corners)
    return 0.5 * (x @ np.roll(y, -1) - y @ np.roll(x, -1))


def forces_node_by_node(position, velocity, muscles):
    """Arrays are [side, column, coordinate]."""
    force, segments = np.zeros(position.shape), len(muscles)
    for i in range(segments):
        edges = [((0, i), (0, i + 1), 0.5), ((0, i + 1), (1, i + 1), 1.0), ((1, i), (1, i + 1), 0.5)]
        for (a, b, k), u in zip(edges, muscles[i], strict=True):
            length = np.linalg.norm(position[b] - position[a])
            unit = (position[b] - position[a]) / length
            tension = k * ((0.1 * u + 0.05) * max(0, length - 0.4) + 0.3 * (velocity[b] - velocity[a]) @ unit)
            force[a] += tension * unit
            force[b] -= tension * unit
            if a[0] == b[0]:
                along = velocity[b] @ unit * unit
                across = velocity[b] - along
                force[b] -= 0.2 * np.linalg.norm(along) * along + np.linalg.norm(across) * across
        ring = [(1, i), (1, i + 1), (0, i + 1), (0, i)]
        corners = np.array([position[node] for node in ring])
        area = shoelace(corners)
        q = np.sign(area) * np.sign(abs(area) - 1) * np.sqrt(10 * abs(abs(area) - 1))
        for corner, axis in itertools.product(range(4), range(2)):
            nudged = corners.copy()
            nudged[corner, axis] += 1  # the area is linear in each coordinate
            force[ring[corner]][axis] -= 2 * q * (shoelace(nudged) - area)
    for a, b in itertools.permutations(np.ndindex(2, segments + 1), 2):
        if (distance := np.linalg.norm(position[a] - position[b])) < 0.7:
            force[a] += 0.04 / distance**2.3 * (position[a] - position[b]) / distance
    return force


def crumpled(segments, seed):
    rng, arm = np.random.default_rng(seed), jax.device_get(soft_arm.at_rest(segments))
    position = arm.position + 0.35 * rng.normal(size=arm.position.shape)
    position[1, :, -1] += 5  # the tip is out of the water
    return soft_arm.Arm(1.3, 0.05, position, 0.2 * rng.normal(size=position.shape)), rng.random((segments, 3))


@pytest.mark.parametrize("segments", [2, 6])
def test_forces_match_a_node_by_node_computation(segments):
    arm, muscles = crumpled(segments, 0)
    position, velocity = (np.moveaxis(np.asarray(x, float), 0, -1) for x in soft_arm.nodes(arm))
    np.testing.assert_allclose(position[:, 0], 0.5 * np.outer([1, -1], [np.cos(1.3), np.sin(1.3)]), atol=1e-6)
    force, found = forces_node_by_node(position, velocity, muscles), jax.jit(soft_arm.rates)(arm, muscles, 0.7)
    expected = force[:, 1:] / soft_arm.masses(segments)[:, None] - [0, 0.01] * (position[:, 1:, 1:] > 5)
    np.testing.assert_allclose(np.moveaxis(found.velocity, 0, -1), expected, atol=2e-4, rtol=1e-4)
    twist = (force[0, 0] - force[1, 0]) @ [-np.sin(1.3), np.cos(1.3)]
    assert found.spin == pytest.approx(np.arctan2(twist, 0.5) + 0.07, abs=1e-4)
    np.testing.assert_allclose(soft_arm.masses(6), [0.9901, 0.9804, 0.9709, 0.9615, 0.9524, 0.8434], atol=1e-4)


def test_a_hit_is_a_point_inside_a_segment():
    position = np.asarray(soft_arm.nodes(crumpled(3, 1)[0])[0])
    points = np.random.default_rng(0).uniform([-0.5, -1.5], [4, 2], (500, 2))
    outlines = [Path(position[:, [1, 1, 0, 0], [i, i + 1, i + 1, i]].T) for i in range(3)]
    expected = np.any([outline.contains_points(points) for outline in outlines], 0)
    assert 20 < expected.sum() < 480
    np.testing.assert_array_equal(jax.jit(jax.vmap(soft_arm.contains, (None, 0)))(position, points), expected)


def play(action, steps):
    """The last positions of the nodes, and the rewards, in one episode."""
    env, rewards = gymnasium.make("upslope/Octopus-v0"), []
    env.reset(seed=0)
    for _ in range(steps):
        obs, reward, terminated, _, _ = env.step(np.float32(action))
        rewards.append(reward)
        if terminated:
            break
    assert obs.shape == (50,)
    return np.asarray(soft_arm.nodes(env.unwrapped.state.arm)[0]), rewards


@pytest.mark.parametrize("segments", [6, 11])
def test_the_arm_keeps_its_volume_under_random_actions(segments):
    env = Octopus(segments, target=(50, 50))
    actions = np.random.default_rng(0).random((300, *env.action_space.shape), np.float32)

    def step(state, action):
        state = env.step(state, action, None)[0]
        return state, (env.observe(state), soft_arm.areas(soft_arm.nodes(state.arm)[0]))

    def episode(actions):
        return jax.lax.scan(step, env.reset(None), actions)[1]

    # Unlike most tests' programs, this one runs for longer than it compiles.
    obs, areas = jax.jit(episode, compiler_options={"xla_backend_optimization_level": 1})(actions)
    assert obs.shape == (300, 2 + 8 * segments)
    assert abs(np.asarray(areas) - 1).max() < 0.1


def test_the_names_that_checkpoints_give_its_state():
    names = named_arrays(Octopus().reset(None))
    assert list(names) == ["arm/angle", "arm/spin", "arm/position", "arm/velocity", "target"]


def test_muscles_bend_and_stretch_the_arm_as_they_should():
    def tip(upper, across, lower):
        return play([upper, across, lower] * 6 + [0, 0], 6)[0][:, :, -1].mean(1)

    up, down, long, short = tip(1, 0, 0), tip(0, 0, 1), tip(0, 1, 0), tip(1, 0, 1)
    assert up[1] > 0.3
    np.testing.assert_allclose(down, up * [1, -1], atol=0.05)
    assert long[0] > 6 > short[0]


def test_torque_swings_the_arm_onto_the_target_and_rewards_add_up():
    position, rewards = play([0] * 18 + [1, 0], 300)
    assert 30 < len(rewards) < 80
    left = np.linalg.norm(position[:, :, 1:].T - [-3, 1], axis=-1).min()
    assert sum(rewards) == pytest.approx(50 + np.hypot(4, 0.5) - left, abs=1e-3)
