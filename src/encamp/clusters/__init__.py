"""Cluster templates, certificates, and what Encamp asks of a cluster's API."""
