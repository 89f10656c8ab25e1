"""Python plants with dead time: upslope's figures as multiples of those of each plant's tuned PID.

    python benchmarks/dead_time.py [PLANT...] [--ways baseline,track] [--seed 0]

Results are kept in a file, so the same command continues.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dead_time_plants import PLANTS

HERE = Path(__file__).resolve().parent
# What `train` is given. Every other setting is left at its default.
WAYS = {
    "baseline": {"baseline": True, "track": True},
    "track": {"track": True},
    "few-steps": {"track": True, "steps": 10_000},
    "nothing": {},
}
FIGURES = ("integrated error", "travel at rest", "error at rest")


def measure(job):
    """In a new process, with a cold cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, HERE / "workers" / "train_dead_time.py", json.dumps(job)]
        path = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
        printed = subprocess.check_output(
            command, cwd=cache, env={**os.environ, "UPSLOPE_CACHE": cache, "PYTHONPATH": path}
        )
    return json.loads(printed.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plants", nargs="*", help="all, by default")
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=HERE / ".peers" / "dead_time.json")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    print("| Given | Plant | Agent | Time | Error | Travel at rest | Error at rest | Beats it |\n" + "|---" * 8 + "|")
    for way in options.ways.split(","):
        for plant in options.plants or PLANTS:
            job = {"plant": plant, "seed": options.seed, **WAYS[way]}
            if (key := json.dumps(job)) not in results:
                results[key] = measure(job)
                options.results.write_text(json.dumps(results, indent=1))
            found = results[key]
            ratios = [f"{found[name]['policy'] / found[name]['baseline']:.2f}" for name in FIGURES]
            cells = way, plant, f"`{found['agent']}`", f"{found['seconds']:.0f} s", *ratios, str(found["beats"])
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
