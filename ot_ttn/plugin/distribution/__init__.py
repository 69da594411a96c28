"""The distribution factory, its distributions, and the L2 estimator."""
