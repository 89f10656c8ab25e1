"""Deep agents that learn from replay: DQN, DDPG, TD3 and SAC."""
