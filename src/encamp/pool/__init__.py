"""The pool of shared hosts: requirements, allocation, and the ledger of who has which host when."""
