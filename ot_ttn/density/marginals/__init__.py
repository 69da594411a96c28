"""The marginal distribution of each column, and its tails."""
