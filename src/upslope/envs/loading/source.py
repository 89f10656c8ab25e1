"""From whatever a user calls an environment to instances of it."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from upslope.common import checks
from upslope.envs import ENVIRONMENTS, register
from upslope.envs.adapters import atari
from upslope.envs.loading import arguments, files, naming
from upslope.envs.loading.identity import Definition
from upslope.errors import UpslopeError

EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}

register()


def built_in(name: str) -> Any:
    module, class_name, *_ = ENVIRONMENTS[name]
    return getattr(importlib.import_module(f"upslope.envs.builtin.{module}"), class_name)


def is_built_in(env: Any) -> bool:
    return any(type(env).__module__ == f"upslope.envs.builtin.{module}" for module, *_ in ENVIRONMENTS.values())


def is_compiled(env: Any) -> bool:
    base = sys.modules.get("upslope.envs.base")  # if it was never imported, nothing can be an instance
    return base is not None and isinstance(env, base.Env)


def is_vector(env: Any) -> bool:
    return isinstance(env, gymnasium.vector.VectorEnv)


def spaces_of(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of one environment."""
    prefix = "single_" if is_vector(env) else ""
    return getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")


def make(env: Any, **env_args: Any) -> Any:
    """Open an environment as training sees it: for an Atari game, with the standard preprocessing."""
    return Source(env, env_args).make()


class Outside(gymnasium.Env[Any, Any]):
    """Stands for an environment that the user steps in a loop of their own."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space


class Source:
    """An id, a `module:factory` or `file.py:factory` string, an MDP's CSV file, a class, a factory or an instance."""

    def __init__(self, env: Any, env_args: Mapping[str, Any] | None = None) -> None:
        self.given, self.env_args = env, dict(env_args or {})
        self.id: str | None = None  # a registered id, which a stored run may reopen by itself
        self.instance: Any = None  # the user's own object: there is only one, and it is not ours to close
        self.simulator = False  # known to be software only, so that replaying actions on it is harmless
        self.standard = False  # its id has the meaning that Gymnasium, ALE or upslope gives it
        self._factory: Callable[..., Any] | None = None
        self._spec: Any = None  # what the id stood for when it was given
        self._definition: Definition | None = None
        if isinstance(env, str):
            self.name = env
            self._find(env)
        elif inspect.isclass(env) or (callable(env) and not hasattr(env, "step")):
            self.name, self._factory = getattr(env, "__name__", type(env).__name__), env
            self._definition = Definition.of(env)
        else:
            self.instance = _checked(env)
            self.name = type(getattr(self.instance, "unwrapped", self.instance)).__name__
            if self.env_args:
                raise UpslopeError("env_args cannot be applied to an environment that is already built.")

    @classmethod
    def again(cls, env: Any, env_args: Mapping[str, Any] | None, label: Mapping[str, Any]) -> "Source":
        """`env` if given, else the one in a stored `label`, if opening it runs no code of a file's choosing.

        The label's arguments carry over to the environment that it names, and to no other.
        """
        if env is None:
            env = label.get("id")
            if not (isinstance(env, str) and ":" not in env and naming.is_id(env)):
                raise UpslopeError(
                    f"{label.get('name')!r} cannot be reopened from a registered id, and stored files never run "
                    f"code that they name. Give the environment again, with --env or env=."
                )
        source = cls(env, env_args)
        stored = arguments.restored(label)
        lacking = [name for name in (*stored, *label.get("unstored", [])) if name not in source.env_args]
        same = source._is_in(label) if lacking else False
        if same is None and source._takes(lacking):
            raise UpslopeError(
                f"{label.get('name')} was built with {', '.join(lacking)}, and {source.name} may or may not be the "
                f"same environment. Give the value to use, with --env-arg or env_args. Stored: {stored}."
            )
        if same:
            source.env_args = stored | source.env_args
            if missing := [name for name in lacking if name not in stored]:
                raise UpslopeError(
                    f"{source.name} was built with {', '.join(missing)}, which a file cannot hold. "
                    f"Give it again, with --env-arg or env_args."
                )
        return source

    def _is_in(self, label: Mapping[str, Any]) -> bool | None:
        """Whether this is the environment that `label` names. None if that cannot be told."""
        if self.instance is not None or self.id != label.get("id"):
            return False
        if self.id and not (self._definition and "definition" in label):
            return True
        return self._definition is not None and self._definition.is_in(label, self.name)

    def _takes(self, names: list[str]) -> bool:
        try:
            inspect.signature(self._factory or gymnasium.make).bind_partial(**dict.fromkeys(names))
        except TypeError:
            return False
        return True

    def label(self) -> dict[str, Any]:
        """What files record about the environment."""
        label = {"name": self.name, "id": self.id, **arguments.stored(self.env_args)}
        if self.env_args and self._definition:  # to tell later whose arguments these are
            label["definition"] = self._definition.stored()
        return label

    def rendering(self) -> "Source":
        """The same environment, built so that `render` returns pictures if it takes a `render_mode`."""
        if self.instance is None and (
            not self._factory or "render_mode" in inspect.signature(self._factory).parameters
        ):
            return Source(self.given, {**self.env_args, "render_mode": "rgb_array"})
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process imports a named file for itself, and may not know of an id that this one registered.
        return _revived, (self.given, self.env_args, self._spec)

    def require_portable(self) -> None:
        import cloudpickle

        try:
            cloudpickle.dumps(self)
        except Exception as error:
            raise UpslopeError(f"{self.name} cannot be sent to another process ({error}). Give a factory.") from None

    @contextmanager
    def opened(self) -> Iterator[Any]:
        env = self.make()
        try:
            yield env
        finally:
            self.close(env)

    def close(self, env: Any) -> None:
        if env is not self.instance and hasattr(env, "close"):
            env.close()

    def _find(self, text: str) -> None:
        if text.lower().endswith(".csv"):
            from upslope.tabular import MDP

            self._factory = functools.partial(MDP.from_csv, text)
            self._definition = Definition("", Path(text).expanduser().resolve())
            return
        if text.startswith("gymnax/"):
            from upslope.envs.adapters import from_gymnax

            self.id, self._factory = text, functools.partial(from_gymnax.make, text.removeprefix("gymnax/"))
            return
        place, colon, name = text.rpartition(":")
        if not colon and text.endswith(".py"):
            raise UpslopeError(f"Name the environment's class or factory too, as in {text}:MyEnv.")
        if colon:
            module = files.import_file(Path(place)) if place.endswith(".py") else naming.import_module(place)
            if hasattr(module, name) and name not in gymnasium.registry:
                self._factory = getattr(module, name)
                if not callable(self._factory):
                    raise UpslopeError(f"{text} is not a class or a function.")
                self._definition = Definition.of(self._factory)
                return
            if name not in gymnasium.registry:  # importing the module may have registered it
                raise naming.missing_from(module, place, name)
            if place.endswith(".py"):
                self._definition = Definition(name, Path(module.__file__ or place))
        self.id = naming.registered(name)
        self._spec = gymnasium.registry[self.id]
        entry_point = str(self._spec.entry_point)
        self.simulator = entry_point.startswith(("gymnasium.envs.", "ale_py."))
        if self.id in ENVIRONMENTS and entry_point.startswith("upslope.envs."):
            self._factory = built_in(self.id)
        self.standard = self.simulator or self._factory is not None

    def make(self) -> Any:
        if self.instance is not None:
            return self.instance
        if self._factory is None:
            return _checked(self._make_registered())
        try:
            inspect.signature(self._factory).bind(**self.env_args)
        except TypeError as error:
            raise UpslopeError(f"Cannot build {self.name}: {error}. Arguments go in --env-arg or env_args.") from None
        return _checked(self._factory(**self.env_args))

    def _make_registered(self) -> Any:
        assert self.id is not None
        try:
            return (atari.make if atari.is_game(self._spec) else gymnasium.make)(self._spec, **self.env_args)
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            entry_point = str(self._spec.entry_point)
            if getattr(self._spec.entry_point, "__module__", None) == "gymnasium.envs":  # it is there only to raise
                raise naming.withdrawn(self.id, error) from None
            for package, extra in EXTRAS.items():
                if entry_point.startswith(package):
                    message = f"{self.id} needs a package that is missing: pip install 'gymnasium[{extra}]'"
                    raise UpslopeError(message) from error
            if self.simulator:
                raise UpslopeError(f"Cannot build {self.id}: {error}") from error
            raise
        except TypeError as error:
            if self.simulator or "unexpected keyword argument" in str(error):
                raise UpslopeError(f"Cannot build {self.id}: {error}") from error
            raise


def _revived(given: Any, env_args: dict[str, Any], spec: Any) -> Source:
    if spec is not None and spec.id not in gymnasium.registry and ":" not in given and not naming.is_id(spec.id):
        gymnasium.registry[spec.id] = spec
    return Source(given, env_args)


def _checked(env: Any) -> Any:
    """The environment, adapted if it is an MDP, one of gymnax's, or an Atari game."""
    if hasattr(env, "as_env"):
        env = env.as_env()
    elif hasattr(env[0] if isinstance(env, tuple) and env else env, "step_env"):
        from upslope.envs.adapters.from_gymnax import Gymnax

        env = Gymnax(*env) if isinstance(env, tuple) else Gymnax(env)
    elif atari.shows_whole_screen(env):
        env = atari.prepared(env)
    for needed in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, needed):
            raise UpslopeError(f"A {type(env).__name__} is not an environment: it has no {needed}.")
    if is_compiled(env):
        checks.optional(checks.whole(1))("max_episode_steps", env.max_episode_steps)
    else:
        try:
            inspect.signature(getattr(env, "unwrapped", env).reset).bind(seed=0)
        except TypeError:
            raise UpslopeError(
                "The environment needs reset(self, *, seed=None, options=None), as in Gymnasium."
            ) from None
    return env
