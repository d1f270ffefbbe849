"""A simulated pool, for `htmedic demo`, tests and benchmarks. Agents, link, controller and store are the real ones."""
