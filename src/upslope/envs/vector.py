"""A Gymnasium vector environment as a fleet. All three autoreset modes give the same transitions."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from upslope.envs.fleet import Fleet, Opening, Outcome, blaming, joined_masks
from upslope.envs.host import LARGEST_REWARD, Reader, Record
from upslope.errors import EnvError, UpslopeError
from upslope.parts.arrays import Array


class Vector(Fleet):
    def __init__(self, env: Any, reader: Reader) -> None:
        self.env, self.count, self.members, self._reader = env, env.num_envs, [env], reader
        self._mode = _autoreset_mode(env)
        # Only these are known to reset some environments and leave the rest. Others spend a step on each reset.
        resets_some = type(env) is SyncVectorEnv or (type(env) is AsyncVectorEnv and env.shared_memory)
        self._waits = self._mode is AutoresetMode.NEXT_STEP and not resets_some
        self._latest: Any = None  # the frames and info of a step that reset some environments
        self._ending_action: Any = None  # the last action, if it ended an episode

    def reset(self, seeds: dict[int, int | None]) -> list[Opening]:
        seed = next(iter(seeds.values()))
        if seed is None and self._waits:
            return [None] * len(seeds)
        if seed is None and self._mode is AutoresetMode.SAME_STEP:
            frames, info = self._latest
        else:
            self._use_up_autoresets(seed)
            some = {"options": {"reset_mask": np.isin(range(self.count), list(seeds))}}
            obs, info = self.env.reset(seed=seed, **(some if len(seeds) < self.count else {}))
            frames = self._frames(obs)
        return [(frames[i], blaming(i, self._reader.allowed, _entry(info, i))) for i in seeds]

    def _use_up_autoresets(self, seed: int | None) -> None:
        """Without shared memory, AsyncVectorEnv forgets to cancel them at a reset."""
        if self._waits and self._ending_action is not None and not getattr(self.env.unwrapped, "shared_memory", True):
            self.env.reset(seed=seed)
            self.env.step(self._ending_action)
            self._ending_action = None

    def step(self, actions: Array) -> Outcome:
        action = self._reader.actions.decode(actions.reshape(self.count, -1))
        obs, rewards, terminated, truncated, info = self.env.step(action)
        terminated, truncated, rewards = np.array(terminated, bool), np.array(truncated, bool), np.array(rewards, float)
        if not terminated.shape == truncated.shape == rewards.shape == (self.count,):
            raise EnvError(f"the rewards and both end flags must each have shape ({self.count},).")
        if not abs(rewards).max() <= LARGEST_REWARD:
            rewards = np.array([blaming(i, self._reader.reward, reward) for i, reward in enumerate(rewards)])
        ended, frames = terminated | truncated, self._frames(obs)
        self._ending_action = action if ended.any() else None
        masked = "action_mask" in info or "action_mask" in info.get("final_info", ())
        infos = [_entry(info, i) for i in range(self.count)] if masked else []
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            if "final_obs" not in info:
                raise EnvError("the vector environment resets in the same step, but its info has no final_obs.")
            self._latest, frames = (frames, info), frames.copy()
            for i in np.flatnonzero(ended).tolist():
                frames[i] = blaming(i, self._reader.frame, info["final_obs"][i])
                if masked:
                    infos[i] = _entry(info.get("final_info", {}), i)
        masks = [blaming(i, self._reader.allowed, one, ended[i]) for i, one in enumerate(infos)]
        allowed = joined_masks(masks, self._reader.actions)
        if self.count == 1:
            return frames[0], rewards[0], terminated[0], truncated[0], None if allowed is None else allowed[0]
        return frames, rewards, terminated, truncated, allowed

    def _frames(self, obs: Any) -> Array:
        try:
            return self._reader.observations.encode(obs).reshape(self.count, self._reader.observations.form.frame_size)
        except (UpslopeError, ValueError):  # go through them singly, to name the one at fault
            for i, one in enumerate(iterate(self.env.observation_space, obs)):
                blaming(i, self._reader.frame, one)
            raise EnvError(f"the observations are not a batch of {self.count}.") from None

    def records(self) -> list[Record]:
        return [None] * self.count

    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        return [False] * self.count


def _autoreset_mode(env: Any) -> Any:
    # Before Gymnasium 1.4 the metadata may be shared, and state the mode of whichever was built last.
    stated = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    return AutoresetMode(stated)


def _entry(info: dict[str, Any], i: int) -> dict[str, Any]:
    """One environment's action mask, as its own info would hold it."""

    def pick(batch: Any) -> Any:
        return {key: pick(part) for key, part in batch.items()} if isinstance(batch, dict) else batch[i]

    given = "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][i])
    return {"action_mask": pick(info["action_mask"])} if given else {}
