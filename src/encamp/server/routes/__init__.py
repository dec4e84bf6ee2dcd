"""The REST API. Each route only translates between HTTP and a `Caller`."""
