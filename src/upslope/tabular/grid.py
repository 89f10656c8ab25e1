"""Drawing a policy on a grid world."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from upslope.common.arrays import NumpyArray

STOPS = "HCG"  # hole, cliff and goal: no action is taken there
DIRECTIONS = {"←": (-1, 0), "→": (1, 0), "↑": (0, 1), "↓": (0, -1)}
INK, HAZARD, GOAL = "#222222", "#555555", "#f2c14e"
LARGEST_LABELLED = 16  # cells a side


class Grid(NamedTuple):
    rows: list[str]  # a letter for each state
    arrows: str  # one for each action

    def text(self, policy: NumpyArray) -> list[str]:
        actions = policy.reshape(len(self.rows), -1)
        return [
            " ".join(cell if cell in STOPS else self.arrows[action] for cell, action in zip(row, chosen, strict=True))
            for row, chosen in zip(self.rows, actions, strict=True)
        ]

    def draw(self, path: Path, policy: NumpyArray, values: NumpyArray, title: str) -> None:
        """A PNG with an arrow for each action, on a colour for each value."""
        from matplotlib import colormaps
        from matplotlib.colors import ListedColormap
        from matplotlib.figure import Figure

        cells = np.array([list(row) for row in self.rows])
        stops = np.isin(cells, list(STOPS))
        values = values.reshape(cells.shape)
        side = max(cells.shape)
        inches = min(0.8, 16 / side)
        figure = Figure((max(5, cells.shape[1] * inches + 1.5), cells.shape[0] * inches + 0.8), layout="compressed")
        axes = figure.subplots()
        pale = ListedColormap(colormaps["Blues"](np.linspace(0.03, 0.65, 128)))  # so that dark ink always shows
        figure.colorbar(axes.imshow(np.ma.masked_where(stops, values), cmap=pale), label="Value")
        axes.imshow(np.ma.masked_where(~stops, cells == "G"), cmap=ListedColormap([HAZARD, GOAL]), vmin=0, vmax=1)
        y, x = np.nonzero(~stops)
        right, up = np.array([DIRECTIONS[arrow] for arrow in self.arrows])[policy.reshape(cells.shape)[y, x]].T
        axes.quiver(x, y, right, up, color=INK, pivot="middle", units="x", scale=2.4, width=0.04)
        if side <= LARGEST_LABELLED:
            for (row, column), cell in np.ndenumerate(cells):
                if cell in STOPS:
                    axes.text(column, row, cell, ha="center", va="center", color=INK if cell == "G" else "white")
                else:
                    label = ("S  " if cell == "S" else "") + f"{values[row, column]:.3g}"
                    axes.text(column, row + 0.36, label, ha="center", va="center", color=INK, fontsize=8)
        axes.set(title=title, xticks=[], yticks=[])
        figure.savefig(path, format="png", dpi=110)
