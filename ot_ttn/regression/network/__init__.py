"""Tree networks as models under search: what the learners that produce them have in common."""
