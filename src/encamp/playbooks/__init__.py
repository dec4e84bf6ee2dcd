"""Runs playbooks on an environment's machines."""
