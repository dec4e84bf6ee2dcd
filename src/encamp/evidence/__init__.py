"""What is worth keeping of a run: artifacts, consoles and the steps' output."""
