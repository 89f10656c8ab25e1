"""Which actions an agent takes, and which agent suits a pair of spaces."""

import math
from collections.abc import Callable

from upslope.spaces.actions import Actions
from upslope.spaces.observations import Observations

ACTIONS_TAKEN: dict[str, Callable[[Actions], bool]] = {
    "continuous": lambda actions: not actions.choices,
    "Discrete": lambda actions: len(actions.choices) == actions.size == 1,
    "any": lambda actions: True,
}
MOST_STATES_TO_TABULATE = 10_000  # by default; beyond that, a network's generalising is worth more


def suited_agent(observations: Observations, actions: Actions) -> str:
    """The agent to use on these spaces when none is named."""
    if not ACTIONS_TAKEN["Discrete"](actions):
        return "ppo" if actions.choices or actions.unbounded() else "sac"
    layout = observations.layout
    if layout.reals or layout.images:
        return "dqn"
    states = math.prod(layout.categories) ** layout.history
    return "q-learning" if layout.size == 1 or states <= MOST_STATES_TO_TABULATE else "dqn"
