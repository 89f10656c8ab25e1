"""`vary`: an environment's arguments to sweep or draw."""

import ast
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from upslope.common import checks
from upslope.errors import UpslopeError
from upslope.spaces.nested import require_same

MOST_VALUES = 100  # of one argument


class Varied(NamedTuple):
    name: str
    values: tuple[Any, ...]  # the choices, or the ends of the range
    is_range: bool

    def __str__(self) -> str:
        """As `parse` reads it."""
        texts = [*map(repr, self.values)]
        return f"{self.name}={'..'.join(texts) if self.is_range else ','.join(texts) + ',' * (len(texts) == 1)}"

    @classmethod
    def parse(cls, text: str) -> Varied:
        """From `delay=3,5,8` or `gain=0.5..2`."""
        name, equals, given = (part.strip() for part in text.partition("="))
        if not (name and equals and given):
            raise UpslopeError(f"--vary takes choices, as in delay=3,5,8, or a range, as in gain=0.5..2, not {text!r}.")
        ends = tuple(map(_literal, given.split("..")))
        if len(ends) == 2 and all(isinstance(end, int | float) for end in ends):
            return cls.checked(name, ends)
        choices = _literal(f"[{given}]")
        return cls.checked(name, choices if isinstance(choices, list) else [*map(_literal, given.split(","))])

    @classmethod
    def checked(cls, name: Any, given: Any) -> Varied:
        if isinstance(given, tuple) and len(given) == 2:
            for end in given:
                checks.number()(f"Each end of {name}'s range", end)
            if given[0] >= given[1]:
                raise UpslopeError(f"The range of {name} must have its low end first, not {given!r}.")
        elif not (isinstance(given, list | range | np.ndarray) and 0 < len(given) <= MOST_VALUES):
            raise UpslopeError(
                f"vary takes a list of up to {MOST_VALUES} choices, or a tuple (low, high), for {name}, not {given!r}."
            )
        values = tuple(value.item() if isinstance(value, np.generic) else value for value in given)
        return cls(str(name), values, isinstance(given, tuple))

    def at(self, share: float) -> Any:
        """The value so far along, from 0 to 1. A range between whole numbers gives only those."""
        if not self.is_range:
            return self.values[min(int(share * len(self.values)), len(self.values) - 1)]
        low, high = self.values
        if isinstance(low, int) and isinstance(high, int):
            return min(low + int(share * (high - low + 1)), high)
        return float(f"{low + share * (high - low):.12g}")

    def spread(self, count: int) -> list[Any]:
        """Every choice, or up to so many values from one end of the range to the other."""
        return list(dict.fromkeys(map(self.at, np.linspace(0, 1, count).tolist())) if self.is_range else self.values)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip().title() if text.strip().lower() in ("true", "false") else text.strip())
    except ValueError, SyntaxError, TypeError:
        return text.strip()


def parsed(name: str, value: Any) -> list[Varied]:
    """From a mapping of arguments to their values, or from text."""
    texts = value.split(";") if isinstance(value, str) else value
    if isinstance(value, Mapping):
        return [Varied.checked(*pair) for pair in value.items()]
    if not (isinstance(texts, list | tuple | None) and all(isinstance(text, str) for text in texts or ())):
        raise UpslopeError(f'{name} must map arguments to their values, as in {{"delay": [3, 5, 8]}}, not {value!r}.')
    found = [*map(Varied.parse, texts or ())]
    if len({one.name for one in found}) < len(found):
        raise UpslopeError(f"{name} names one argument twice.")
    return found


def check_vary(name: str, value: Any) -> tuple[str, ...] | None:
    """The text that settings hold."""
    found = parsed(name, value)
    for one in found:
        if str(Varied.parse(str(one))) != str(one):
            raise UpslopeError(f"A run's files must hold its {name}, so give {one.name} only numbers or text.")
    return tuple(map(str, found)) or None


def some_combinations(varied: Sequence[Varied], count: int) -> list[dict[str, Any]]:
    """All, if there are no more than `count`. Otherwise so many that each argument still covers its values."""
    names, values = [one.name for one in varied], [one.spread(count) for one in varied]
    if math.prod(map(len, values)) <= count:
        return [dict(zip(names, row, strict=True)) for row in itertools.product(*values)]
    rng, count = np.random.default_rng(0), max(count, *map(len, values))
    columns = [[one[i % len(one)] for i in rng.permutation(count)] for one in values]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


class VariedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It builds its environment again for each episode, with arguments that it draws."""

    env: Any

    def __init__(self, first: Any, make: Callable[[dict[str, Any]], Any], varied: Sequence[Varied]) -> None:
        super().__init__(first)
        self._make, self._varied, self._rng = make, varied, np.random.default_rng()
        self.observation_space, self.action_space = first.observation_space, first.action_space

    @property
    def np_random(self) -> np.random.Generator:
        return self._rng

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._rng = value

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        arguments = {one.name: one.at(self._rng.random()) for one in self._varied}
        self.env.close()  # first, since there may be only one to be had
        self.env = self._make(arguments)
        require_same(self.observation_space, self.env.observation_space, "observation")
        require_same(self.action_space, self.env.action_space, "action")
        return self.env.reset(seed=int(self._rng.integers(2**31)))
