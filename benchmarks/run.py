"""Time upslope beside its peers on the same work, and print medians and ratios.

    python benchmarks/run.py [--rows 1,5,14] [--repeats 3] [--also OTHER_ENV/bin/python]

Each peer is installed into an environment of its own under benchmarks/.peers. Every measurement is a fresh
process, and the libraries take turns, so a machine that slows down for a while slows them all.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from rows import ROWS

HERE = Path(__file__).resolve().parent
# One pip call for each list.
INSTALLS = {
    "sb3": [
        ["stable-baselines3==2.9.2", "sbx-rl==0.28.0", "gymnasium[mujoco,box2d]", "ale-py", "opencv-python-headless"]
    ],
    "mdp": [["quantecon==0.13.*", "numba>=0.68", "mdpsolver"]],
    "rejax": [["rejax==0.1.3", "gymnax==0.0.9"]],
    "rltools": [["rltools[mkl]==2.2.1", "gymnasium"]],
    # MushroomRL's pins are for older libraries than it needs, so its requirements are named here.
    "mushroom": [
        ["torch", "scikit-learn", "tqdm", "matplotlib", "opencv-python-headless", "pygame-ce"],
        ["--no-deps", "mushroom-rl==1.10.2"],
    ],
}
HOMES = {"SB3": "sb3", "SBX": "sb3", "rejax": "rejax", "RLtools": "rltools", "MushroomRL": "mushroom"}
HOMES |= {"QuantEcon": "mdp", "mdpsolver": "mdp"}


def interpreter(library, peers):
    """The Python that runs `library`, installing it first if need be."""
    if library not in HOMES:  # a few lines on upslope's own requirements
        return sys.executable
    home = peers.resolve() / HOMES[library]
    if not (home / "installed").exists():
        print(f"Installing {library} into {home}", file=sys.stderr)
        venv.create(home, with_pip=True)
        for packages in INSTALLS[HOMES[library]]:
            subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    return home / "bin/python"


def ask(python, worker, job, folder):
    """The figure that a worker prints last. It runs in `folder`, which is also upslope's compile cache."""
    command = [python, HERE / "workers" / f"{worker}.py", json.dumps({**job, "began": time.time()})]
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, "UPSLOPE_CACHE": folder}, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{worker} failed on {job}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def measure(python, library, job):
    """One figure from one new process. Start-up jobs are timed from before the process exists."""
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2 if job.get("warm") else 1):
            began = time.time()
            if job["kind"] == "command":
                subprocess.run([Path(python).with_name("upslope"), *job["arguments"]], check=True, capture_output=True)
                return time.time() - began
            worker = {"solve": "mdp", "read": "csv"}.get(job["kind"]) or HOMES.get(library, library.lower())
            figure = ask(python, f"time_{worker}", {**job, "library": library}, cache)
    return figure - began if job["kind"] == "start" else 1000 * figure if job["kind"] in ("solve", "read") else figure


def report(row, ours, peers):
    """`ours` holds upslope's figures under each Python, and `peers` each peer's."""

    def shown(values):
        digits = 0 if statistics.median(values) > 100 else 2
        return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"

    def ratio(values):
        median, theirs = statistics.median(values), list(map(statistics.median, peers.values()))
        return f"{median / max(theirs) if row.unit == 'steps/s' else min(theirs) / median:.2f}x" if peers else ""

    others = "; ".join(f"{library} {shown(values)}" for library, values in peers.items())
    also = [ratio(values) or shown(values) for values in ours[1:]]
    cells = row.name, row.work, row.unit, shown(ours[0]), others, ratio(ours[0]), row.target, *also
    print("|", " | ".join(cells), "|", flush=True)


def versions(python):
    code = "import jax, platform; print(f'Python {platform.python_version()}, JAX {jax.__version__}', end='')"
    return subprocess.check_output([python, "-c", code], text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", help="row numbers, separated by commas; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="where the peers are installed")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--also", help="another Python that has upslope, for a last column of ratios")
    options = parser.parse_args()
    wanted = options.rows.split(",") if options.rows else None
    rows = [row for row in ROWS if not wanted or row.name in wanted or row.name.rstrip("abcd") in wanted]

    pythons = [sys.executable, *([os.path.abspath(options.also)] if options.also else [])]
    header = ["#", "Work", "Unit", "upslope", "Peers", "Ratio", "Target", *map(versions, pythons[1:])]
    print(f"{versions(sys.executable)}, {os.cpu_count()} cores\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        ours, peers = [[] for _ in pythons], {library: [] for library in row.peers if not options.alone}
        for seed in range(options.repeats):
            job = {**row.job, "seed": seed}
            for python, figures in zip(pythons, ours, strict=True):
                figures.append(measure(python, "upslope", job))
            for library, figures in peers.items():
                figures.append(measure(interpreter(library, options.peers), library, job))
        report(row, ours, peers)


if __name__ == "__main__":
    main()
