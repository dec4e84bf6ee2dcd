"""Clusters: their templates, certificates, records and actions, and the calls to their API."""
