import jax
import rejax
from timing import JOB, WARMUP, steady_rate

CHUNK = 1024
relu = {"activation": "relu"}
networks = (
    {"hidden_layer_sizes": (JOB["hidden"],) * 2}
    if JOB["agent"] == "sac"
    else {"actor_kwargs": dict(relu), "critic_kwargs": dict(relu)}  # its TD3 is always 64x64
)
algorithm = getattr(rejax, JOB["agent"].upper()).create(
    env="Pendulum-v1",
    num_envs=1,
    batch_size=JOB["batch"],
    buffer_size=12_800,
    fill_buffer=WARMUP,
    total_timesteps=CHUNK,
    eval_freq=CHUNK,
    skip_initial_evaluation=True,
    **networks,
)
algorithm = algorithm.replace(eval_callback=lambda *_: ())
train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
states = [algorithm.init_state(jax.random.PRNGKey(JOB["seed"]))]


def advance(_):
    states[0] = jax.block_until_ready(train(states[0]))


print(steady_rate(advance, CHUNK))
