"""Finding an environment's action masks under its wrappers."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from upslope.spaces.nested import leaves
from upslope.spaces.observations import MASK

METHOD = "action_masks"  # sb3-contrib's name

type MaskGetter = Callable[[list[int]], list[Any]]
"""Gives the masks of the sub-environments at these indices of a vector environment."""


def _with_same_actions(env: Any) -> list[Any]:
    """`env` and what it wraps. Below a wrapper that changes the action space, a mask is about other actions."""
    if isinstance(env, gymnasium.Wrapper | VectorWrapper) and env.env.action_space == env.action_space:
        return [env, *_with_same_actions(env.env)]
    return [env]


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks()`, if there is one."""
    methods = (getattr(layer, METHOD, None) for layer in _with_same_actions(env))
    return next(filter(callable, methods), None)


def vector_mask_method(env: Any) -> MaskGetter | None:
    """For a vector environment that has `action_masks()`, or whose sub-environments do."""
    if method := mask_method(env):
        return lambda indices: _selected(method(), indices)
    inner = _with_same_actions(env)[-1]
    if isinstance(inner, AsyncVectorEnv) and any(inner.call("has_wrapper_attr", METHOD)):
        return lambda indices: _selected(inner.call(METHOD), indices)
    if isinstance(inner, SyncVectorEnv) and any(methods := [mask_method(member) for member in inner.envs]):
        return lambda indices: [_mask_from(methods[i]) for i in indices]
    return None


def _mask_from(method: Callable[[], Any] | None) -> Any:
    return method() if method else None


def _selected(masks: Any, indices: list[int]) -> list[Any]:
    return [masks[i] for i in indices]


def keep_observed_mask(env: Any, options: int) -> None:
    """If a wrapper flattens, stacks or drops `obs["action_mask"]`, have the mask come out in `info`."""
    stack = _with_same_actions(env)
    depth = next((i for i, layer in enumerate(stack) if _observed_flags(layer) == options), None)
    if depth is None and isinstance(stack[-1], SyncVectorEnv):
        for member in stack[-1].envs:
            keep_observed_mask(member, options)
    elif depth is not None and depth > 0 and not isinstance(stack[depth], _MaskInInfo):
        kind = _VectorMaskInInfo if isinstance(env, VectorEnv) else _SingleMaskInInfo
        stack[depth - 1].env = kind(stack[depth])


def _observed_flags(env: Any) -> int:
    space: Any = getattr(env, "single_observation_space" if isinstance(env, VectorEnv) else "observation_space", None)
    return sum(math.prod(leaf.shape or ()) for path, leaf in leaves(space) if path[:1] == (MASK,))


class _MaskInInfo:
    env: Any

    @property
    def spec(self) -> Any:
        return self.env.spec  # `gymnasium.make` rebuilds the user's wrappers from it

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        return obs, self._with_mask(obs, info)

    def step(self, action: Any) -> Any:
        obs, *rest, info = self.env.step(action)
        return obs, *rest, self._with_mask(obs, info)

    def _with_mask(self, obs: Any, info: Any) -> Any:
        if not isinstance(info, list):
            return {MASK: obs[MASK], **info}
        masks = iterate(self.env.observation_space[MASK], obs[MASK])  # under DictInfoToList
        return [{MASK: mask, **own} for mask, own in zip(masks, info, strict=True)]

    def __getattr__(self, name: str) -> Any:
        # The wrapper outside may use any attribute of what it wrapped.
        return getattr(object.__getattribute__(self, "env"), name)


class _SingleMaskInInfo(_MaskInInfo, gymnasium.Wrapper):
    pass


class _VectorMaskInInfo(_MaskInInfo, VectorWrapper):
    pass
