"""The series that are sent. Their names are public."""

_KIB, _MS = 1024, 0.001

# Name, the field that it comes from, and the factor to its base unit. Only append: saved state refers to their places.
JOB_METRICS = (
    ("htmedic_job_memory_bytes", "demand_kib", _KIB),
    ("htmedic_job_memory_cache_bytes", "cache_kib", _KIB),
    ("htmedic_job_memory_peak_bytes", "peak_kib", _KIB),
    ("htmedic_job_memory_limit_bytes", "limit_kib", _KIB),
    ("htmedic_job_swap_bytes", "swap_kib", _KIB),
    ("htmedic_job_cpu_user_seconds_total", "cpu_user_ms", _MS),
    ("htmedic_job_cpu_system_seconds_total", "cpu_system_ms", _MS),
    ("htmedic_job_read_bytes_total", "read_kib", _KIB),
    ("htmedic_job_written_bytes_total", "written_kib", _KIB),
    ("htmedic_job_oom_kills_total", "oom_kills", 1),
    ("htmedic_job_processes", "processes", 1),
)
NODE_METRICS = (
    ("htmedic_node_load1", "load", 1),
    ("htmedic_node_cpus", "cpus", 1),
    ("htmedic_node_memory_bytes", "memory_kib", _KIB),
    ("htmedic_node_memory_available_bytes", "available_kib", _KIB),
    ("htmedic_node_swap_used_bytes", "swap_used_kib", _KIB),
)
