"""The HTTP API. It runs in a process of its own, reads the store, and sends commands to the controller."""
