"""mrack's files, commands and outputs. See docs/coming-from/mrack.md."""
