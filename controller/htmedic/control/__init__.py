"""Thin drivers, which carry facts to the engine and its orders to the journal and the schedds. They decide nothing.

One thread, in an asyncio loop, owns the engine and every write to the store.
"""
