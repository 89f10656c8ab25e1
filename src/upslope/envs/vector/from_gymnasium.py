"""A Gymnasium vector environment as one of ours. All three autoreset modes give the same transitions."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from upslope.common.arrays import Array, NumpyArray
from upslope.envs.adapters import masks
from upslope.envs.adapters.python_env import LARGEST_REWARD, Record, StepReader, require_modern_resets
from upslope.envs.vector.base import EpisodeStart, VectorEnv, VectorStep, call_for_env, joined_masks
from upslope.errors import EnvError, UpslopeError
from upslope.spaces.observations import MASK


class GymnasiumVectorEnv(VectorEnv):
    def __init__(self, env: Any, reader: StepReader) -> None:
        self.env = env
        self.count = env.num_envs
        self.members = [env]
        self._reader = reader
        self._stated_mode = _autoreset_mode(env)
        self._mode = self._stated_mode or AutoresetMode.NEXT_STEP
        # Only these are known to reset some environments and leave the rest. Others spend a step on each reset.
        resets_some = type(env) is SyncVectorEnv or (type(env) is AsyncVectorEnv and env.shared_memory)
        self._spends_step_on_reset = self._mode is AutoresetMode.NEXT_STEP and not resets_some
        self._latest: Any = None  # the frames and info of a step that reset some environments
        self._ending_action: Any = None  # the last action, if it ended an episode
        self._mask_method = masks.vector_mask_method(env) if reader.actions.choices else None
        if reader.actions.choices:
            masks.keep_observed_mask(env, reader.actions.options)

    def reset(self, seeds: dict[int, int | None]) -> list[EpisodeStart]:
        seed = next(iter(seeds.values()))
        if seed is None and self._spends_step_on_reset:
            return [None] * len(seeds)
        if seed is None and self._mode is AutoresetMode.SAME_STEP:
            frames, info = self._latest
        else:
            self._flush_autoresets(seed)
            obs, info = self._reset(seed, list(seeds))
            frames = self._frames(obs)
            if self._reader.observations.awaits_reading:
                self._reader.observations.measure_from_reading(obs)
                frames = self._frames(obs)
        from_method = self._masks_from_method(list(seeds))
        return [
            (frames[i], self._action_mask(i, _entry(info, MASK, i), False, frames[i], from_method.get(i)))
            for i in seeds
        ]

    def _reset(self, seed: int | None, indices: list[int]) -> Any:
        try:
            if len(indices) < self.count:
                return _reset_some(self.env, seed, np.isin(range(self.count), indices))
            return self.env.reset(seed=seed)
        except TypeError:
            require_modern_resets(self.env, given_options=len(indices) < self.count)
            for member in getattr(self.env.unwrapped, "envs", ()):
                require_modern_resets(member, given_options=True)
            raise

    def _masks_from_method(self, indices: list[int]) -> dict[int, Any]:
        if self._mask_method is None or not indices:
            return {}
        return dict(zip(indices, self._mask_method(indices), strict=True))

    def _action_mask(self, i: int, mask: Any, ended: bool, frame: NumpyArray, from_method: Any) -> NumpyArray | None:
        return call_for_env(i, self._reader.action_mask, {MASK: mask}, ended, frame, from_method)

    def _flush_autoresets(self, seed: int | None) -> None:
        """Without shared memory, AsyncVectorEnv forgets to cancel them at a reset."""
        pending = self._spends_step_on_reset and self._ending_action is not None
        if pending and not getattr(self.env.unwrapped, "shared_memory", True):
            self.env.reset(seed=seed)
            self.env.step(self._ending_action)
            self._ending_action = None

    def step(self, actions: Array) -> VectorStep:
        action = self._reader.actions.decode(actions.reshape(self.count, -1))
        obs, rewards, terminated, truncated, info = self.env.step(action)
        rewards = np.array(rewards, float)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        if not terminated.shape == truncated.shape == rewards.shape == (self.count,):
            raise EnvError(f"the rewards and both end flags must each have shape ({self.count},).")
        if not abs(rewards).max() <= LARGEST_REWARD:
            rewards = np.array([call_for_env(i, self._reader.reward, reward) for i, reward in enumerate(rewards)])
        ended = terminated | truncated
        frames = self._frames(obs)
        self._ending_action = action if ended.any() else None
        already_reset = ended & (self._mode is AutoresetMode.SAME_STEP)
        if self._stated_mode is None and self._ending_action is not None:
            _require_no_reset_yet(info, int(ended.argmax()))
        if already_reset.any():
            self._latest = frames, info
            frames = self._with_final_frames(frames, info, ended)
        action_mask = None
        if self._mask_method or self._reader.observes_mask or _may_hold_masks(info):
            from_method = self._masks_from_method(np.flatnonzero(~(terminated | already_reset)).tolist())
            found = []
            for i in range(self.count):
                mask = _final_mask(info, i) if already_reset[i] else _entry(info, MASK, i)
                found.append(self._action_mask(i, mask, ended[i], frames[i], from_method.get(i)))
            action_mask = joined_masks(found, self._reader.actions)
        if self.count == 1:
            return frames[0], rewards[0], terminated[0], truncated[0], None if action_mask is None else action_mask[0]
        return frames, rewards, terminated, truncated, action_mask

    def _with_final_frames(self, frames: NumpyArray, info: Any, ended: NumpyArray) -> NumpyArray:
        """With each ended episode's last frame, in place of the next episode's first."""
        frames = frames.copy()
        for i in np.flatnonzero(ended).tolist():
            final = _entry(info, "final_obs", i)
            if final is None:
                raise EnvError("the vector environment resets in the same step, but its info has no final_obs.")
            frames[i] = call_for_env(i, self._reader.frame, final)
        return frames

    def _frames(self, obs: Any) -> NumpyArray:
        observations = self._reader.observations
        try:
            return observations.encode(obs).reshape(self.count, observations.layout.frame_size)
        except UpslopeError, ValueError:  # go through them singly, to name the one at fault
            for i, one in enumerate(iterate(self.env.observation_space, obs)):
                call_for_env(i, self._reader.frame, one)
            raise EnvError(f"the observations are not a batch of {self.count}.") from None

    def records(self) -> list[Record]:
        return [None] * self.count

    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        return [False] * self.count


def _autoreset_mode(env: Any) -> AutoresetMode | None:
    # Before Gymnasium 1.4 the metadata may be shared, and state the mode of whichever was built last.
    stated = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
    return AutoresetMode(stated) if stated else None


def _require_no_reset_yet(info: Any, i: int) -> None:
    """One that states no mode is taken to reset at the next step. A final observation in `info` belies that."""
    for key in ("final_obs", "final_observation", "terminal_observation"):
        if key in (info[i] if isinstance(info, list) else info):
            raise EnvError(
                f"the vector environment's info has {key}, so it resets in the same step. Set its "
                f"metadata['autoreset_mode'] to AutoresetMode.SAME_STEP, and give that observation as final_obs."
            )


class _Options(dict[str, Any]):
    """Reaches another process as None, once it is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (dict, (dict(self),)) if self else (type(None), ())


class _WithoutEmptyOptions:
    """Stands in for a sub-environment while it is reset."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def reset(self, seed: int | None, options: dict[str, Any]) -> Any:
        return self._env.reset(seed=seed, options=options or None)


def _reset_some(env: Any, seed: int | None, which: NumpyArray) -> Any:
    """Gymnasium takes its mask out of the options, and would hand each member the empty dict that is left."""
    inner = env.unwrapped
    options = _Options(reset_mask=which)
    if not isinstance(inner, SyncVectorEnv):
        return env.reset(seed=seed, options=options)

    members = inner.envs
    inner.envs = [_WithoutEmptyOptions(member) for member in members]
    try:
        return env.reset(seed=seed, options=options)
    finally:
        inner.envs = members


def _may_hold_masks(info: Any) -> bool:
    return isinstance(info, list) or MASK in info or MASK in info.get("final_info", ())


def _final_mask(info: Any, i: int) -> Any:
    if isinstance(info, list):
        return info[i].get("final_info", {}).get(MASK)
    return _entry(info.get("final_info", {}), MASK, i)


def _entry(info: Any, key: str, i: int) -> Any:
    """What one environment's own info would hold under `key`, or None. DictInfoToList gives a list of those."""

    def pick(batch: Any) -> Any:
        return {name: pick(part) for name, part in batch.items()} if isinstance(batch, dict) else batch[i]

    if isinstance(info, list):
        return info[i].get(key)
    given = key in info and (f"_{key}" not in info or info[f"_{key}"][i])
    return pick(info[key]) if given else None
