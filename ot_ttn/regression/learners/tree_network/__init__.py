"""The tree network learner: paths of growing networks, each refined under a learned prior."""
