"""TargetGym's industrial plants: upslope against each plant's tuned PID and its MPC.

    python benchmarks/industrial.py [PLANT...] [--all] [--baseline | --log] [--seconds 120] [--seed 0]

Each plant gets `track` and `seconds`, and no other setting. With --baseline, training starts from the plant's PID.
With --log it has only 20,000 steps of that PID with a dither, and the default budget. Aircraft are then left out.
Results are kept in a file, so the same command continues.
TargetGym holds back JAX and Gymnasium, so it is installed beside upslope in an environment of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from cold import measured

HERE = Path(__file__).resolve().parent
TARGET_GYM = "target-gym==0.6.1"
# Defaults may be chosen on these. The other eight are for reporting only.
TUNING = [
    *("first_order", "cstr", "four_tank", "ph_neutralization", "boiler_drum", "glass_furnace", "wind_turbine"),
    *("patrol", "plane", "plane_energy", "plane3d_heading", "plane3d_figure8"),
]
HELD_OUT = [
    *("battery", "cement_kiln", "distillation", "hvac", "reactor", "plane_sine", "plane3d_circle", "plane3d_racetrack"),
]


def interpreter(peers):
    home = peers / "target-gym"
    python = home / "bin" / "python"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", TARGET_GYM, "--editable", HERE.parent], check=True)
        (home / "installed").touch()
    return python


def share(found):
    """0 is the PID's return, and 1 the MPC's."""
    return (found["ours"] - found["pid"]) / (found["mpc"] - found["pid"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plants", nargs="*", help="the twelve for tuning, by default")
    parser.add_argument("--all", action="store_true", help="all twenty")
    parser.add_argument("--baseline", action="store_true", help="start from the PID")
    parser.add_argument("--log", action="store_true", help="learn from a log of the PID")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="where TargetGym and the results are kept")
    options = parser.parse_args()
    python, file = interpreter(options.peers), options.peers / "industrial.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    print("| Plant | Agent | Steps | Time | PID | MPC | upslope | Share | Verdict |\n" + "|---" * 9 + "|")
    shares, ratios = [], []
    plants = options.plants or TUNING + HELD_OUT * options.all
    for plant in [plant for plant in plants if not (options.log and plant.startswith(("plane", "patrol")))]:
        job = {"plant": plant, "seconds": options.seconds, "seed": options.seed, "baseline": options.baseline}
        job |= {"log": True} if options.log else {}
        if (key := json.dumps(job)) not in results:
            results[key] = measured(python, "train_target_gym.py", job)
            file.write_text(json.dumps(results, indent=1))
        found = results[key]
        shares.append(share(found))
        ratios.append(found["ours"] / found["pid"])
        returns = [f"{found[name]:,.1f}" for name in ("pid", "mpc", "ours")]
        cells = plant, f"`{found['agent']}`", f"{found['steps']:,}", f"{found['seconds']:.0f} s", *returns
        print("|", " | ".join(cells), f"| {shares[-1]:.2f} |".replace("-", "−"), found["beats"], "|", flush=True)
    ahead = sum(one > 0 for one in shares)
    print(f"\nAhead of the PID on {ahead} of {len(shares)}. The median share is {statistics.median(shares):.2f}.")
    print(f"The lowest return is {min(ratios):.1%} of its PID's.")


if __name__ == "__main__":
    main()
