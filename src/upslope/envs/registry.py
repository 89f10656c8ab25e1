"""The built-in environments by id. Listing them imports none of them."""

import importlib
from typing import Any, NamedTuple


class EnvSpec(NamedTuple):
    module: str  # within upslope.envs.builtin
    factory: str
    max_episode_steps: int
    summary: str


ENVIRONMENTS = {
    "upslope/Pendulum-v1": EnvSpec("pendulum", "Pendulum", 200, "Gymnasium's Pendulum-v1, compiled"),
    "upslope/CartPole-v1": EnvSpec("cartpole", "CartPole", 500, "Gymnasium's CartPole-v1, compiled"),
    "upslope/ContinuousBandit-v0": EnvSpec("bandit", "ContinuousBandit", 1, "A quadratic cost in many dimensions"),
    "upslope/ContinuousMountainCar-v0": EnvSpec(
        "mountain_car", "MountainCar", 5000, "Rock an underpowered car up a hill"
    ),
    "upslope/SwingPendulum-v0": EnvSpec("swing_pendulum", "SwingPendulum", 5000, "The pendulum of Silver et al. 2014"),
    "upslope/PuddleWorld-v0": EnvSpec("puddle_world", "PuddleWorld", 5000, "Reach a corner, avoiding the puddles"),
    "upslope/Octopus-v0": EnvSpec("octopus", "Octopus", 300, "A soft arm strikes a fixed target"),
    "upslope/OctopusRoaming-v0": EnvSpec("octopus", "roaming", 300, "The same, with a new target each episode"),
    "upslope/LinearQuadratic-v0": EnvSpec("linear_quadratic", "LinearQuadratic", 100, "Exact values and gradients"),
}
ENTRY_POINT = "upslope.envs.adapters.to_gymnasium:make"


def register() -> None:
    """Let `gymnasium.make` open our environments."""
    import gymnasium

    for name, spec in ENVIRONMENTS.items():
        if name not in gymnasium.registry:
            gymnasium.register(name, ENTRY_POINT, max_episode_steps=spec.max_episode_steps, kwargs={"name": name})


def built_in(name: str) -> Any:
    """The class or function that builds the environment with this id."""
    spec = ENVIRONMENTS[name]
    return getattr(importlib.import_module(f"upslope.envs.builtin.{spec.module}"), spec.factory)


def is_built_in(env: Any) -> bool:
    """A user's subclass is not."""
    return type(env).__module__.startswith("upslope.envs.builtin.")
