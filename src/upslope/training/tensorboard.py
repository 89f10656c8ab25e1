"""A run's metrics as TensorBoard events, in its folder."""

from contextlib import ExitStack
from typing import Any

from upslope.errors import UpslopeError
from upslope.training.trainer import Hook, Trainer

EVENTS_FOLDER = "tensorboard"


def logging_hook(stack: ExitStack, trainer: Trainer, then: Hook | None) -> Hook:
    """Logs each row of metrics, beginning with those from before a resume, and passes new ones on to `then`."""
    if trainer.folder is None:
        raise UpslopeError("TensorBoard's files go in the run folder, so tensorboard needs out.")
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise UpslopeError("TensorBoard needs a package that is missing: pip install tensorboardX") from None
    folder, purge_from = trainer.folder.path / EVENTS_FOLDER, None
    for earlier in folder.glob("events.out.tfevents.*") if trainer.metrics else ():
        try:
            earlier.unlink()  # it may run past the checkpoint, or lack rows that were logged without TensorBoard
        except PermissionError:  # on Windows, TensorBoard has it open
            purge_from = 0
    writer = stack.enter_context(SummaryWriter(str(folder.resolve()), purge_step=purge_from, flush_secs=5))

    def log(row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name != "step" and value is not None:
                writer.add_scalar(name, value, row["step"])

    def hook(row: dict[str, Any]) -> None:
        log(row)
        if then:
            then(row)

    for row in trainer.metrics:
        log(row)
    return hook
