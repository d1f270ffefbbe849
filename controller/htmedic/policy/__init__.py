"""What to do: the engine, its agenda, rules and gate, and the policy file's model. No I/O and no clock."""
