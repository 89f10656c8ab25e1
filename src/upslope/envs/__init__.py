"""Compiled environments, and the adapters to and from Gymnasium. Listing them imports none of them."""

# id: (module, class, time limit, summary)
ENVIRONMENTS = {
    "upslope/Pendulum-v1": ("pendulum", "Pendulum", 200, "Gymnasium's Pendulum-v1, compiled"),
    "upslope/CartPole-v1": ("cartpole", "CartPole", 500, "Gymnasium's CartPole-v1, compiled"),
    "upslope/ContinuousBandit-v0": ("bandit", "ContinuousBandit", 1, "A quadratic cost in many dimensions"),
    "upslope/ContinuousMountainCar-v0": ("mountain_car", "MountainCar", 5000, "Rock an underpowered car up a hill"),
    "upslope/SwingPendulum-v0": ("swing_pendulum", "SwingPendulum", 5000, "The pendulum of Silver et al. 2014"),
    "upslope/PuddleWorld-v0": ("puddle_world", "PuddleWorld", 5000, "Reach a corner, avoiding the puddles"),
    "upslope/Octopus-v0": ("octopus", "Octopus", 300, "A soft arm strikes a fixed target"),
    "upslope/OctopusRoaming-v0": ("octopus", "roaming", 300, "The same, with a new target each episode"),
    "upslope/LinearQuadratic-v0": ("linear_quadratic", "LinearQuadratic", 100, "Exact values and gradients"),
}


def register() -> None:
    """Let `gymnasium.make` open our environments."""
    import gymnasium

    for name, (_, _, limit, _) in ENVIRONMENTS.items():
        if name not in gymnasium.registry:
            gymnasium.register(
                name, f"{__name__}.adapters.to_gymnasium:make", max_episode_steps=limit, kwargs={"name": name}
            )
