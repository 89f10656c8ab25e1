"""From whatever a user calls an environment to instances of it."""

import copy
import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from upslope.common import checks
from upslope.common.signatures import signature
from upslope.envs.adapters import atari, masks
from upslope.envs.loading import arguments, files, naming, varying
from upslope.envs.loading.identity import Definition
from upslope.envs.registry import ENTRY_POINT, ENVIRONMENTS, built_in
from upslope.errors import UpslopeError

MOST_COMPILED = 8  # variants of a compiled environment, each of which adds to the time of every step
EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


def is_compiled(env: Any) -> bool:
    base = sys.modules.get("upslope.envs.base")  # if it was never imported, nothing can be an instance
    return base is not None and isinstance(env, base.Env)


def is_vector(env: Any) -> bool:
    return isinstance(env, gymnasium.vector.VectorEnv)


def spaces_of(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of one environment."""
    if is_vector(env):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def make(env: Any, **env_args: Any) -> Any:
    """Open an environment as training sees it: for an Atari game, with the standard preprocessing."""
    return Source(env, env_args).make()


class ExternalEnv(gymnasium.Env[Any, Any]):
    """Stands for an environment that the user steps in a loop of their own."""

    def __init__(
        self, observation_space: Any, action_space: Any, names: Mapping[str, Any] | None = None, dt: float | None = None
    ) -> None:
        """`names` has those of the "observation" and the "action"."""
        self.observation_space, self.action_space, self.dt = observation_space, action_space, dt
        self.observation_names, self.action_names = map((names or {}).get, ("observation", "action"))


class Source:
    """An id, a `module:factory` or `file.py:factory` string, a data file, a class, a factory or an instance."""

    def __init__(self, env: Any, env_args: Mapping[str, Any] | None = None) -> None:
        self.given, self.env_args = env, dict(env_args or {})
        self.id: str | None = None  # a registered id, which a stored run may reopen by itself
        self.instance: Any = None  # the user's own object: there is only one, and it is not ours to close
        self.simulator = False  # known to be software only, so that replaying actions on it is harmless
        self.standard = False  # its id has the meaning that Gymnasium, ALE or upslope gives it
        self._factory: Callable[..., Any] | None = None
        self._spec: Any = None  # what the id stood for when it was given
        self._definition: Definition | None = None
        self.is_data_file = False
        self.vary: tuple[str, ...] | None = None
        self._read: Any = None  # a compiled environment never changes, so a data file is read only once
        if isinstance(env, str):
            self.name = env
            self._find(env)
        elif inspect.isclass(env) or (callable(env) and not hasattr(env, "step")):
            self.name = getattr(env, "__name__", type(env).__name__)
            self._factory = env
            self._definition = Definition.of(env)
        else:
            self.instance = _checked(env)
            self.name = type(getattr(self.instance, "unwrapped", self.instance)).__name__
            if self.env_args:
                raise UpslopeError("env_args cannot be applied to an environment that is already built.")

    @classmethod
    def reopen(cls, env: Any, env_args: Mapping[str, Any] | None, label: Mapping[str, Any]) -> Source:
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
            signature(self._factory or gymnasium.make).bind_partial(**dict.fromkeys(names))
        except TypeError:
            return False
        return True

    def label(self) -> dict[str, Any]:
        """What files record about the environment."""
        label = {"name": self.name, "id": self.id, **arguments.stored(self.env_args)}
        if self.env_args and self._definition:  # to tell later whose arguments these are
            label["definition"] = self._definition.stored()
        return label

    def rendering(self) -> Source:
        """The same environment, built so that `render` returns pictures if it takes a `render_mode`."""
        if self.instance is not None:
            return self
        if self._factory is not None and "render_mode" not in signature(self._factory).parameters:
            return self
        return Source(self.given, {**self.env_args, "render_mode": "rgb_array"})

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process imports a named file for itself, and may not know of an id that this one registered.
        return _unpickled, (self.given, self.env_args, self._spec, self.vary)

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
        if opener := naming.file_opener(text):
            self._factory = functools.partial(pkgutil.resolve_name(opener), text)
            self.is_data_file = True
            self._definition = Definition("", Path(text).expanduser().resolve())
        elif text.startswith("gymnax/"):
            from upslope.envs.adapters import from_gymnax

            self.id = text
            self._factory = functools.partial(from_gymnax.make, text.removeprefix("gymnax/"))
        elif ":" in text:
            place, _, name = text.rpartition(":")
            self._find_in_module(place, name)
        elif text.endswith(".py"):
            raise UpslopeError(f"Name the environment's class or factory too, as in {text}:MyEnv.")
        else:
            self._find_registered(text)

    def _find_in_module(self, place: str, name: str) -> None:
        is_file = place.endswith(".py")
        module = files.import_file(Path(place)) if is_file else naming.import_module(place)
        if name in gymnasium.registry:  # importing the module may have registered it
            if is_file:
                self._definition = Definition(name, Path(module.__file__ or place))
            self._find_registered(name)
            return
        if not hasattr(module, name):
            raise naming.missing_from(module, place, name)
        self._factory = getattr(module, name)
        if not callable(self._factory):
            raise UpslopeError(f"{place}:{name} is not a class or a function.")
        self._definition = Definition.of(self._factory)

    def _find_registered(self, name: str) -> None:
        self.id = naming.registered(name)
        self._spec = gymnasium.registry[self.id]
        entry_point = str(self._spec.entry_point)
        self.simulator = entry_point.startswith(("gymnasium.envs.", "ale_py."))
        if self.id in ENVIRONMENTS and entry_point == ENTRY_POINT:
            self._factory = built_in(self.id)
        self.standard = self.simulator or self._factory is not None

    def with_args(self, env_args: Mapping[str, Any]) -> Source:
        """The same environment, with these arguments in place of its own, and none varied."""
        if self.instance is not None:
            raise UpslopeError("vary changes an environment's arguments, so give its class, a factory or its id.")
        other = copy.copy(self)
        other.env_args, other.vary, other._read = self.env_args | dict(env_args), None, None
        return other

    def varying(self, vary: tuple[str, ...] | None) -> Source:
        """The same environment, with these arguments drawn for each episode."""
        if vary == self.vary:
            return self
        other = self.with_args({})
        other.vary = vary
        return other

    def _make_varied(self) -> Any:
        varied = varying.parsed("vary", self.vary)
        combinations = varying.some_combinations(varied, MOST_COMPILED)
        first = self.with_args(combinations[0]).make()
        if is_compiled(first) and not self.is_data_file:
            from upslope.envs.adapters.mixture import Mixture

            return Mixture([first, *(self.with_args(one).make() for one in combinations[1:])])
        if not isinstance(first, gymnasium.Env) or masks.mask_method(first):
            self.close(first)
            raise UpslopeError(
                f"vary cannot be used on {self.name}. It needs a single gymnasium.Env or upslope.Env, and not a log or "
                f"an MDP. Any action mask must be in the info or the observation."
            )
        return varying.VariedEnv(first, lambda arguments: self.with_args(arguments).make(), varied)

    def make(self) -> Any:
        if self.vary:
            return self._make_varied()
        if self.instance is not None:
            return self.instance
        if self._read is not None:
            return self._read
        if self._factory is None:
            return _checked(self._make_registered())
        try:
            signature(self._factory).bind(**self.env_args)
        except TypeError as error:
            raise UpslopeError(f"Cannot build {self.name}: {error}. Arguments go in --env-arg or env_args.") from None
        env = _checked(self._factory(**self.env_args))
        self._read = env if self.is_data_file and is_compiled(env) else None
        return env

    def _make_registered(self) -> Any:
        assert self.id is not None
        build = atari.make if atari.is_game(self._spec) else gymnasium.make
        try:
            return build(self._spec, **self.env_args)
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


def _unpickled(given: Any, env_args: dict[str, Any], spec: Any, vary: tuple[str, ...] | None) -> Source:
    if spec is not None and spec.id not in gymnasium.registry and ":" not in given and not naming.is_id(spec.id):
        gymnasium.registry[spec.id] = spec
    return Source(given, env_args).varying(vary)


def _adapted(env: Any) -> Any:
    """An MDP or one of gymnax's environments as a compiled one, and an Atari game with its preprocessing."""
    if hasattr(env, "as_env"):
        return env.as_env()
    parts = env if isinstance(env, tuple) else (env,)  # `gymnax.make` returns an environment and its parameters
    if parts and hasattr(parts[0], "step_env"):
        from upslope.envs.adapters.from_gymnax import Gymnax

        return Gymnax(*parts)
    return atari.prepared(env) if atari.shows_whole_screen(env) else env


def _checked(env: Any) -> Any:
    env = _adapted(env)
    for needed in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, needed):
            raise UpslopeError(f"A {type(env).__name__} is not an environment: it has no {needed}.")
    if is_compiled(env):
        checks.optional(checks.whole(1))("max_episode_steps", env.max_episode_steps)
    else:
        try:
            signature(getattr(env, "unwrapped", env).reset).bind(seed=0)
        except TypeError:
            raise UpslopeError(
                "The environment needs reset(self, *, seed=None, options=None), as in Gymnasium."
            ) from None
    return env
