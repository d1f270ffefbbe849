"""A real controller and its console, with two simulated schedds and nodes that the test plays."""

import json
import os
import threading
import time
from contextlib import suppress
from urllib.parse import quote

import httpx
import zmq

from htmedic.child import Child
from htmedic.console.tokens import Tokens
from htmedic.controller import Controller
from htmedic.ingest.enrolment import Enrolment, controller_keys
from htmedic.settings import Settings
from htmedic.simulator.schedd import SimulatedSchedd, slot_ad
from htmedic.simulator.site import SimulatedSite
from htmedic_protocol import wire
from htmedic_protocol.keys import new_key_pair
from htmedic_protocol.messages import Batch, LogChunk, MessageKind, NodeStatus, Process, RunInfo, Sweep, Tree
from htmedic_protocol.metrics import Sample
from htmedic_protocol.sockets import agent_socket
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

AP, OTHER_AP, NODE = "ap1.example", "ap2.example", "node1.example"


def control(_connection, settings, site):
    Controller(Settings(**settings), site).run()


class ServedPool:
    def __init__(self, folder, **settings):
        self.state_dir = folder / "state"
        self.tokens = Tokens(self.state_dir)
        self.settings = {"state_dir": self.state_dir, "listen": f"127.0.0.1:{free_port()}", "poll_interval": 0.2}
        self.settings |= {"console_port": free_port(), **settings}
        self.site, self.lock, self._context = SimulatedSite([AP, OTHER_AP]), threading.RLock(), zmq.Context()
        self.schedds = {
            name: SimulatedSchedd(name, [slot_ad(NODE, 65536)], lambda text, name=name: self.log_event(name, text))
            for name in (AP, OTHER_AP)
        }
        self.site.serve(self.schedds, self.lock)
        controller, self._links, self._slots = controller_keys(self.state_dir).public, {}, 0
        for name in (AP, OTHER_AP, NODE):
            keys = new_key_pair()
            Enrolment(self.state_dir).enrol(name, keys.public)
            socket = agent_socket(self._context, keys, controller, self.settings["listen"])
            self._links[name] = [socket, os.urandom(16), 0]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._context.destroy(0)

    def start(self):
        self.child = Child(control, self.settings, self.site)
        wait_for((self.state_dir / "console.json").exists, "the console")
        self.url = json.loads((self.state_dir / "console.json").read_text())["url"]
        self.api = self.client((self.state_dir / "console.token").read_text().strip())
        wait_for(lambda: sum(each["in_sync"] for each in self.get("status")["schedds"]) == 2, "both schedds")

    def stop(self):
        self.child.stop(10)

    def client(self, secret):
        headers = {"Authorization": f"Bearer {secret}"}
        return httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, trust_env=False, timeout=60, verify=False)

    def client_for(self, name, role="operator", owner=None):
        return self.client(self.tokens.create(name, role, owner))

    def get(self, path, **parameters):
        return self.api.get(path, params=parameters).json()

    def wait_for_job(self, job, condition):
        def met():
            found = self.get(f"jobs/{quote(job)}")
            return "state" in found and found["owner"] and condition(found) and found

        return wait_for(met, lambda: f"{job}; it is {self.get(f'jobs/{quote(job)}')}")

    def send(self, name, kind, body):
        link = self._links[name]
        link[2] += 1
        link[0].send(wire.encode_batch(Batch(kind, link[1], link[2], link[2] - 1, int(time.time() * 1000), body)))
        with suppress(zmq.Again):
            link[0].recv(zmq.NOBLOCK)

    def log_event(self, schedd, text):
        chunk = LogChunk(schedd, "inode 1", 0, int(time.time() * 1000), None, 0, False, text.encode())
        self.send(schedd, MessageKind.EVENTS, wire.encode_chunk(chunk))

    def ad(self, job):
        """From the queue, or else from history."""
        schedd = self.schedds[job.partition("#")[0]]
        with self.lock:
            return next(ad for ad in (*schedd.jobs.values(), *schedd.former) if ad["GlobalJobId"].startswith(f"{job}#"))

    def submit(self, owner, count=1, schedd=AP, **attributes):
        with self.lock:
            ads = self.schedds[schedd].submit({"Owner": owner, "RequestMemory": 1024} | attributes, count=count)
        return [f"{schedd}#{ad['ClusterId']}.{ad['ProcId']}" for ad in ads]

    def run(self, job, curve_mb, command="./work", ending=None, **figures):
        """An attempt with a sample and a tree for each point. It ends `killed`, with an exit code, or not yet."""
        with self.lock:
            ad, schedd, self._slots = self.ad(job), self.schedds[job.partition("#")[0]], self._slots + 1
            run, slot, limit_mb = self._slots, f"slot1_{self._slots}@{NODE}", ad.eval("RequestMemory")
            schedd.start(ad, slot, limit_mb)
            began_ms, samples, trees = int(time.time() * 1000), [], []
            for step, mb in enumerate(curve_mb):
                time.sleep(0.02)  # so that each has a time of its own
                now_ms = int(time.time() * 1000)
                samples.append(
                    Sample(run, now_ms, 0, 20 * step, 0, mb << 10, 0, mb << 10, limit_mb << 10, 0, 0, 0, processes=2)
                )
                samples[-1] = samples[-1]._replace(**figures)
                shell = Process(10, 1, 0, "S", began_ms, 0, 1024, 1, 0, "sh")
                child = Process(11, 10, 0, "R", began_ms, 0, mb << 10, 1, 0, command)
                trees.append(Tree(run, now_ms, 2, wire.pack_processes([child, shell])))
            info, killed = RunInfo(run, slot, "cgroup v2", began_ms, None, ad["GlobalJobId"]), int(ending == "killed")
            if ending is not None:
                last = samples[-1]._replace(time_ms=now_ms + 1, processes=0, oom_kills=killed, limit_hits=killed)
                samples.append(last._replace(peak_kib=limit_mb << 10) if killed else last)
                info = info._replace(ended_ms=now_ms + 1)
            status = NodeStatus(now_ms, "1", 600_000, "v2", (), (), 1.0, 4, 8 << 20, 6 << 20, 0)
            self.send(NODE, MessageKind.SAMPLES, next(wire.encode_sweep(Sweep(samples, [info], trees, status))))
            if ending is not None:
                schedd.hold_for_memory(ad) if killed else schedd.finish(ad, ending)
        return job

    def killed(self, owner, count=1, schedd=AP, **attributes):
        """Jobs that are held for memory, and that have been given advice."""
        jobs = [
            self.run(job, [300, 600, 1000], ending="killed") for job in self.submit(owner, count, schedd, **attributes)
        ]
        for job in jobs:
            self.wait_for_job(job, lambda found: found["state"] == "held" and found["actions"])
        return jobs

    def held(self, owner, reason, code=13, subcode=2, error=None, **attributes):
        (job,) = self.submit(owner, **attributes)
        with self.lock:
            ad = self.ad(job)
            self.schedds[AP].start(ad, f"slot9@{NODE}", 1024)
            if error:
                stamp = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime())
                self.log_event(AP, f"007 ({ad['ClusterId']:03}.000.000) {stamp} Shadow exception!\n\t{error}\n...\n")
            self.schedds[AP].hold(ad, code, subcode, reason)
        self.wait_for_job(job, lambda found: found["state"] == "held" and (not error or found["hold"]["last_error"]))
        return job
