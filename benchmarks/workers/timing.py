"""What the workers share. Each reads a job as JSON from its argument and prints one number."""

import json
import sys
import time

JOB = json.loads(sys.argv[1])
WARMUP = 256  # steps before the first update


def steady_rate(advance, steps=64):
    """Steps a second of `advance(steps)`, after it has compiled and begun to learn."""
    advance(WARMUP + steps)
    advance(steps)
    began, taken = time.perf_counter(), 0
    while time.perf_counter() - began < JOB["seconds"]:
        advance(steps)
        taken += steps
    return taken / (time.perf_counter() - began)


def microseconds(call, count=3000):
    call()
    began = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - began) / count * 1e6
