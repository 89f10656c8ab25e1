"""The Python environments of a run, stepped together. With only one, values have no leading axis."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from upslope.common.arrays import Array
from upslope.envs.adapters.python_env import PythonEnv, Record
from upslope.errors import EnvError
from upslope.spaces.actions import Actions

Outcome: TypeAlias = tuple[Array, Array, Array, Array, Array | None]
"""The true next frames, the rewards, both end flags, and the action masks if any environment gave one."""

Opening: TypeAlias = tuple[Array, Array | None] | None
"""An episode's first frame and mask; None if the environment spends its next step on the reset."""


class VectorEnv(abc.ABC):
    """An EnvError from any method carries the index of its environment."""

    count: int
    members: Sequence[Any] = ()  # the environments that it holds in this process

    @abc.abstractmethod
    def reset(self, seeds: dict[int, int | None]) -> list[Opening]:
        """Begin an episode in each environment that `seeds` names."""

    @abc.abstractmethod
    def step(self, actions: Array) -> Outcome: ...

    @abc.abstractmethod
    def records(self) -> list[Record]: ...

    @abc.abstractmethod
    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        """Bring the environments to where `records` left them, and say for which that worked."""

    def close(self, close_member: Callable[[Any], None]) -> None:
        for env in self.members:
            close_member(env)


def blaming(index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and mark any EnvError from it as being environment `index`'s."""
    try:
        return function(*arguments)
    except EnvError as error:
        error.index = index
        raise


def joined_masks(masks: Sequence[Array | None], actions: Actions) -> Array | None:
    if all(mask is None for mask in masks):
        return None
    return np.array([np.ones(actions.options, bool) if mask is None else mask for mask in masks])


class Copies(VectorEnv):
    """Separate environments. A subclass says where they run."""

    def __init__(self, count: int, actions: Actions) -> None:
        self.count, self.actions = count, actions

    @abc.abstractmethod
    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        """The results of a method of HostEnv, in each environment that `arguments` names."""

    def reset(self, seeds: dict[int, int | None]) -> list[Opening]:
        return self.call("reset", {i: (seed,) for i, seed in seeds.items()})

    def step(self, actions: Array) -> Outcome:
        if self.count == 1:
            return self.call("step", {0: (actions,)})[0]
        frames, rewards, terminated, truncated, masks = zip(
            *self.call("step", dict(enumerate(zip(actions)))), strict=True
        )
        return np.array(frames), rewards, np.array(terminated), np.array(truncated), joined_masks(masks, self.actions)

    def records(self) -> list[Record]:
        return self.call("record", dict.fromkeys(range(self.count), ()))

    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        return self.call("restore", {i: (records[i], frames[i], may_replay) for i in range(self.count)})


class SerialVectorEnv(Copies):
    """On the caller's thread, one after another."""

    def __init__(self, envs: list[PythonEnv]) -> None:
        super().__init__(len(envs), envs[0].actions)
        self.envs, self.members = envs, [host.env for host in envs]
        if len(envs) == 1:
            self.step = envs[0].step  # type: ignore[method-assign, assignment]  # the commonest case, with no detour

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        return [blaming(i, getattr(self.envs[i], method), *given) for i, given in arguments.items()]


class Lockstep:
    """A fleet played outside training: what each environment shows now, with a new episode after each that ends."""

    def __init__(self, vector_env: VectorEnv, actions: Actions, seed: int) -> None:
        self.vector_env, self.action_mask = vector_env, np.ones((vector_env.count, actions.options), bool)
        openings = [opening for opening in vector_env.reset(dict.fromkeys(range(vector_env.count), seed)) if opening]
        self.frames = np.array([frame for frame, _ in openings])
        self._show(dict(enumerate(openings)))

    def step(self, actions: Array) -> tuple[Array, Array]:
        """The rewards, and which episodes ended."""
        count = self.vector_env.count
        frames, rewards, terminated, truncated, action_mask = self.vector_env.step(
            actions[0] if count == 1 else actions
        )
        self.frames = np.array(frames).reshape(count, -1)
        self.action_mask[:] = True if action_mask is None else action_mask
        ended = np.reshape(terminated | truncated, count)
        if over := np.flatnonzero(ended).tolist():
            self._show(dict(zip(over, self.vector_env.reset(dict.fromkeys(over)), strict=True)))
        return np.reshape(rewards, count), ended

    def _show(self, openings: dict[int, Opening]) -> None:
        for i, opening in openings.items():
            if opening:
                self.frames[i], self.action_mask[i] = opening[0], True if opening[1] is None else opening[1]
