"""Pictures of environments, drawn with Matplotlib and no window."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray

INK, BODY, GOAL = "#333333", "#1f77b4", "#d62728"


def picture(draw: Callable[[Any], None], x: tuple[float, float], y: tuple[float, float]) -> NumpyArray:
    """A 400x400 RGB image of what `draw(axes)` puts in the given window."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(4, 4), dpi=100))
    axes = canvas.figure.add_axes((0, 0, 1, 1))
    draw(axes)
    axes.set(xlim=x, ylim=y)
    axes.set_axis_off()
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def rod(angle: float) -> NumpyArray:
    """A pendulum; the angle is anticlockwise from upright."""

    def draw(axes: Any) -> None:
        axes.plot([0, -np.sin(angle)], [0, np.cos(angle)], color=BODY, linewidth=14, solid_capstyle="round")
        axes.plot(0, 0, "o", color=INK)

    return picture(draw, (-1.3, 1.3), (-1.3, 1.3))
