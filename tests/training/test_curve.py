import numpy as np
import pytest
from matplotlib.figure import Figure

from upslope.reports import curve


def drawn(returns):
    axes = Figure().add_subplot()
    axes.plot(returns)
    curve.fit_returns(axes, list(returns))
    return axes


@pytest.mark.parametrize(
    ("early", "first", "last"), [(-8e3, -200, -20), (-8e3, -20, 60), (42e3, 49_990, 50_000), (-1e25, -3, -0.1)]
)
def test_a_few_far_returns_leave_room_for_the_learning(early, first, last):
    axes = drawn([early] * 3 + list(np.linspace(first, last, 60)))
    bottom, low, high, top = axes.yaxis.get_transform().transform([axes.get_ylim()[0], first, last, axes.get_ylim()[1]])
    assert axes.get_ylim()[0] <= early
    assert (high - low) / (top - bottom) > 0.15
    assert len({label.get_text() for label in axes.get_yticklabels()}) == curve.TICKS


@pytest.mark.parametrize("returns", [[], [1.0] * 9, np.linspace(-1200, -150, 50), [20, 90, 300] + [500] * 40])
def test_an_ordinary_curve_keeps_an_even_axis(returns):
    assert drawn(returns).get_yscale() == "linear"
