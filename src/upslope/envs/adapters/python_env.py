"""A Python environment as training and evaluation use it: checked, encoded, and able to recall where it is."""

import copy
import functools
import math
from typing import Any

import gymnasium
import numpy as np

from upslope.common.arrays import Array, NumpyArray
from upslope.common.signatures import signature
from upslope.envs.adapters import atari, masks
from upslope.errors import EnvError, UpslopeError
from upslope.spaces.actions import Actions
from upslope.spaces.observations import MASK, Observations

LARGEST_REWARD = 1e30  # agents learn in float32, and sum rewards
LONGEST_RECORD = 30_000  # steps of one episode kept for replay after a pause
REMEMBERED_MASKS = 256
EMPTY_MASK = "the action mask allows no action, but the episode has not ended."

type Record = dict[str, Any] | None
"""What brings a new instance to where this one is: its saved state, or its episode's start and actions."""


class StepReader:
    """Checks and encodes what an environment reports."""

    def __init__(self, observations: Observations, actions: Actions) -> None:
        self.observations, self.actions = observations, actions
        self.observes_mask = bool(actions.choices and len(observations.mask_entries))
        self._checked_masks: dict[tuple[Any, ...], NumpyArray] = {}

    def opening_frame(self, obs: Any) -> NumpyArray:
        """An episode's first frame. A run's first fixes the datum, which observations are measured from."""
        if self.observations.awaits_reading:
            self.frame(obs)  # so that a faulty one is an EnvError
            self.observations.measure_from_reading(obs)
        return self.frame(obs)

    def frame(self, obs: Any) -> NumpyArray:
        try:
            frame = self.observations.encode(obs)
        except UpslopeError as error:
            raise EnvError(str(error)) from None
        if frame.ndim != 1:
            raise EnvError(f"the observation has shape {np.shape(obs)}, which is not its space's.")
        return frame

    def reward(self, reward: Any) -> float:
        try:
            reward = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
        except TypeError, ValueError:
            raise EnvError(f"the reward must be one number, not {reward!r}.") from None
        if -LARGEST_REWARD <= reward <= LARGEST_REWARD:
            return reward
        if not math.isfinite(reward):
            raise EnvError(f"the reward is {reward}.")
        return math.copysign(LARGEST_REWARD, reward)

    def action_mask(
        self, info: Any, ended: bool = False, frame: NumpyArray | None = None, from_method: Any = None
    ) -> NumpyArray | None:
        """What every mask allows: that in `info`, that in the frame, and that from `action_masks()`.

        None if there is none. An episode's last may allow nothing.
        """
        if not self.actions.choices:
            return None
        from_info = info.get(MASK) if isinstance(info, dict) else None
        if (
            type(from_info) is not np.ndarray
            or from_info.dtype.hasobject
            or from_method is not None
            or self.observes_mask
        ):
            return self._joined_masks(from_info, from_method, ended, frame)
        # Checking a mask takes longer than a toy environment's step, and most have few different ones.
        key = from_info.tobytes(), from_info.dtype, from_info.shape
        if (action_mask := self._checked_masks.get(key)) is None:
            action_mask = self._joined_masks(from_info.copy(), None, ended, frame)
            if action_mask is not None and len(self._checked_masks) < REMEMBERED_MASKS:
                self._checked_masks[key] = action_mask
        return action_mask

    def _joined_masks(
        self, from_info: Any, from_method: Any, ended: bool, frame: NumpyArray | None
    ) -> NumpyArray | None:
        given = [mask for mask in (from_info, from_method) if mask is not None]
        if self.observes_mask and frame is not None:
            if self.observations.holds_mask_for(self.actions):
                given.append(frame[self.observations.mask_entries])
            elif not (given or ended):
                raise misfit_mask(self.observations, self.actions)
        if not given:
            return None
        try:
            flags = [self.actions.action_mask(mask).reshape(self.actions.options) for mask in given]
        except ValueError as error:
            raise EnvError(str(error)) from None
        action_mask = functools.reduce(np.logical_and, flags)
        if self.actions.leaves_a_choice(action_mask):
            return action_mask
        if not ended:
            raise EnvError(EMPTY_MASK)
        return None


def misfit_mask(observations: Observations, actions: Actions) -> EnvError:
    return EnvError(
        f"the observation[{MASK!r}] has {len(observations.mask_entries)} entries, but {actions.space} has "
        f"{actions.options} options. Give it a flag for each option, or another key if it is no mask."
    )


class PythonEnv(StepReader):
    """Takes an agent's actions, and gives frames and masks. The environment's own exceptions pass through."""

    def __init__(self, env: Any, observations: Observations, actions: Actions) -> None:
        super().__init__(observations, actions)
        self.env = env
        self._stateful = _stateful_layer(env)
        self._mask_method = masks.mask_method(env) if actions.choices else None
        if actions.choices:
            masks.keep_observed_mask(env, actions.options)
        self._start: dict[str, Any] = {}  # what fixed this episode's start
        self._taken: list[Array] = []  # this episode's actions

    def reset(self, seed: int | None = None) -> tuple[NumpyArray, NumpyArray | None]:
        self._start = {"seed": seed, "generator": None, "emulator": None}
        self._taken = []
        if seed is None:
            self._start |= {"generator": self._generator(), "emulator": atari.emulator_state(self.env)}
        try:
            result = self.env.reset() if seed is None else self.env.reset(seed=seed)
        except TypeError:
            require_modern_resets(self.env, given_options=False)
            raise
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError("reset() must return (observation, info), as in Gymnasium.")
        frame = self.opening_frame(result[0])
        return frame, self.mask(frame, result[1])

    def step(self, action: Array) -> tuple[NumpyArray, float, bool, bool, NumpyArray | None]:
        result = self.env.step(self.actions.decode(action))
        if len(self._taken) < LONGEST_RECORD:
            self._taken.append(action)
        try:
            obs, reward, terminated, truncated, info = result
            terminated, truncated = bool(terminated), bool(truncated)
        except (TypeError, ValueError) as error:
            raise EnvError(
                f"step() must return (observation, reward, terminated, truncated, info), as in Gymnasium ({error})."
            ) from None
        frame = self.frame(obs)
        action_mask = None
        if info or self._mask_method or self.observes_mask:  # most steps have nowhere to find one
            action_mask = self.mask(frame, info, terminated, truncated)
        return frame, self.reward(reward), terminated, truncated, action_mask

    def mask(
        self, frame: NumpyArray, info: Any, terminated: bool = False, truncated: bool = False
    ) -> NumpyArray | None:
        """What the environment allows, just after it gave these."""
        # Nothing follows a terminal state, so `action_masks()` need not work in one.
        from_method = self._mask_method() if self._mask_method and not terminated else None
        return self.action_mask(info, terminated or truncated, frame, from_method)

    def datum(self) -> NumpyArray:
        return self.observations.datum

    def measure_from(self, datum: NumpyArray) -> None:
        self.observations.measure_from(datum)

    def record(self) -> Record:
        if self._stateful is not None:
            clocks = [limit._elapsed_steps for limit in time_limits(self.env)]
            state = _storable(self._stateful.save_state())
            return {"state": state, "generator": self._generator(), "clocks": clocks}
        if not self._start or len(self._taken) >= LONGEST_RECORD:
            return None
        return {**self._start, "actions": np.array(self._taken, np.float32).reshape(-1, self.actions.size)}

    def restore(self, record: Record, frame: NumpyArray, may_replay: bool) -> bool:
        """Bring the environment to where `record` was made, at which it showed `frame`. False if that fails."""
        if record is not None and "state" in record and self._stateful is not None:
            self.env.reset(seed=0)  # wrappers refuse a step before a reset
            self._stateful.restore_state(copy.deepcopy(record["state"]))
            self._set_generator(record["generator"])
            for limit, elapsed in zip(time_limits(self.env), record["clocks"], strict=False):
                limit._elapsed_steps = elapsed
            return True
        if record is None or "actions" not in record or not may_replay:
            return False
        if record["emulator"] is not None and atari.emulator_state(self.env) is not None:
            atari.restore_emulator(self.env, record["emulator"])
        self._set_generator(record["generator"])
        reached = self.reset(record["seed"])[0]
        for action in record["actions"]:
            reached, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return False
        return np.array_equal(reached, frame)

    def _generator(self) -> Any:
        bits = getattr(getattr(self.env, "np_random", None), "bit_generator", None)
        return bits.state if isinstance(bits, np.random.PCG64) else None

    def _set_generator(self, state: Any) -> None:
        if state is not None:
            if self._generator() is None:
                self.env.np_random = np.random.default_rng()
            self.env.np_random.bit_generator.state = state


def require_sound(record: Record, actions: Actions) -> None:
    """Raise ValueError or the like, unless `record` is one that `PythonEnv.record` could have made."""
    if record is None:
        return
    if record["generator"] is not None:
        np.random.PCG64().state = record["generator"]
    if "state" in record:
        sound = all(clock is None or type(clock) is int for clock in record["clocks"])
    else:
        taken, seed, emulator = record["actions"], record["seed"], record["emulator"]
        chosen = taken[:, actions.reals :]
        sound = (
            (taken.dtype, taken.shape[1:]) == (np.float32, (actions.size,))
            and len(taken) < LONGEST_RECORD
            and np.isfinite(taken).all()
            and ((chosen >= 0) & (chosen < actions.choices)).all()
            and (seed is None or (type(seed) is int and seed >= 0))
            and (emulator is None or emulator.dtype == np.uint8)
        )
    if not sound:
        raise ValueError("its record of the episode under way is malformed")


def layers(env: Any) -> list[Any]:
    """An environment's wrappers, outermost first, and then the environment itself."""
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return [env, *layers(env.env)]
    return [env]


def require_modern_resets(env: Any, given_options: bool) -> None:
    """Each wrapper hands both keywords to the next, whether or not the outermost was `given_options`."""
    for depth, layer in enumerate(layers(env)):
        keywords = {"seed": 0, "options": None} if depth > 0 or given_options else {"seed": 0}
        try:
            signature(layer.reset).bind(**keywords)
        except TypeError:
            raise UpslopeError(
                f"{type(layer).__name__} needs reset(self, *, seed=None, options=None), as in Gymnasium. "
                f"A wrapper passes both on to the environment that it wraps."
            ) from None


def time_limits(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]


def _stateful_layer(env: Any) -> Any:
    """The layer with `save_state` and `restore_state`, unless a wrapper outside it may have a state of its own."""
    wrappers = gymnasium.wrappers
    for layer in layers(env):
        if hasattr(layer, "save_state") and hasattr(layer, "restore_state"):
            return layer
        if not isinstance(layer, wrappers.TimeLimit | wrappers.OrderEnforcing | wrappers.PassiveEnvChecker):
            break
    return None


def _storable(state: Any) -> Any:
    """A copy that a checkpoint can hold."""
    if isinstance(state, dict) and all(isinstance(key, str) and key != "$array" for key in state):
        return {key: _storable(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return [_storable(value) for value in state]
    if state is None or isinstance(state, str | int | float):
        return state
    if (array := np.array(state)).dtype.kind in "biuf":
        return array
    raise UpslopeError(f"save_state() may return numbers, text, arrays, lists and dicts keyed by text, not {state!r}.")
