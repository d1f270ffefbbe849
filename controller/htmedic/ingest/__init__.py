"""The controller's end of the link: who may speak, and what has been received."""
