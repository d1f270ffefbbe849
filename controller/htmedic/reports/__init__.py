"""Tools that read files and need no controller."""
