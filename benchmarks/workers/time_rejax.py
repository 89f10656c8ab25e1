import jax
import rejax
from timing import JOB, WARMUP, steady_rate

relu = {"activation": "relu"}
if JOB["agent"] == "ppo":
    CHUNK, networks = 20_480, {"hidden_layer_sizes": (64, 64), "activation": "tanh"}
    settings = {"num_steps": 2048, "num_minibatches": 32, "num_epochs": 10, "agent_kwargs": networks}
else:
    CHUNK, settings = 1024, {"batch_size": JOB["batch"], "buffer_size": 12_800, "fill_buffer": WARMUP}
    settings |= (
        {"hidden_layer_sizes": (JOB["hidden"],) * 2}
        if JOB["agent"] == "sac"
        else {"actor_kwargs": dict(relu), "critic_kwargs": dict(relu)}  # its TD3 is always 64x64
    )
algorithm = getattr(rejax, JOB["agent"].upper()).create(
    env=JOB["env"].removeprefix("upslope/"),
    num_envs=1,
    total_timesteps=CHUNK,
    eval_freq=CHUNK,
    skip_initial_evaluation=True,
    **settings,
)
algorithm = algorithm.replace(eval_callback=lambda *_: ())
train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
states = [algorithm.init_state(jax.random.PRNGKey(JOB["seed"]))]


def advance(_):
    states[0] = jax.block_until_ready(train(states[0]))


print(steady_rate(advance, CHUNK))
