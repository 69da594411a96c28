"""The active learner and the optimal designs."""
