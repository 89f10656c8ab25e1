"""A solution under the MDP's own labels: as data, and as files."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.storage.files import replacing
from upslope.storage.spreadsheet import as_text
from upslope.tabular.mdp import MDP
from upslope.tabular.solution import Solution


def labelled(mdp: MDP, policy: NumpyArray) -> list[Any]:
    """Each state's action, or None if it has none."""
    acts = np.ravel(mdp.available.any(1)).tolist()
    return [mdp.actions[action] if has else None for action, has in zip(policy.tolist(), acts, strict=True)]


def files_for(mdp: MDP, out: Path) -> list[Path]:
    """The table, and for a grid world the picture. `out` is a .csv file or a folder. Nothing is overwritten."""
    table = out if out.suffix.lower() == ".csv" else out / "solution.csv"
    if out.suffix.lower() == ".png":
        raise UpslopeError("--out names a .csv file or a folder. A grid world's picture is put beside the table.")
    files = [table, table.with_suffix(".png")] if mdp.grid else [table]
    for file in files:
        if file.exists():
            raise UpslopeError(f"{file} already exists. Choose another --out.")
    return files


def write(mdp: MDP, solution: Solution, files: list[Path], title: str) -> None:
    # The byte-order mark makes Excel read the labels as UTF-8.
    with replacing(files[0]) as temporary, temporary.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        later = [] if solution.schedule is None else list(solution.schedule[1:])
        writer.writerow(["state", "action", "value", *(f"action_at_step_{step + 1}" for step in range(len(later)))])
        policies = [labelled(mdp, policy) for policy in (solution.policy, *later)]
        for state, value, *actions in zip(mdp.states, solution.values.tolist(), *policies, strict=True):
            cells = ["" if action is None else as_text(action) for action in actions]
            writer.writerow([as_text(state), cells[0], value, *cells[1:]])
    if mdp.grid:
        with replacing(files[1]) as temporary:
            mdp.grid.draw(temporary, solution.policy, solution.values, title)
