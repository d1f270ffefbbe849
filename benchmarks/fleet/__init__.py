"""The real controller under a simulated fleet."""
