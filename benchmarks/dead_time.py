"""Python plants with dead time: upslope's figures as multiples of those of each plant's tuned PID.

    python benchmarks/dead_time.py [PLANT...] [--ways baseline,track] [--seconds N] [--seed 0]

Results are kept in a file, so the same command continues.
"""

import argparse
import json
import sys
from pathlib import Path

from cold import measured
from dead_time_plants import PLANTS

HERE = Path(__file__).resolve().parent
# What `train` is given. Every other setting is left at its default.
WAYS = {
    "baseline": {"baseline": True, "track": True},
    "track": {"track": True},
    "few-steps": {"track": True, "steps": 10_000},
    "nothing": {},
    "log": {"log": True},  # 20,000 steps of the dithered PID, and no other sight of the plant
}
FIGURES = ("integrated error", "travel at rest", "error at rest")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plants", nargs="*", help="all, by default")
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument("--seconds", type=float, help="a budget of time, in place of the default one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=HERE / ".peers" / "dead_time.json")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    print("| Given | Plant | Agent | Time | Error | Travel at rest | Error at rest | Verdict |\n" + "|---" * 8 + "|")
    for way in options.ways.split(","):
        for plant in options.plants or PLANTS:
            job = {"plant": plant, "seed": options.seed, **WAYS[way]}
            job |= {"seconds": options.seconds} if options.seconds else {}
            if (key := json.dumps(job)) not in results:
                results[key] = measured(sys.executable, "train_dead_time.py", job)
                options.results.write_text(json.dumps(results, indent=1))
            found = results[key]
            ratios = [f"{found[name]['policy'] / found[name]['baseline']:.2f}" for name in FIGURES]
            cells = way, plant, f"`{found['agent']}`", f"{found['seconds']:.0f} s", *ratios, str(found["beats"])
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
