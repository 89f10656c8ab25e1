"""What a run or a study shows, on standard error: a live bar on a terminal or in a notebook, plain lines in a log."""

import datetime
import html
import time
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

SECONDS_BETWEEN_LINES = 5.0
CLOSING_LINES_FOLLOW = ContextVar("closing lines follow", default=False)  # as they do on the command line


class Progress:
    def __init__(self, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._bar: Bar | None = None
        self._cell: Any = None  # a notebook's output that holds the bar
        self._last_shown = time.perf_counter()
        self._last_text = ""

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, emoji=False, soft_wrap=not self._console.is_jupyter)

    def conclude(self, text: str) -> None:
        if not CLOSING_LINES_FOLLOW.get():
            self.say(text)

    def settings(self, settings: dict[str, Any]) -> None:
        def as_typed(value: Any) -> str:
            if isinstance(value, tuple) and value and isinstance(value[0], tuple):  # `track`
                return ",".join(f"{reading}={wanted}" for reading, wanted in value)
            if isinstance(value, tuple) and any("=" in str(one) for one in value):  # `vary`, whose values have commas
                return ";".join(value)
            return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()

        self.say(" ".join(f"{name}={as_typed(value)}" for name, value in settings.items()), "dim")

    def update(self, steps: int, total: int, rate: float, score: str | None, other_seconds: float = 0.0) -> None:
        """`other_seconds` is the time still to be spent on anything but these steps."""
        left = datetime.timedelta(seconds=round((total - steps) / rate + other_seconds))
        shown = "" if score is None else f"  return {score}"
        self.show(steps, total, f"{steps:,}/{total:,}{shown}  {rate:,.0f} steps/s  {left} left")

    def show(self, done: int, total: int, text: str) -> None:
        console = self._console
        live = console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal)
        early = time.perf_counter() - self._last_shown < (0.1 if live else SECONDS_BETWEEN_LINES)
        if console.quiet or text == self._last_text or (early and done < total):
            return
        self._last_shown = time.perf_counter()
        self._last_text = text
        if console.is_jupyter:
            self._show_in_notebook(done, total, text)
        elif live:
            self._show_on_terminal(done, total, text)
        else:
            self.say(text)

    def _show_on_terminal(self, done: int, total: int, text: str) -> None:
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
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=text, refresh=True)

    def _show_in_notebook(self, done: int, total: int, text: str) -> None:
        """Plain HTML, updated in place. Rich's bar needs widgets, which a saved notebook does not show."""
        from IPython.display import display

        bar = f'<progress value="{done}" max="{total}"></progress> <code>{html.escape(text)}</code>'
        if self._cell is None:
            self._cell = display({"text/html": bar, "text/plain": text}, raw=True, display_id=True)
        else:
            self._cell.update({"text/html": bar, "text/plain": text}, raw=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = self._cell = None
