"""The resource-driver protocol of Ignition: one step for each request, and one result for each step."""
