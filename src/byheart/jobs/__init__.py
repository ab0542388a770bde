"""Long jobs that are built on the runtime."""
