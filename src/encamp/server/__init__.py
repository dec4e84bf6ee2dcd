"""`encamp serve`: the same reconciler for many people, keeping time."""
