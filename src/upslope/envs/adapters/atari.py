"""The standard preprocessing of Atari games: Mnih et al. 2015, with Machado et al. 2018's advice to play whole games.

Rewards stay the game's own. Frames are stacked by the agent's `history`.
"""

import importlib.util
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from upslope.common import checks
from upslope.errors import UpslopeError

FRAME_SKIP = 4
LONGEST_GAME = 27_000  # steps: half an hour of play
MOST_NOOPS = 30  # frames of doing nothing, at the start of a game
MISSING = "Atari games need packages that are missing: pip install ale-py opencv-python-headless"


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("ale_py", "cv2")))


def register() -> None:
    if not is_installed():
        raise UpslopeError(MISSING)
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_game(spec: Any) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def make(spec: Any, **env_args: Any) -> Any:
    if (spec.kwargs | env_args).get("obs_type") == "ram":
        return gymnasium.make(spec, **env_args)
    skip = checks.whole(1)("frameskip", env_args.pop("frameskip", FRAME_SKIP))
    limit = env_args.pop("max_episode_steps", LONGEST_GAME)
    return prepared(gymnasium.make(spec, **{"obs_type": "grayscale", **env_args, "frameskip": 1}), skip, limit)


def shows_whole_screen(env: Any) -> bool:
    """Whether it is a game whose pictures no wrapper has changed. The preprocessing would bypass one that had."""
    game = getattr(env, "unwrapped", None)
    if not (isinstance(game, gymnasium.Env) and hasattr(game, "ale") and hasattr(game, "get_action_meanings")):
        return False
    shape = (env.observation_space.shape or ())[:2]
    while isinstance(env, gymnasium.Wrapper):
        changes = isinstance(env, gymnasium.ObservationWrapper | wrappers.MaxAndSkipObservation)
        if changes and not isinstance(env, wrappers.GrayscaleObservation):
            return False
        env = env.env
    return shape == tuple(game.ale.getScreenDims())


def prepared(env: Any, skip: int = FRAME_SKIP, limit: int = LONGEST_GAME) -> Any:
    """A game that skips frames itself keeps doing so."""
    register()
    skip = skip if env.unwrapped._frameskip == 1 else 1
    noops = MOST_NOOPS if env.unwrapped.get_action_meanings()[0] == "NOOP" else 0  # Backgammon has no such action
    if isinstance(env.action_space, gymnasium.spaces.Box):
        env = _Joystick(env)
    return wrappers.TimeLimit(wrappers.AtariPreprocessing(env, noops, skip), limit)


class _Joystick(gymnasium.ActionWrapper):
    """The preprocessing waits by taking action 0. With continuous actions, that is a stick at rest."""

    def action(self, action: Any) -> Any:
        return action if np.ndim(action) else np.zeros(self.action_space.shape, np.float32)


def emulator_state(env: Any) -> Any:
    """A game's emulator has a random generator of its own, which replaying an episode needs. None for any other."""
    ale = getattr(getattr(env, "unwrapped", None), "ale", None)
    return None if ale is None else np.frombuffer(ale.cloneState(include_rng=True).serialize(), np.uint8)


def restore_emulator(env: Any, state: Any) -> None:
    import ale_py

    env.reset(seed=0)
    try:
        env.unwrapped.ale.restoreState(ale_py.ALEState(state.tobytes()))
    except (RuntimeError, ValueError, MemoryError, SystemError) as error:  # the last is any unknown C++ exception
        raise UpslopeError(f"The checkpoint's emulator state does not fit this game ({error}).") from None
