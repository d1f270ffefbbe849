"""The built-in policy, as `htmedic policy show` prints it."""

DEFAULT_POLICY = """\
# htmedic's built-in policy. A policy file needs only what it changes: its own rules are tried first, in order,
# and a rule with a built-in name changes just the keys that it gives.

# true, or --act, turns on the rules that release held jobs. Until then htmedic only advises.
act = false

# Bounds every rule, for a staged roll-out. Empty means all. Patterns such as "ap*" work.
[scope]
schedds = []
owners = []

[limits]
max_attempts = 12               # automatic actions for a job and its resubmissions, over all rules
per_minute = 1200               # 0 lifts a rate limit
per_minute_per_schedd = 600
per_minute_per_owner = 300
check_slots = true              # never ask for more than a slot offers; turn off where glideins come and go
breaker_jobs = 100              # rules that remove, resubmit, hold or vacate stop while at least this many jobs,
breaker_share = 0.25            # and this share of the running and newly held ones,
breaker_window = "10m"          # have gone on hold within this time

[detect]
leak_after = "10m"              # growth of 25 MB a second or more is no leak until it has lasted this long
extra_cores = 1.75              # cores used for each one asked for: this many or more is far too many,
idle_cores = 0.3                # and this many or fewer is far too few
idle_gpus = 0.05                # a job's GPUs are idle while together they do at most this share of one's work
fast_failure = "2m"             # a job that fails within this time counts against its node
node_failures = 5               # a node is suspect after at least this many jobs
avoid_for = "2h"
avoid_share = 0.1               # of the nodes, at most, are avoided at once; but one always may be

# Where rules with action = "notify", or with notify = true, send their notices.
[notify]
# apprise = ["mmosts://chat.example.org/TOKEN"]  # Slack, Teams, Mattermost, mail and more
# url = "https://chat.example.org/hooks/htmedic"

# Teach htmedic a hold of this site's own. The rules for that cause then apply to it.
# [[hold]]
# code = 26
# reason = "due to memory usage"
# cause = "memory"

[[rule]]
name = "memory"
cause = "memory"
action = "raise"                # to the limit that killed the job times the factor, then release
factor = 2
max_memory = "32 GB"
max_attempts = 4                # a victim of its node is released unchanged, and spends none
# max_age = "30d"               # an older hold only gets advice, as under every rule that retries
raise_leaks = false             # true goes on raising a job that grows without end

[[rule]]
name = "disk"
cause = "disk"
action = "raise"
factor = 2
max_disk = "200 GB"
max_attempts = 3

[[rule]]
name = "runtime"
cause = "runtime"
action = "raise"
factor = 2
max_runtime = "7d"
max_attempts = 2

[[rule]]
name = "transient"
cause = "transient"
action = "release"
backoff = "5m"                  # doubles with each attempt, and with each trial that fails
max_attempts = 3                # for each job; and after this many failed trials in a row, a fault is lasting
trial = true                    # of like holds, release one first, and the rest if it gets past the fault

# The rules below act only with mode = "act".

# A DAG node's RETRY starts from its submit file again. This gives it the raised request while it is still idle.
[[rule]]
name = "dag-retry"
action = "inherit"

# Sizes idle jobs by the measured peaks of their siblings, and by the limits that killed them.
[[rule]]
name = "siblings"
action = "size"
lower = false                   # true may give a job less than its owner asked for
max_memory = "32 GB"
max_attempts = 8                # edits of one job

# Keeps jobs off a node where their siblings fail fast, or which runs out of memory under them.
[[rule]]
name = "black-hole"
action = "avoid"
max_attempts = 10

[[rule]]
name = "stalled"
finding = "stalled"             # no CPU time and no I/O
after = "1h"
action = "notify"               # or "vacate", or "hold"
gpus = false                    # true includes jobs with GPUs

[[rule]]
name = "cores"
finding = ["extra_cores", "idle_cores"]
after = "1h"
action = "notify"

[[rule]]
name = "idle-gpus"
finding = "idle_gpus"           # by the startd's GPU monitor; without one, nothing is found
after = "1h"
action = "notify"

[[rule]]
name = "problem-never-matches"
problem = "never_matches"       # no slot would fit it, even if empty
action = "notify"               # or "hold", or "remove"; add after = "1h" to give its owner time

[[rule]]
name = "problem-restart-loop"
problem = "restart_loop"
action = "notify"               # or "hold"

# A removed job's ad is kept, so `htmedic resubmit` can bring it back.
[[rule]]
name = "beyond-repair"
mode = "off"
exhausted = true                # an earlier rule has given up on it
after = "2d"
action = "remove"

[[rule]]
name = "held-too-long"
mode = "off"
cause = ["permanent", "unknown"]
after = "14d"
action = "remove"
"""
