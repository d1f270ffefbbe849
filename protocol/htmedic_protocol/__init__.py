"""What the agent and the controller both speak. Imports neither of them."""

__version__ = "0.2.0"
