"""Compiled environments, and the adapters to and from Gymnasium. Listing them imports none of them."""

# id: (module, class, time limit, summary)
ENVIRONMENTS = {
    "upslope/Pendulum-v1": ("pendulum", "Pendulum", 200, "Gymnasium's Pendulum-v1, compiled"),
}


def register() -> None:
    """Let `gymnasium.make` open our environments."""
    import gymnasium

    for name, (_, _, limit, _) in ENVIRONMENTS.items():
        if name not in gymnasium.registry:
            gymnasium.register(name, f"{__name__}.to_gymnasium:make", max_episode_steps=limit, kwargs={"name": name})
