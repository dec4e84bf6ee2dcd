"""The service that every door goes through: up, down, status, scale and the rest."""
