"""The Python environments of a run, stepped together. With only one, values have no leading axis."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from upslope.common.arrays import Array, NumpyArray
from upslope.envs.adapters.python_env import PythonEnv, Record
from upslope.errors import EnvError
from upslope.spaces.actions import Actions

type PerEnv = Any
"""One environment's number or flag, or a sequence with one for each environment."""

type VectorStep = tuple[NumpyArray, PerEnv, PerEnv, PerEnv, NumpyArray | None]
"""The true next frames, the rewards, `terminated`, `truncated`, and the action masks if any environment gave one."""

type EpisodeStart = tuple[NumpyArray, NumpyArray | None] | None
"""An episode's first frame and mask; None if the environment spends its next step on the reset."""


class VectorEnv(abc.ABC):
    """An EnvError from any method carries the index of its environment."""

    count: int
    members: Sequence[Any] = ()  # the environments that it holds in this process

    @abc.abstractmethod
    def reset(self, seeds: dict[int, int | None]) -> list[EpisodeStart]:
        """Begin an episode in each environment that `seeds` names."""

    @abc.abstractmethod
    def step(self, actions: Array) -> VectorStep: ...

    @abc.abstractmethod
    def records(self) -> list[Record]: ...

    @abc.abstractmethod
    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        """Bring the environments to where `records` left them, and say for which that worked."""

    def baseline_action(self) -> NumpyArray:
        """If a baseline runs beside its one environment, what that would do now, in ±1."""
        raise NotImplementedError

    def close(self, close_member: Callable[[Any], None]) -> None:
        for env in self.members:
            close_member(env)


def call_for_env(index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and mark any EnvError from it as being environment `index`'s."""
    try:
        return function(*arguments)
    except EnvError as error:
        error.index = index
        raise


def joined_masks(masks: Sequence[NumpyArray | None], actions: Actions) -> NumpyArray | None:
    """An environment that gave no mask allows everything. None if none gave one."""
    if all(mask is None for mask in masks):
        return None
    return np.array([np.ones(actions.options, bool) if mask is None else mask for mask in masks])


class SeparateEnvs(VectorEnv):
    """Separate environments. A subclass says where they run."""

    def __init__(self, count: int, actions: Actions) -> None:
        self.count = count
        self.actions = actions

    @abc.abstractmethod
    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        """The results of a method of PythonEnv, in each environment that `arguments` names."""

    def reset(self, seeds: dict[int, int | None]) -> list[EpisodeStart]:
        return self.call("reset", {i: (seed,) for i, seed in seeds.items()})

    def step(self, actions: Array) -> VectorStep:
        if self.count == 1:
            return self.call("step", {0: (actions,)})[0]
        results = self.call("step", {i: (action,) for i, action in enumerate(actions)})
        frames, rewards, terminated, truncated, masks = zip(*results, strict=True)
        return np.array(frames), rewards, np.array(terminated), np.array(truncated), joined_masks(masks, self.actions)

    def records(self) -> list[Record]:
        return self.call("record", dict.fromkeys(range(self.count), ()))

    def restore(self, records: list[Record], frames: Array, may_replay: bool) -> list[bool]:
        return self.call("restore", {i: (records[i], frames[i], may_replay) for i in range(self.count)})


class SerialVectorEnv(SeparateEnvs):
    """On the caller's thread, one after another."""

    def __init__(self, envs: list[PythonEnv]) -> None:
        super().__init__(len(envs), envs[0].actions)
        self.envs = envs
        self.members = [env.env for env in envs]
        if len(envs) == 1:
            # The commonest case, and a hot path: skip two calls on every step.
            self.step = envs[0].step  # type: ignore[method-assign, assignment]

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        return [call_for_env(i, getattr(self.envs[i], method), *given) for i, given in arguments.items()]
