"""The standard preprocessing of Atari games: Mnih et al. 2015, with Machado et al. 2018's advice to play whole games.

Rewards stay the game's own. Frames are stacked by the agent's `history`.
"""

import importlib.util
from typing import Any

import gymnasium
import numpy as np

from upslope.errors import UpslopeError

FRAME_SKIP, LONGEST_GAME = 4, 27_000  # steps: half an hour of play
MISSING = "Atari games need packages that are missing: pip install ale-py opencv-python-headless"


def register() -> None:
    if not all(map(importlib.util.find_spec, ("ale_py", "cv2"))):
        raise UpslopeError(MISSING)
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_game(env_id: str | None) -> bool:
    return env_id in gymnasium.registry and str(gymnasium.registry[env_id].entry_point).startswith("ale_py.")


def make(env_id: str, **env_args: Any) -> Any:
    if env_args.get("obs_type") == "ram":
        return gymnasium.make(env_id, **env_args)
    skip, limit = env_args.pop("frameskip", FRAME_SKIP), env_args.pop("max_episode_steps", LONGEST_GAME)
    return prepared(gymnasium.make(env_id, **{"obs_type": "grayscale", **env_args, "frameskip": 1}), skip, limit)


def shows_whole_screen(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", None), "ale") and (env.observation_space.shape or ())[1:2] == (160,)


def prepared(env: Any, skip: int = FRAME_SKIP, limit: int = LONGEST_GAME) -> Any:
    """A game that skips frames itself keeps doing so."""
    register()
    skip = skip if env.unwrapped._frameskip == 1 else 1
    return gymnasium.wrappers.TimeLimit(gymnasium.wrappers.AtariPreprocessing(env, frame_skip=skip), limit)


def emulator_state(env: Any) -> Any:
    """A game's emulator has a random generator of its own, which replaying an episode needs. None for any other."""
    ale = getattr(getattr(env, "unwrapped", None), "ale", None)
    return None if ale is None else np.frombuffer(ale.cloneState(include_rng=True).serialize(), np.uint8)


def restore_emulator(env: Any, state: Any) -> None:
    import ale_py

    env.reset(seed=0)
    try:
        env.unwrapped.ale.restoreState(ale_py.ALEState(state.tobytes()))
    except (RuntimeError, ValueError, MemoryError) as error:
        raise UpslopeError(f"The checkpoint's emulator state does not fit this game ({error}).") from None
