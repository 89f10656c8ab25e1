"""A Gymnasium vector environment as a fleet. All three autoreset modes give the same transitions."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from upslope.envs.fleet import Fleet, Opening, Outcome, joined_masks
from upslope.envs.host import LARGEST_REWARD, Reader, Record
from upslope.errors import EnvError, UpslopeError
from upslope.parts.arrays import Array


class Vector(Fleet):
    def __init__(self, env: Any, reader: Reader, close: Any) -> None:
        self.env, self.count, self._reader, self._close = env, env.num_envs, reader, close
        self.members = [env]
        stated = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode = AutoresetMode(stated)
        # Only these are known to reset some environments and leave the rest. Others spend a step on each reset.
        resets_some = type(env) is SyncVectorEnv or (type(env) is AsyncVectorEnv and env.shared_memory)
        self._waits = self._mode is AutoresetMode.NEXT_STEP and not resets_some and self.count > 1
        self._latest: Any = None  # the frames and info of the last step

    def reset(self, seeds: dict[int, int | None]) -> list[Opening]:
        seed = next(iter(seeds.values()))
        if seed is None and self._waits:
            return [None] * len(seeds)
        if seed is None and self._mode is AutoresetMode.SAME_STEP:
            frames, info = self._latest
        else:
            some = {"options": {"reset_mask": np.isin(range(self.count), list(seeds))}}
            obs, info = self.env.reset(seed=seed, **(some if len(seeds) < self.count else {}))
            frames = self._frames(obs)
        return [(frames[i], self._read(i, "allowed", _entry(info, i))) for i in seeds]

    def step(self, actions: Array) -> Outcome:
        obs, rewards, terminated, truncated, info = self.env.step(
            self._reader.actions.decode(actions.reshape(self.count, -1))
        )
        terminated, truncated, rewards = np.array(terminated, bool), np.array(truncated, bool), np.array(rewards, float)
        if not abs(rewards).max() <= LARGEST_REWARD:
            rewards = np.array([self._read(i, "reward", reward) for i, reward in enumerate(rewards)])
        ended, frames = terminated | truncated, self._frames(obs)
        masked = "action_mask" in info or "action_mask" in info.get("final_info", ())
        infos = [_entry(info, i) for i in range(self.count)] if masked else []
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            if "final_obs" not in info:
                raise EnvError("the vector environment resets in the same step, but its info has no final_obs.")
            self._latest, frames = (frames, info), frames.copy()
            for i in np.flatnonzero(ended):
                frames[i] = self._read(i, "frame", info["final_obs"][i])
                if masked:
                    infos[i] = _entry(info.get("final_info", {}), i)
        masks = [self._read(i, "allowed", one, ended[i]) for i, one in enumerate(infos)]
        outcome = frames, rewards, terminated, truncated, joined_masks(masks, self._reader.actions)
        return outcome if self.count > 1 else tuple(x if x is None else x[0] for x in outcome)  # type: ignore[return-value]

    def _frames(self, obs: Any) -> Array:
        try:
            return self._reader.observations.encode(obs).reshape(self.count, self._reader.observations.form.frame_size)
        except (UpslopeError, ValueError):  # go through them singly, to name the one at fault
            singles = iterate(self.env.observation_space, obs)
            return np.array([self._read(i, "frame", one) for i, one in enumerate(singles)])

    def _read(self, index: int, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._reader, method)(*arguments)
        except EnvError as error:
            error.index = int(index)
            raise

    def records(self) -> list[Record]:
        return [None] * self.count

    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        return [False] * self.count

    def close(self) -> None:
        self._close(self.env)


def _entry(info: dict[str, Any], i: int) -> dict[str, Any]:
    """One environment's action mask, as its own info would hold it."""

    def pick(batch: Any) -> Any:
        return {key: pick(part) for key, part in batch.items()} if isinstance(batch, dict) else batch[i]

    given = "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][i])
    return {"action_mask": pick(info["action_mask"])} if given else {}
