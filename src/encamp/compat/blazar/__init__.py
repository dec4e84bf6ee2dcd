"""Blazar's v1 API, as a translation onto the pool's ledger."""

from encamp.compat.blazar.routes import router

__all__ = ["router"]
