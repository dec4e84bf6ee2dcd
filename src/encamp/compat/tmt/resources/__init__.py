"""What tmt lays over its own package's files."""
