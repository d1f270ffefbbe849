"""Hold causes, sizing, rules and the safety gate. Facts and a time go in, decisions come out: no I/O and no clock."""
