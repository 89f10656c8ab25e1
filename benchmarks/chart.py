"""Draws docs/figures/benchmarks.png from the tables in docs/benchmarks.md.

python benchmarks/chart.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
OURS, THEIRS = "#08519c", "#bdbdbd"
NUMBER = r"(over )?(\d[\d,.]*)"


def rows(first_header):
    """The cells of the first table whose header begins so."""
    table = (DOCS / "benchmarks.md").read_text("utf-8").partition(first_header)[2].partition("\n\n")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def number(text):
    return float(re.search(NUMBER, text)[2].replace(",", ""))


def draw_waits(axes):
    table = rows("| Environment | Return |")
    for place, (_, _, ours, _, peers, *_) in enumerate(table):
        fastest = min(peers.split("; "), key=lambda peer: number(peer.split(" ", 2)[2]))
        *name, theirs = fastest.split(" ", 2)
        for offset, text, colour, who in ((-0.2, ours, OURS, "upslope"), (0.2, theirs, THEIRS, " ".join(name))):
            bar = axes.barh(place + offset, number(text), 0.38, color=colour)
            axes.bar_label(bar, [f"{re.search(NUMBER, text)[0]} s, {who}"], padding=3, fontsize=9)
    axes.set_yticks(range(len(table)), [f"{row[0]} to {row[1]}" for row in table])
    axes.set(title="Seconds to a good policy, beside the fastest peer", xmargin=0.4)


def draw_ratios(axes):
    table = [row for row in rows("| # | Work |") if row[5] and row[6]]
    bars = axes.barh([row[1] for row in table], [number(row[5]) - 1 for row in table], left=1, color=OURS)
    axes.bar_label(bars, [row[5] for row in table], padding=3, fontsize=9)
    axes.set(title="The same work: our speed over the fastest peer's", xscale="log", xlim=(0.12, 2500))
    axes.xaxis.set_major_formatter("{x:,.0f}x")


if __name__ == "__main__":
    figure = Figure(figsize=(9.5, 8), dpi=100, layout="constrained")
    for axes, draw in zip(figure.subplots(2, height_ratios=(2, 3)), (draw_waits, draw_ratios), strict=True):
        draw(axes)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    figure.savefig(DOCS / "figures" / "benchmarks.png")
