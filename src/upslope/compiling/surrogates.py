"""Slopes for the steps in an environment's code, which the chain rule would otherwise not see. No value changes.

- A rounding gets a slope of 1 (Bengio et al. 2013), or an encoder would hide a whole feedback loop. But x − floor(x),
  which wraps an angle or interpolates in a table, has the right slope already, and keeps it.
- A jump in the reward, such as a penalty for passing a limit, gets the slope of a logistic curve around it.

Code within JAX's own loops gets no such slopes.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from upslope.common.arrays import Array, Tree

JUMP_WIDTH = 0.3  # of the deviation, among the copies, of the distance from a jump
ROUNDINGS = ("round", "floor", "ceil")
RESCALINGS = ("add", "sub", "mul", "div", "neg", "convert_element_type", "reshape", "squeeze", "broadcast_in_dim")
COMPARISONS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}  # the sign of left − right that makes each true
# What each operation on truths and whole numbers does to their real counterparts. None: just the same.
ON_REALS: dict[str, Callable[..., Array] | None] = {
    "and": operator.mul,
    "or": lambda a, b: a + b - a * b,
    "not": lambda a: 1 - a,
    "reduce_and": lambda a, axes, **_: a.prod(axes),
    "reduce_or": lambda a, axes, **_: 1 - (1 - a).prod(axes),
    "convert_element_type": lambda a, **_: a,
    **dict.fromkeys(("add", "sub", "mul", "neg", "reduce_sum", "reshape", "squeeze", "slice", "broadcast_in_dim")),
}


class Value(NamedTuple):
    array: Any
    # The same for values that differ by a constant scale, shift or rounding. None if no real input bears on it.
    root: int | None = None
    rounded: bool = False  # whether it is a rounding's result, changed since by constants alone
    counterpart: Array | None = None  # for a truth or a whole number that comes of a comparison: a real with a slope

    @property
    def real(self) -> Array:
        return jnp.asarray(self.array, jnp.float32) if self.counterpart is None else self.counterpart


def with_slopes(step: Callable[[Tree], tuple[Tree, Array]]) -> Callable[[Tree], tuple[Tree, Array]]:
    """`step` works on all copies at once, and returns their rewards after all else."""

    def changed(argument: Tree) -> tuple[Tree, Array]:
        traced, shapes = jax.make_jaxpr(step, return_shape=True)(argument)
        leaves = enumerate(jax.tree.leaves(argument))
        inputs = [Value(x, root=i) if _is_real(x) else Value(x) for i, x in leaves]
        dynamics = _equations_behind(traced.jaxpr, traced.jaxpr.outvars[:-1])
        results = _evaluate(traced, inputs, lambda number: number not in dynamics)
        return jax.tree.unflatten(jax.tree.structure(shapes), [result.array for result in results])

    return changed


def _equations_behind(jaxpr: Any, outputs: list[Any]) -> set[int]:
    needed, numbers = set(map(id, outputs)), set()
    for number, equation in reversed(list(enumerate(jaxpr.eqns))):
        if not needed.isdisjoint(map(id, equation.outvars)):
            numbers.add(number)
            needed.update(map(id, equation.invars))
    return numbers


def _evaluate(closed: Any, inputs: list[Value], is_of_reward: Callable[[int], bool]) -> list[Value]:
    jaxpr = closed.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*map(Value, closed.consts), *inputs), strict=True))

    def read(variables: list[Any]) -> list[Value]:
        return [Value(one.val) if isinstance(one, Literal) else values[one] for one in variables]

    def evaluate(equation: Any, of_reward: bool) -> list[Value]:
        if equation.primitive.name == "jit":  # as most of `jax.numpy` is
            return _evaluate(equation.params["jaxpr"], read(equation.invars), lambda _: of_reward)
        with equation.ctx.manager:
            return _apply(equation, read(equation.invars), of_reward)

    for number, equation in enumerate(jaxpr.eqns):
        values.update(zip(equation.outvars, evaluate(equation, is_of_reward(number)), strict=True))
    return read(jaxpr.outvars)


def _apply(equation: Any, operands: list[Value], of_reward: bool) -> list[Value]:
    primitive, name = equation.primitive, equation.primitive.name
    params = equation.params | ({"jaxpr": _recomputed(equation.params["jaxpr"])} if name == "scan" else {})
    function = functools.partial(primitive.bind, **primitive.get_bind_params(params))
    arrays, varying = [one.array for one in operands], [one for one in operands if one.root is not None]
    rescales = len(varying) == 1 and name in RESCALINGS + ROUNDINGS
    root = varying[0].root if rescales else _new_root(equation, operands) if varying else None
    if primitive.multiple_results:
        return [Value(result, None if root is None else root + i) for i, result in enumerate(function(*arrays))]
    if name in ("add", "sub") and _is_remainder(*operands):
        arrays = [jax.lax.stop_gradient(one.array) if one.rounded else one.array for one in operands]
    result = function(*arrays)
    if name in ROUNDINGS:
        return [Value(_with_slope_of(arrays[0], result), root, rounded=True)]
    counterpart = _counterpart(equation, function, operands, result) if varying else None
    if not _is_real(result):
        return [Value(result, root, counterpart=counterpart)]
    if of_reward and counterpart is not None:
        result += _with_slope_of(counterpart, jnp.zeros_like(result))
    return [Value(result, root, rounded=rescales and varying[0].rounded)]


def _recomputed(body: Any) -> Any:
    """A loop's body, such as an integrator's, that is run again for its derivative, in place of being recorded."""
    return jax.make_jaxpr(jax.checkpoint(jaxpr_as_fun(body), prevent_cse=False))(*body.in_avals)


def _new_root(equation: Any, operands: list[Value]) -> int:
    """The same for an expression that is written twice. An index must tell one entry of a state from another."""

    def constant(x: Any) -> Any:
        return float(x) if isinstance(x, int | float | np.number | np.ndarray) and np.ndim(x) == 0 else id(x)

    bounds = [equation.params.get(name) for name in ("start_indices", "limit_indices")]
    parts = [constant(one.array) if one.root is None else one.root for one in operands]
    return hash((equation.primitive.name, *bounds, *parts))


def _counterpart(equation: Any, function: Callable[..., Array], operands: list[Value], result: Array) -> Array | None:
    """A real number whose slope stands for the jumps of `result`, if it has any."""
    name = equation.primitive.name
    if name in COMPARISONS and _is_real(operands[0].array) and result.ndim:
        distance = COMPARISONS[name] * (operands[0].array - operands[1].array)
        width = JUMP_WIDTH * jax.lax.stop_gradient(distance).std(0, keepdims=True)
        chance = jax.nn.sigmoid(jnp.where(width > 0, distance, 0) / jnp.where(width > 0, width, 1))
        return _with_slope_of(chance, result.astype(jnp.float32))
    if all(one.counterpart is None for one in operands):
        return None
    if name == "select_n" and len(operands) == 3:
        truth, if_false, if_true = (one.real for one in operands)
        if _is_real(result):  # the branches' own slopes are in the result already
            return truth * jax.lax.stop_gradient(jnp.nan_to_num(if_true - if_false, posinf=0, neginf=0))
        return if_false + truth * (if_true - if_false)
    if name not in ON_REALS:
        return None
    on_reals, reals = ON_REALS[name], [one.real for one in operands]
    return function(*reals) if on_reals is None else on_reals(*reals, **equation.params)


def _is_real(x: Any) -> bool:
    return jnp.issubdtype(jax.typeof(x).dtype, jnp.floating)


def _is_remainder(left: Value, right: Value) -> bool:
    return left.rounded != right.rounded and left.root is not None and left.root == right.root


@jax.custom_jvp
def _with_slope_of(other: Array, value: Array) -> Array:
    return value


_with_slope_of.defjvp(lambda primals, tangents: (primals[1], tangents[0].astype(primals[1].dtype)))
