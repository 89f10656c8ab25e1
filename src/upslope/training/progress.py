"""What a run shows while it trains, on standard error: a live bar on a terminal, plain lines in a log."""

import datetime
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False, soft_wrap=True)
        self._bar: Bar | None = None
        self._last_shown = time.perf_counter()

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style)

    def settings(self, settings: dict[str, Any]) -> None:
        def as_typed(value: Any) -> str:
            return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()

        self.say(" ".join(f"{name}={as_typed(value)}" for name, value in settings.items()), "dim")

    def update(self, steps: int, total: int, rate: float, mean_return: float | None) -> None:
        live = (self._console.is_terminal or self._console.is_jupyter) and not self._console.quiet
        if time.perf_counter() - self._last_shown < (0.1 if live else SECONDS_BETWEEN_LINES) and steps < total:
            return
        self._last_shown = time.perf_counter()
        left = datetime.timedelta(seconds=round((total - steps) / rate))
        score = "" if mean_return is None else f"  return {mean_return:.5g}"
        text = f"{steps:,}/{total:,}{score}  {rate:,.0f} steps/s  {left} left"
        if not live:
            self.say(text)
            return
        if self._bar is None:
            # No refreshing thread: it would take turns with the environment for the interpreter.
            self._bar = Bar(
                BarColumn(None),
                TextColumn("{task.description}"),
                console=self._console,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._bar.add_task(text, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=steps, description=text, refresh=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
