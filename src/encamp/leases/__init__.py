"""Leases: when an environment starts and ends, and the hosts that it holds for that time."""
