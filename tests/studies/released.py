"""The calls behind the folders in format-1. Version 0.1.0 ran this file, in that folder, to write them."""

import datetime
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import upslope

QUICK = {"steps": 200, "episodes": 5, "cores": 1, "progress": False}
PLAIN = {"design": SimpleNamespace(limits=(0.5, 1.0), table=np.eye(2), sizes=[1, 2])}
DATED = {"design": datetime.date(2020, 1, 1)}
NESTED = {"design": SimpleNamespace(sizes=[1, 23])}
MIXED = ("q-learning", {"agent": "dqn", "hidden": [4], "warmup": 32})


def compare(out, env_args=PLAIN, agents=("q-learning",), seeds=1, **more):
    return upslope.compare("valve.py:Valve", agents, seeds=seeds, env_args=env_args, out=out, **QUICK, **more)


def tune(out, **more):
    return upslope.tune("valve.py:Valve", "sarsa", trials=2, seeds=1, check_seeds=1, out=out, **QUICK, **more)


if __name__ == "__main__":
    compare("compared", seeds=2)
    compare("dated", DATED)
    compare("nested", NESTED)
    compare("mixed", agents=MIXED)
    tune("tuned")
    os.environ["VALVE_STUCK"] = "1"
    compare("compared", seeds=3)
    for file in [*Path().glob("*/report.html"), *Path().glob("*/*.csv"), *Path().glob("*/.*")]:
        file.unlink()
    for file in Path().glob("*/runs/*.json"):  # a traceback names the machine's folders
        file.write_text(json.dumps(json.loads(file.read_text()) | {"trace": None}))
