"""Stochastic policy gradients, learnt from fresh rollouts: REINFORCE, A2C and PPO."""
