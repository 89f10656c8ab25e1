"""The same runs with `device=cpu` and `device=gpu`, in steps a second, leaving out start-up.

python benchmarks/gpu.py [WORD...]

A word picks the jobs whose names hold it.
"""

import sys
import time

import numpy as np

import upslope

PENDULUM = "upslope/Pendulum-v1"


def one_run(env, agent, steps, **settings):
    def rate(device):
        given = {"settings": settings | {"log_every": steps // 8}, "eval_every": 0, "progress": False}
        rows = upslope.train(env, agent, steps=steps, device=device, **given).metrics
        return (rows[-1]["step"] - rows[3]["step"]) / (rows[-1]["seconds"] - rows[3]["seconds"])

    return rate


def many_seeds(count, steps=2_000):
    def rate(device):
        members, notes = [(upslope.SAC(), seed) for seed in range(count)], []
        note = lambda taken: notes.append((time.perf_counter(), taken))  # noqa: E731
        upslope.train_many(PENDULUM, members, steps=steps, evaluations=2, on_progress=note, device=device)
        times, taken = np.transpose(notes)
        later = taken.cumsum() > count * steps / 2
        return taken[later][1:].sum() / np.ptp(times[later])

    return rate


JOBS = {
    "SAC 64x64, compiled Pendulum": one_run(PENDULUM, "sac", 8_192, batch_size=128),
    "SAC 256x256, batch 256, Gymnasium's Pendulum": one_run(
        "Pendulum-v1", "sac", 4_096, hidden=(256, 256), batch_size=256
    ),
    "SAC 1024x1024, batch 512, the same": one_run("Pendulum-v1", "sac", 1_024, hidden=(1024, 1024), batch_size=512),
    "512 seeds of SAC 64x64, by `train_many`": many_seeds(512, 1_000),
    "Pong, with its recipe": one_run("ALE/Pong-v5", "dqn", 8_192, warmup=512),
    "Pong, with the Nature network": one_run(
        "ALE/Pong-v5", "dqn", 4_096, warmup=512, filters=(32, 64, 64), hidden=(512,)
    ),
}

if __name__ == "__main__":
    print("| Work | CPU | GPU | Ratio |\n|---|---|---|---|")
    for name, rate in JOBS.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            cpu, gpu = rate("cpu"), rate("gpu")
            print(f"| {name} | {cpu:,.0f} | {gpu:,.0f} | {gpu / cpu:.1f}x |", flush=True)
