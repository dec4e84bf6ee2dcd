"""What the Python API's `up` and `attach` return. Each class is here twice: asynchronous, and blocking."""
