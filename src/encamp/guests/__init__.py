"""What Encamp does inside a virtual machine of any provider: it mounts volumes, and makes names resolve."""
