"""Running a worker in a new process, with a cold cache."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def measured(python, worker, job):
    """What it printed last, as JSON."""
    path = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
    with tempfile.TemporaryDirectory() as cache:
        command = [python, "-W", "ignore", HERE / "workers" / worker, json.dumps(job)]
        environment = {**os.environ, "UPSLOPE_CACHE": cache, "PYTHONPATH": path}
        return json.loads(subprocess.check_output(command, cwd=cache, env=environment).splitlines()[-1])
