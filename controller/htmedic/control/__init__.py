"""The running controller, and the same machinery driven once for commands that work without one.

One thread, in an asyncio loop, owns pool state, the rules and every write to the store.
"""
