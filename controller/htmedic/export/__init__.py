"""Prometheus remote write, from a process of its own that reads only what the controller has already committed."""
