"""Reads HTCondor's event logs: text, JSON and XML, across rotation, truncation and damage.

`follow` yields whole events as raw bytes, `parser` turns those into `events.Event`. The agent uses only the first.
"""
