"""Everything that talks to HTCondor's daemons.

`queue` is the narrow interface, which `condor` implements with the bindings. `reading`, `acting` and `cloning` are
procedures over that interface. They run in a `worker` process, as the bindings hold the GIL and can block for ever, and
they take and return plain data.
"""
