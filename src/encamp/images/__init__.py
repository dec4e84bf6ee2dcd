"""Built images.

Each is held by an environment of its own, which first has the machine that builds it. So the lock, the records, the
labels, the expiry and `gc` are those of any environment.
"""
