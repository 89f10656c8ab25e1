"""A comparison as one HTML page, which runs no script and loads nothing."""

import base64
import html
from typing import Any, NamedTuple

from upslope.studies.execution.jobs import Result
from upslope.studies.results.tables import ResultTable

STYLE = """<style>
.upslope { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; overflow-wrap: anywhere }
.upslope table { border-collapse: collapse; margin: 0.9em 0; font-variant-numeric: tabular-nums }
.upslope th, .upslope td { padding: 0.25em 1.4em 0.25em 0; text-align: left; border-bottom: 1px solid #8884 }
.upslope img { width: 100% }
.upslope .key { margin-right: 1.5em }
.upslope pre { white-space: pre-wrap }
</style>"""
CAPTION = (
    "Lines are the interquartile mean (IQM) over seeds, and bands its 95% interval. Seconds leave out compiling. "
    "On the right, a dot is one run and a cross a failed one. A ring marks a score with an episode that was cut off."
)


def page(title: str, body: str) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{html.escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width"></head>'
        f'<body style="max-width: 1100px; margin: 2em auto; padding: 0 1em; font-family: system-ui, sans-serif">'
        f"<h1>{html.escape(title)}</h1>{body}</body></html>\n"
    )


class Section(NamedTuple):
    """One environment. The section for all of them together has only a title and tables."""

    title: str
    tables: list[ResultTable]
    runs: dict[str, list[Result]]  # this and the next are by agent
    settings: dict[str, dict[str, Any]]


def fragment(notes: list[str], sections: list[Section], failed: list[Result], more: str) -> str:
    """`more` is HTML to go after the results."""
    parts = [_tag("p", " ".join(notes))]
    for section in sections:
        parts += [_tag("h2", section.title), *(table.html() for table in section.tables)]
        if section.runs:
            parts += [_chart(section.runs), _settings(section.settings)]
    parts += [_tag("p", CAPTION), more, _failures(failed)]
    # The two classes keep a notebook from reading $...$ in a label as mathematics.
    return f'<div class="upslope tex2jax_ignore mathjax_ignore">{STYLE}{"".join(parts)}</div>'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def _chart(by_agent: dict[str, list[Result]]) -> str:
    from upslope.studies.results import charts  # a study that is only printed need not import Matplotlib

    figure = charts.draw(list(by_agent.values()))
    picture = base64.b64encode(figure.png()).decode()
    keys = (
        f'<span class="key"><span style="color: {charts.colour(i)}">■</span> {html.escape(agent)}</span>'
        for i, agent in enumerate(by_agent)
    )
    return f'<img alt="Learning curves and final scores" src="data:image/png;base64,{picture}"><p>{" ".join(keys)}</p>'


def _settings(by_agent: dict[str, dict[str, Any]]) -> str:
    names = dict.fromkeys(name for settings in by_agent.values() for name in settings)
    rows = [(name, *(str(settings.get(name, "")) for settings in by_agent.values())) for name in names]
    return f"<details><summary>Settings</summary>{ResultTable(('setting', *by_agent), rows).html()}</details>"


def _failures(failed: list[Result]) -> str:
    if not failed:
        return ""
    rows = [(run.env, run.agent, str(run.seed), run.error) for run in failed]
    table = ResultTable(("environment", "agent", "seed", "error"), rows)
    traces = dict.fromkeys(run.trace for run in failed if run.trace)
    details = (f"<details><summary>Traceback</summary>{_tag('pre', trace)}</details>" for trace in traces)
    return _tag("h2", "Failed runs") + table.html() + "".join(details)
