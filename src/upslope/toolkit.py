"""What an agent of your own is built from. Import it from here: the modules behind these names may move.

docs/extending.md writes an algorithm with it, and `upslope.testing` checks one.
"""

import numpy as np

from upslope.agents.base import Agent, Task
from upslope.agents.settings import linear_schedule, setting
from upslope.common import checks
from upslope.common.arrays import Array, library
from upslope.data.replay import Batch, Replay
from upslope.data.returns import continues, discounted_sums, td_errors
from upslope.data.transition import Transition
from upslope.data.units.running import Units
from upslope.nn.distributions import epsilon_greedy, normal_and_gumbel, ornstein_uhlenbeck
from upslope.nn.layers import Dense, Heads, Network, Norm, Relu, Scale, Sigmoid, Tanh, forward
from upslope.nn.networks import ACTIVATIONS, Architecture, check_layer_norm, select
from upslope.nn.params import Params
from upslope.nn.train_state import TrainState, soft_update
from upslope.storage.names import stored_as

__all__ = [
    "Agent",
    "Array",
    "Batch",
    "Dense",
    "Heads",
    "Network",
    "Norm",
    "Params",
    "Relu",
    "Replay",
    "Scale",
    "Sigmoid",
    "Tanh",
    "Task",
    "TrainState",
    "Transition",
    "Units",
    "checks",
    "continues",
    "discounted_sums",
    "epsilon_greedy",
    "forward",
    "library",
    "linear_schedule",
    "new_network",
    "normal_and_gumbel",
    "ornstein_uhlenbeck",
    "select",
    "setting",
    "soft_update",
    "stored_as",
    "td_errors",
]


def new_network(
    task: Task,
    hidden: tuple[int, ...],
    outputs: int,
    rng: np.random.Generator,
    *,
    extra_inputs: int = 0,
    activation: str = "relu",
    layer_norm: bool | str = False,
) -> Network:
    """A perceptron that reads the output of `Units.features`, with convolutions first if the task has images.

    Args:
        task: As `init` was given it.
        hidden: The widths of the hidden layers.
        outputs: The width of the last layer, which is linear.
        rng: As `init` was given it.
        extra_inputs: Numbers that follow the features, such as the action that a critic takes.
        activation: `relu`, `tanh` or `sigmoid`.
        layer_norm: Whether to normalise every hidden layer, or `"last"`.
    """
    architecture = Architecture(
        checks.widths("hidden", hidden),
        checks.one_of(*ACTIVATIONS)("activation", activation),
        task.layout,
        layer_norm=check_layer_norm("layer_norm", layer_norm),
    )
    return architecture.network(task.layout.feature_size + extra_inputs, outputs, rng)
