"""The file: from bytes to a graph of wanted resources."""
