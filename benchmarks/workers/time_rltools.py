import gymnasium
import rltools
from timing import JOB, WARMUP, steady_rate


def make():
    env = gymnasium.wrappers.RescaleAction(gymnasium.make(JOB["env"]), -1, 1)
    env.reset(seed=JOB["seed"])
    return env


sac = rltools.SAC(
    make,
    enable_evaluation=False,
    STEP_LIMIT=100_000,
    N_WARMUP_STEPS=WARMUP,
    ACTOR_BATCH_SIZE=JOB["batch"],
    CRITIC_BATCH_SIZE=JOB["batch"],
    ACTOR_HIDDEN_DIM=JOB["hidden"],
    CRITIC_HIDDEN_DIM=JOB["hidden"],
)
state = sac.State(JOB["seed"])


def advance(steps):
    for _ in range(steps):
        state.step()


print(steady_rate(advance))
