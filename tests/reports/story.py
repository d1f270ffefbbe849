"""A log that a test writes event by event."""

from htmedic_protocol.eventlog.events import Code, Event
from tests.eventlog.writing import START, written

OVER_MEMORY = "Error from slot1_1@a.example: Job has gone over cgroup memory limit of 128 megabytes."


class Story:
    """Each event comes 10 s after the one before. A job is `7.0`, or just its proc in cluster 7."""

    def __init__(self, path, form="utc", time=START):
        self.path, self.form, self.time = path, form, time

    def add(self, code, job=0, after_s=10, **details):
        cluster, proc = (7, job) if isinstance(job, int) else map(int, job.split("."))
        self.time += after_s
        return self.append(written(Event(code, cluster, proc, self.time, **details), self.form))

    def append(self, data):
        with open(self.path, "ab") as file:
            file.write(data)
        return self

    def submit(self, job=0, notes=None):
        return self.add(Code.SUBMIT, job, reason=None if notes is None else str(notes))

    def start(self, job=0, host="a.example"):
        return self.add(Code.EXECUTE, job, host=host, slot=f"slot1_1@{host}", slot_memory_mb=128)

    def exit(self, job=0, exit_code=0, **details):
        return self.add(Code.TERMINATED, job, normal=True, exit_code=exit_code, **details)

    def run(self, job=0, exit_code=0, notes=None):
        return self.submit(job, notes).start(job).exit(job, exit_code, cpu_s=4)

    def hold(self, job=0, code=34, reason=OVER_MEMORY, subcode=0):
        return self.add(Code.HELD, job, hold_code=code, hold_subcode=subcode, reason=reason)

    def remove(self, job=0, reason="via condor_rm (by user alice)", **options):
        return self.add(Code.ABORTED, job, reason=reason, **options)

    def cluster(self, code, text):
        return self.append(f"{code:03} (007.-01.000) 2023-11-14 22:13:20Z {text}\n...\n".encode())

    def of_every_kind(self):
        """Completed on its second node, failed, held, removed, running and idle."""
        self.submit(0).start(0).add(Code.IMAGE_SIZE, 0, usage_mb=90).add(Code.EVICTED, 0, cpu_s=5)
        self.start(0, "b.example").add(Code.FILE_TRANSFER, 0)
        self.exit(0, cpu_s=7, usage_mb=110, request_memory_mb=100, slot_memory_mb=128)
        return self.run(1, 3).submit(2).start(2).hold(2).submit(3).remove(3).submit(4).start(4).submit(5)
