"""Playing an episode step by step in Python, with any controller, and keeping all that happened."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from upslope.common.arrays import Array, NumpyArray
from upslope.compiling import streams
from upslope.compiling.streams import Purpose
from upslope.envs.adapters.python_env import PythonEnv
from upslope.envs.loading.source import is_compiled, is_vector, spaces_of
from upslope.errors import EnvError, UpslopeError
from upslope.policy.controllers import Controller, legal_action, require_callable, reset
from upslope.policy.policy import Policy
from upslope.spaces.actions import Actions
from upslope.spaces.nested import require_same
from upslope.spaces.observations import Observations


class Trajectory(NamedTuple):
    observations: list[Any]  # raw, and one more than there are steps
    actions: list[Any]
    rewards: list[float]
    terminated: bool
    ended: bool  # before the cap


class Plant(Protocol):
    """An environment that keeps its latest observation as it gave it."""

    obs: Any
    actions: Actions

    def begin(self, seed: int, episode: int) -> NumpyArray | None:
        """Start the episode that `evaluate` would. Returns the action mask, if any."""

    def advance(self, action: Array) -> tuple[float, bool, bool, NumpyArray | None]:
        """For an action as agents give it: the reward, both end flags and the next mask."""


class PythonPlant(PythonEnv):
    obs: Any

    def frame(self, obs: Any) -> NumpyArray:
        self.obs = copy.deepcopy(obs)  # an environment may go on writing to it
        return super().frame(obs)

    def begin(self, seed: int, episode: int) -> NumpyArray | None:
        return self.reset(streams.integer(seed, Purpose.EVALUATION, episode))[1]

    def advance(self, action: Array) -> tuple[float, bool, bool, NumpyArray | None]:
        return self.step(action)[1:]


def plant_of(env: Any) -> Plant:
    if is_vector(env):
        raise UpslopeError("A controller runs one plant at a time, so give a single environment, and not a vector.")
    observation_space, action_space = spaces_of(env)
    codecs = Observations(observation_space), Actions(action_space)
    if not is_compiled(env):
        return PythonPlant(env, *codecs)
    from upslope.evaluation.compiled_plant import CompiledPlant

    return CompiledPlant(env, *codecs)


def require_controller(controller: Any, name: str, env: Any = None) -> None:
    require_callable(controller, name)
    if isinstance(controller, Policy) and env is not None:
        require_same(controller.observation_space, spaces_of(env)[0], "observation")
        require_same(controller.action_space, spaces_of(env)[1], "action")


def play(
    controller: Controller,
    name: str,
    plant: Plant,
    seed: int,
    episode: int,
    cap: int,
    on_state: Callable[[], None] | None = None,
) -> Trajectory:
    """Episode number `episode` of `seed`. `name` says what the controller is, in messages."""
    if isinstance(controller, Policy):
        controller = controller.trusting()  # the user's own keeps its memory
    reset(controller)
    observations: list[Any] = []
    actions: list[Any] = []
    rewards: list[float] = []
    terminated = truncated = False
    try:
        mask = plant.begin(seed, episode)
        while True:
            observations.append(plant.obs)
            if on_state:
                on_state()
            if terminated or truncated or len(rewards) == cap:
                return Trajectory(observations, actions, rewards, terminated, terminated or truncated)
            when = f"at step {len(rewards):,} of episode {episode + 1}"
            masked = functools.partial(controller, action_mask=mask) if isinstance(controller, Policy) else controller
            action = legal_action(masked, name, plant.obs, plant.actions, mask, when)
            reward, terminated, truncated, mask = plant.advance(action)
            actions.append(plant.actions.decode(action))
            rewards.append(reward)
    except EnvError as error:
        raise EnvError(f"The environment, in evaluation episode {episode + 1}: {error}") from None
