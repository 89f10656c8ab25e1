"""A policy as plain data and arrays, and back."""

from typing import Any

import numpy as np

from upslope.errors import UpslopeError
from upslope.parts.actions import Actions
from upslope.parts.arrays import Array
from upslope.parts.layers import LAYERS, Beside, Heads, Network, Sizes, forward
from upslope.parts.observations import Observations
from upslope.parts.spaces import describe, rebuild


def of(observations: Observations, actions: Actions, heads: Heads, usual_masks: Array) -> dict[str, Any]:
    networks = {name: head for name, head in heads._asdict().items() if isinstance(head, tuple)}
    return {
        "observation_space": describe(observations.space),
        "action_space": describe(actions.space),
        "history": observations.form.history,
        "heads": {name: _described(head) for name, head in networks.items()},
        "stochastic": bool(heads.stochastic),
        "usual_masks": usual_masks,
    }


def parts(stored: dict[str, Any], like: Any) -> tuple[Observations, Actions, Heads, Array]:
    observations = Observations(rebuild(stored["observation_space"]), stored["history"])
    actions = Actions(rebuild(stored["action_space"]))
    networks = {name: _rebuilt(head, like) for name, head in stored["heads"].items()}
    heads = Heads(**networks, stochastic=bool(stored["stochastic"]))
    output = forward((*heads.features, *heads.action), np.zeros(observations.form.size, observations.form.dtype))
    if output.shape != (actions.outputs,) or not np.isfinite(output).all():
        raise ValueError("its layers do not give an action")
    return observations, actions, heads, stored["usual_masks"]


def _described(network: Network) -> list[dict[str, Any]]:
    def fields(layer: Any) -> dict[str, Any]:
        if isinstance(layer, Beside):
            return {"cuts": list(layer.cuts), "networks": [_described(part) for part in layer.networks]}
        if type(layer).__name__ in LAYERS:
            return {key: list(x) if isinstance(x, Sizes) else np.asarray(x) for key, x in layer._asdict().items()}
        return {key: getattr(layer, key) for key in ("role", "inputs", "outputs", "weights")}

    return [{"kind": type(layer).__name__, **fields(layer)} for layer in network]


def _rebuilt(described: list[dict[str, Any]], like: Any) -> Network:
    def layer(kind: str, **fields: Any) -> Any:
        if kind == "Beside":
            return Beside(Sizes(fields["cuts"]), tuple(_rebuilt(part, like) for part in fields["networks"]))
        if kind != "UserModule":
            return LAYERS[kind](**{key: Sizes(x) if isinstance(x, list) else x for key, x in fields.items()})
        role = fields["role"]
        make = getattr(like, role, None) if role in ("actor", "critic", "features") else None
        if make is None:
            raise UpslopeError(
                f"This policy's {role} is your own code, and files hold no code. Open it in Python with "
                f"upslope.load(path, like=agent), where the agent has the same {role}."
            )
        from upslope.parts.networks import UserModule

        return UserModule.build(make, role, fields["inputs"], fields["outputs"]).holding(fields["weights"])

    return tuple(layer(**one) for one in described)
