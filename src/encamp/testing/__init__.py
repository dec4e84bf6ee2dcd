"""For provider authors: the contract test suite."""
