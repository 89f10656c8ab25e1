"""`upslope solve`."""

import math
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from upslope.cli.output import Json, answering
from upslope.errors import UpslopeError
from upslope.reports.columns import table
from upslope.training.settings import config

if TYPE_CHECKING:
    from upslope.tabular import MDP, Solution

MOST_ROWS, MOST_TERMINALS, WIDEST_GRID = 64, 10, 50
METHOD_HELP = "auto, value-iteration, q-iteration, policy-iteration or modified-policy-iteration."


def solve(
    source: Annotated[
        str,
        typer.Argument(
            metavar="ENV_OR_CSV",
            help="A toy-text Gymnasium id, or a CSV file of state, action, next_state, probability, reward.",
        ),
    ],
    discount: Annotated[float, typer.Option(help="Weight of the next step's value, from 0 to 1.")] = 0.99,
    method: Annotated[str, typer.Option(help=METHOD_HELP)] = "auto",
    tolerance: Annotated[float, typer.Option(help="The largest error allowed in a value.")] = 1e-6,
    horizon: Annotated[int | None, typer.Option(help="Plan for this many steps only.")] = None,
    env_arg: Annotated[
        list[str] | None, typer.Option("--env-arg", metavar="NAME=VALUE", help="An argument for the environment.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new .csv file, or a folder, for the table and picture.")] = None,
    as_json: Json = False,
) -> None:
    """Find the optimal policy and values of a finite MDP."""
    with answering(as_json) as answer:
        from upslope import tabular
        from upslope.tabular import report

        mdp = _open(source, discount, config.parse_pairs(env_arg or [], "--env-arg"))
        files = report.files_for(mdp, out.expanduser()) if out else []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            solution = tabular.solve(mdp, tolerance, method=method, horizon=horizon)
        for warning in caught:
            print(f"Warning: {warning.message}", file=sys.stderr)
        title = f"{Path(source).name}, discount {discount:.15g}" + (f", first of {horizon:,} steps" if horizon else "")
        if files:
            report.write(mdp, solution, files, title)
        states = list(map(str, mdp.states))
        actions = report.labelled(mdp, solution.policy)
        answer.data = {
            "values": dict(zip(states, solution.values.tolist(), strict=True)),
            "policy": dict(zip(states, actions, strict=True)),
            "start_value": float(mdp.start @ solution.values),
            "error_bound": solution.error_bound,
            "discount": discount,
            "horizon": horizon,
            "method": solution.method,
            "files": list(map(str, files)),
        }
        answer.lines = [
            f"{title}: {mdp.num_states:,} states, {mdp.num_actions:,} actions.",
            *_describe(mdp, solution, actions, tolerance),
            *(f"Wrote {file}" for file in files),
        ]


def _open(source: str, discount: float, env_args: dict[str, Any]) -> MDP:
    from upslope.tabular import MDP

    suffix = Path(source).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise UpslopeError(f"{source} is a workbook. Save the sheet as 'CSV UTF-8'.")
    if suffix in (".csv", ".tsv", ".txt"):
        if extra := env_args.keys() - {"start"}:
            raise UpslopeError(f"The only --env-arg for a file is start, not {', '.join(sorted(extra))}.")
        return MDP.from_csv(Path(source).expanduser(), discount, **env_args)
    if "discount" in env_args:
        raise UpslopeError("Give the discount as --discount.")
    return MDP.from_env(source, discount, **env_args)


def _describe(mdp: MDP, solution: Solution, actions: list[Any], tolerance: float) -> list[str]:
    digits = min(max(math.floor(-math.log10(max(tolerance, solution.error_bound)) + 1e-9), 0), 12)
    shown = range(mdp.num_states if mdp.num_states <= MOST_ROWS else MOST_ROWS // 4)
    values = [f"{solution.values[state]:z.{digits}f}" for state in shown]
    rows: list[tuple[str, ...]] = [("state", "action", "value")]
    for state, value in zip(shown, values, strict=True):
        arrow = f" {mdp.grid.arrows[solution.policy[state]]}" if mdp.grid else ""
        action = "(terminal)" if mdp.terminal[state] else f"{actions[state]}{arrow}"
        rows.append((str(mdp.states[state]), action, value.rjust(max(map(len, values)))))
    lines = ["", *table(rows)]
    if len(shown) < mdp.num_states:
        lines.append(f"  ... and {mdp.num_states - len(shown):,} more. --out and --json give them all.")
        # In a file, a misspelt state becomes terminal, and so should not go unseen.
        if ends := [str(state) for state, action in zip(mdp.states, actions, strict=True) if action is None]:
            more = ", ..." if len(ends) > MOST_TERMINALS else ""
            lines.append(f"  Terminal: {', '.join(ends[:MOST_TERMINALS])}{more}")
    if mdp.grid and max(len(mdp.grid.rows), len(mdp.grid.rows[0])) <= WIDEST_GRID:
        lines += ["", *(f"  {row}" for row in mdp.grid.text(solution.policy))]
    start = f"The value at the start is {mdp.start @ solution.values:z.{digits}f}."
    return [*lines, "", f"{start} Before rounding, values are within {solution.error_bound:.2g} of the optimum."]
