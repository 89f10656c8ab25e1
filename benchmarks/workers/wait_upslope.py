"""The command `upslope train ENV`, with the judge in place of its own evaluation."""

import gc
import itertools
import sys

from timing import JOB

from upslope.cli.main import main

gc.set_threshold(100_000)  # as the command does before the imports below

import numpy as np  # noqa: E402
from judge import judge  # noqa: E402

from upslope.evaluation import evaluation  # noqa: E402
from upslope.training.settings import recipes  # noqa: E402

evaluation.score = lambda policy, *_, **__: evaluation.Evaluation(np.array([judge(policy)]), np.zeros(1), 0)
if not JOB["recipes"]:
    recipes.suited = lambda *_: {}


def command(*arguments):
    sys.argv = ["upslope", *arguments]
    try:
        main()
    except SystemExit as ending:
        if ending.code:
            raise


command("train", JOB["env"], f"--seed={JOB['seed']}", f"--set=eval_every={JOB['every']}", "--out=run")
# The budget was too small, so do as the command's last line advises.
with open("run/metrics.csv") as rows:
    steps = int(rows.readlines()[-1].split(",")[0])
for doublings in itertools.count(1):
    command("resume", "run", f"--steps={steps << doublings}")
