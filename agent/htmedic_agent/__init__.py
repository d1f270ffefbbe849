"""The agent: samples the jobs on an execute node, ships an access point's event log, and sends both to the controller."""
