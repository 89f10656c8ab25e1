"""The `upslope` command. Heavy imports wait until a command needs them, so that help is instant."""

import gc

import typer

from upslope.cli import catalogue, check, export, identify, plot, reproduce, runs, shell, simulate, solve, studies

app = typer.Typer(
    help="Train a controller on any Gymnasium environment, in seconds.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(runs.train)
app.command()(identify.identify)
app.command()(runs.evaluate)
app.command()(simulate.simulate)
app.command()(runs.resume)
app.command()(export.export)
app.command()(check.check)
app.command()(plot.plot)
app.command()(studies.compare)
app.command()(studies.tune)
app.command()(reproduce.reproduce)
app.command()(solve.solve)
app.command("list")(catalogue.show)


def main() -> None:
    # Importing and tracing make a million long-lived objects. Scanning them again and again, and once more
    # at exit, would add a second to every run.
    gc.set_threshold(100_000)
    shell.print_in_any_encoding()
    try:
        app(prog_name="upslope")
    finally:
        gc.freeze()
