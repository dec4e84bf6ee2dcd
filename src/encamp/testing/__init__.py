"""For provider authors: the contract test suite. It needs pytest."""

from encamp.testing.contract import ProviderContract

__all__ = ["ProviderContract"]
