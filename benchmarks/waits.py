"""The wait for a good policy: a new process, with a cold cache, until 20 fixed episodes first average a return.

    python benchmarks/waits.py [--envs Pendulum-v1,CartPole-v1] [--patience 2]

upslope runs its command with no options, and then with its recipes off. The peers have their RL Zoo settings.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from run import HERE, ask, interpreter

SEEDS = 5
LIMIT_WITHOUT_RECIPES = 60  # seconds: several times the default budget


class Row(NamedTuple):
    env: str
    good: float
    every: int  # steps between evaluations
    limit: int  # seconds, after which a run is given up
    peers: tuple[str, ...]
    peer_seeds: int
    target: str


ROWS = [
    Row("Pendulum-v1", -200, 500, 60, ("SBX SAC", "SB3 SAC"), 5, "4x"),
    Row("CartPole-v1", 475, 2_048, 60, ("SB3 PPO", "SBX PPO"), 5, "1.5x"),
    Row("LunarLanderContinuous-v3", 200, 5_000, 150, ("SBX SAC",), 3, "10x"),
    Row("LunarLander-v3", 200, 8_192, 90, ("SBX DQN", "SB3 PPO"), 3, "10x"),
    Row("HalfCheetah-v5", 5_000, 10_000, 300, ("SBX SAC", "SBX TD3"), 3, "5x"),
]


def waits(row, peers):
    """Each contender's seconds for each seed. They take turns, and one whose median is past the limit drops out."""
    job = {"env": row.env, "return": row.good, "every": row.every, "limit": row.limit}
    contenders = {
        "upslope": (sys.executable, "wait_upslope", {"recipes": True}, SEEDS),
        "no recipes": (sys.executable, "wait_upslope", {"recipes": False, "limit": LIMIT_WITHOUT_RECIPES}, SEEDS),
        **{name: (interpreter("SB3", peers), "wait_sb3", {"library": name}, row.peer_seeds) for name in row.peers},
    }
    found = {name: [] for name in contenders}
    for seed in range(SEEDS):
        for name, (python, worker, own, seeds) in contenders.items():
            if seed < seeds and found[name].count(math.inf) <= seeds // 2:
                with tempfile.TemporaryDirectory() as folder:
                    found[name].append(ask(python, worker, {**job, **own, "seed": seed}, folder))
                print(f"{row.env}, {name}, seed {seed}: {found[name][-1]:.1f} s", file=sys.stderr)
    return found


def report(row, found):
    def shown(name, limit=row.limit):
        def seconds(value):
            return f"over {limit:.0f}" if value == math.inf else f"{value:.{1 if value < 20 else 0}f}"

        values = found[name]
        spread = f" ({seconds(min(values))} to {seconds(max(values))})" if min(values) < math.inf else ""
        return seconds(statistics.median(values)) + spread

    ours, best = statistics.median(found["upslope"]), min(statistics.median(found[name]) for name in row.peers)
    ratio = f"{'over ' * (best == math.inf)}{min(best, row.limit) / ours:.1f}x" if ours < math.inf else ""
    others = "; ".join(f"{name} {shown(name)}" for name in row.peers)
    cells = (
        row.env,
        f"{row.good:,}".replace("-", "−"),
        shown("upslope"),
        shown("no recipes", LIMIT_WITHOUT_RECIPES),
        others,
        ratio,
        row.target,
    )
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", help="separated by commas; all by default")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time after which a run is given up")
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="where the peers are installed")
    options = parser.parse_args()
    print("| Environment | Return | upslope | Recipes off | Peers | Ratio | Target |\n" + "|---" * 7 + "|")
    for row in ROWS:
        if not options.envs or row.env in options.envs.split(","):
            row = row._replace(limit=row.limit * options.patience)
            report(row, waits(row, options.peers))


if __name__ == "__main__":
    main()
