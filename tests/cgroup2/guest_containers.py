"""Scenarios in the virtual machine: jobs in Docker and Apptainer, and a job that its owner has logged in to."""

import shutil
import subprocess
from pathlib import Path

from guest_node import as_user, finished, get, record, run, script, submit, wait_for

IMAGE = Path("/guest/image")
# The starter pulls an image unless it is told to trust those it has. With this name, a pull could only ask loopback.
DOCKER_IMAGE = "localhost/busybox:test"
CONFIG = """
DOCKER = /usr/bin/docker
DOCKER_PERFORM_TEST = false
DOCKER_TRUST_LOCAL_IMAGES = true
SINGULARITY = /opt/apptainer/bin/apptainer
SINGULARITY_RUN_TEST_BEFORE_JOB = false
"""
DOCKER = {"universe": "docker", "docker_image": DOCKER_IMAGE, "docker_network_type": "none"}
APPTAINER = {"universe": "container", "container_image": f"{IMAGE}/", "transfer_container": "false"}
# The first dd fills its buffer, writes, and then waits for as long as the pipe is open and unread.
CHILD_TAKES_180_MB = "sleep 4\ndd if=/dev/zero bs=180M count=1 | (dd of=/dev/null bs=1 count=1; sleep 10)"
ITSELF_TAKES_180_MB = "sleep 4\nexec dd if=/dev/zero of=/dev/null bs=180M count=3"


def start_runtimes():
    for folder in ("bin", "dev", "etc", "proc", "srv", "sys", "tmp", "var/tmp"):
        (IMAGE / folder).mkdir(parents=True)
    shutil.copy("/usr/bin/busybox", IMAGE / "bin")
    for program in ("sh", "sleep", "dd", "env"):
        (IMAGE / "bin" / program).symlink_to("busybox")
    for name in ("passwd", "group", "hosts", "resolv.conf"):
        (IMAGE / "etc" / name).touch()
    Path("/etc/docker/daemon.json").write_text('{"bridge": "none", "iptables": false, "ip6tables": false}')
    Path("/etc/condor/config.d/60-containers.config").write_text(CONFIG)
    run("root", "usermod", "--append", "--groups", "docker", "condor")
    run("root", "systemctl", "start", "docker")
    run("root", "docker", "import", shutil.make_archive("/tmp/image", "tar", IMAGE), DOCKER_IMAGE)


def killed_containers():
    """All at once, so that each container must be told from the others."""
    child, itself = script("child", CHILD_TAKES_180_MB), script("itself", ITSELF_TAKES_180_MB)
    jobs = {
        name: submit(executable=program, request_memory=100, request_disk="50M", **runtime)
        for name, program, runtime in (
            ("docker", child, DOCKER),
            ("docker-alone", itself, DOCKER),
            ("apptainer", child, APPTAINER),
        )
    }
    for name, job in jobs.items():
        record(name, job, finished)


def memory_mb(job):
    return job["memory_mb"] or 0


def ssh_session():
    job = submit(arguments="200 900", request_memory=400)
    wait_for(lambda: memory_mb(get(f"jobs/{job}")) > 200, "the job to log in to")
    command = ["condor_ssh_to_job", "-auto-retry", job, "dd if=/dev/zero bs=50M count=1 | sleep 777"]
    session = subprocess.Popen(command, stdin=subprocess.DEVNULL, **as_user("alice"))

    def has_the_session(found):
        commands = [each["command"] for each in found["attempts"][-1]["processes"]]
        return "sleep 777" in commands and memory_mb(found) > 250

    try:
        record("ssh", job, has_the_session)
    finally:
        run("alice", "condor_rm", job)
        session.kill()
        session.wait()
