"""A simulation as one HTML page for a design review. It needs no other file, and runs no script."""

import base64
import html
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from upslope.simulation import picture
from upslope.simulation.simulation import Simulation
from upslope.simulation.sweeps import Sweep
from upslope.simulation.table import CROSSINGS, LEVEL, Responses
from upslope.studies.results.charts import NotebookFigure

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc } img { max-width: 100% }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #e3e3e3; text-align: right }
th:first-child { text-align: left; padding-left: 0 } tbody th { font-weight: normal } td { white-space: nowrap }
.summary { background: #f4f6f8; padding: .8rem 1rem .8rem 2rem; border-radius: 4px }
@media print { img, table { break-inside: avoid } h2, h3 { break-after: avoid } }
"""
SWEPT = ("mean return", "episodes terminated", "integrated error", "overshoot", "settling time", CROSSINGS)


def page(simulation: Simulation, title: str, about: str) -> str:
    body = [f"<h1>{html.escape(title)}</h1>", _paragraph(about)]
    body.append(f'<ul class="summary">{"".join(f"<li>{html.escape(line)}</li>" for line in _summary(simulation))}</ul>')
    for section in (_responses, _figures, _limits, _sweeps, _margins, _coverage):
        body += section(simulation)
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title>\n<style>{STYLE}</style>\n{'\n'.join(body)}\n</html>\n"
    )


def _summary(simulation: Simulation) -> Iterator[str]:
    if simulation.verdict:
        yield str(simulation.verdict)
    for sweep in simulation.sweeps if "baseline" in simulation.responses else ():
        is_behind = sweep.returns("policy").mean(1) < sweep.returns("baseline").mean(1)
        behind = [str(value) for value, flag in zip(sweep.values, is_behind, strict=True) if flag]
        where = f"below the baseline's at {', '.join(behind)}" if behind else "at least the baseline's at every value"
        yield f"As {sweep.name} varies, the policy's mean return is {where}."
    if simulation.loops.limits.on_readings:
        crossed = simulation.loops.crossings(simulation.every_episode("policy")).any(1)
        yield f"The policy crossed a limit in {crossed.sum():,} of all {len(crossed):,} episodes."
    if outside := [one.signal for one in simulation.coverage if one.outside]:
        yield f"These readings went beyond what training saw: {', '.join(outside)}."
    yield "These are trials on the environment that was given. They are no proof of safety."


def _responses(simulation: Simulation) -> Iterator[str]:
    returns = [np.array([one.rewards.sum() for one in played]) for played in simulation.responses.values()]
    episode = int(np.argsort(returns[0] - (returns[1] if returns[1:] else 0))[len(returns[0]) // 2])
    yield "<h2>Responses</h2>"
    yield _paragraph(f"The episode in which the policy's {'lead' if returns[1:] else 'return'} is the median one.")
    yield _episode(simulation, simulation.responses, episode)


def _figures(simulation: Simulation) -> Iterator[str]:
    rows, count = [], len(simulation.responses["policy"])
    for figure, ends in zip(simulation.figures, simulation.loops.intervals(simulation.responses), strict=True):
        cells = []
        for name, value in figure.values.items():
            has_interval = count > 1 and not np.isnan(ends[name]).any() and figure.name not in (CROSSINGS, "least room")
            cells += [figure.text(value), " to ".join(map(figure.text, ends[name])) if has_interval else ""]
        rows.append([figure.title, *cells])
    yield "<h2>Figures</h2>"
    yield _table(["", *(cell for name in simulation.responses for cell in (name, f"{LEVEL:.0%} interval"))], rows)
    yield _paragraph(
        f"Over {count:,} episodes, the same for each controller. The intervals come from resampling those. "
        f"At rest is the last fifth of each stretch in which the set point stands still."
    )


def _limits(simulation: Simulation) -> Iterator[str]:
    loops, rows = simulation.loops, []
    for limit in loops.limits.on_readings:
        counts = (loops.crossings(simulation.every_episode(name))[:, int(limit.key)] for name in simulation.responses)
        cells = [f"{one.sum():,} steps, in {np.count_nonzero(one):,} of {len(one):,} episodes" for one in counts]
        rows.append([str(limit._replace(key=loops.about.readings[int(limit.key)].name)), *cells])
    yield "<h2>Limit crossings</h2>"
    yield _table(["limit", *simulation.responses], rows) if rows else _paragraph("No limits were given.")


def _sweeps(simulation: Simulation) -> Iterator[str]:
    for sweep in simulation.sweeps:
        value, episode = sweep.worst(simulation.loops)
        yield f"<h2>As {html.escape(sweep.name)} varies</h2>"
        yield _image(sweep.picture(), f"Returns at each value of {sweep.name}")
        yield _table([sweep.name, *map(str, sweep.values)], _swept_rows(sweep))
        yield f"<h3>The policy's worst episode, at {html.escape(f'{sweep.name} = {sweep.values[value]}')}</h3>"
        yield _episode(simulation, sweep.responses[value], episode)


def _swept_rows(sweep: Sweep) -> Iterator[list[str]]:
    by_title = [{figure.title: figure for figure in figures if figure.name in SWEPT} for figures in sweep.figures]
    for title in dict.fromkeys(title for figures in by_title for title in figures):
        for name in sweep.responses[0]:
            cells = [one[title].text(one[title].values[name]) if title in one else "0" for one in by_title]
            yield [f"{title}, {name}", *cells]


def _margins(simulation: Simulation) -> Iterator[str]:
    if simulation.margins:
        yield "<h2>Margins</h2>"
        yield _table(["", *simulation.margins], simulation.margin_rows())
        yield _paragraph(
            "Each action was magnified, or delayed, by more and more until the loop oscillated. That is when its swing "
            "at rest became three times the usual, and 5% of the reading's range, or when more episodes terminated."
        )


def _coverage(simulation: Simulation) -> Iterator[str]:
    rows = [
        [one.signal, *("{:.5g} to {:.5g}".format(*ends) for ends in (one.trained, one.seen)), f"{one.outside:.2%}"]
        for one in simulation.coverage
    ]
    yield "<h2>Outside its training</h2>"
    header = ["reading", "in training", "in these episodes", "steps outside"]
    yield _table(header, rows) if rows else _paragraph("This policy does not record what its training saw.")


def _episode(simulation: Simulation, responses: Responses, episode: int) -> str:
    drawn = picture.draw({name: played[episode] for name, played in responses.items()}, simulation.loops)
    return _image(drawn, "Readings and actions against time")


def _image(figure: NotebookFigure, description: str) -> str:
    return (
        f'<img alt="{html.escape(description)}" src="data:image/png;base64,{base64.b64encode(figure.png()).decode()}">'
    )


def _paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cells(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    body = "\n".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows)
    return (
        f'<div class="wide"><table><thead><tr>{cells("th", header)}</tr></thead><tbody>\n{body}</tbody></table></div>'
    )
