"""What a test does to machines on purpose: reboots and partitions. A pause and a hard stop are the engine's."""
