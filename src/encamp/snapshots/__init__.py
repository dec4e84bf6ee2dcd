"""Snapshots of all of an environment's machines at one instant."""
