"""A real SMTP server hears of a real pool's holds."""

import json
import time

from tests.support.mail_server import MailServer
from tests.support.programs import Medic
from tests.support.real_pool import SCHEDD
from tests.support.waiting import wait_for


def test_a_real_server_receives_one_digest_for_500_held_jobs_after_an_outage_and_a_kill(pool, tmp_path):
    server = MailServer()
    settings = f"""
        [mail]
        server = "127.0.0.1"
        port = {server.port}
        sender = "htmedic@pool.test"
        domains = ["pool.test"]
        gather = 2
    """
    with Medic(tmp_path, "controller", env=pool.env(), settings=settings) as medic:
        wait_for(lambda: any("mail is stuck" in each for each in medic.get("status")["problems"]), "the problem")
        first = pool.submit_held_for_memory({"batch_name": "scan"}, count=500)
        pool.submit_held_for_memory({"+HTMedicMail": "false"})
        pool.submit({"hold": "true"})
        pool.submit_held_for_memory({"notify_user": "lab"}, user="bob")
        # A poll may have come before the edit that made a hold one for memory, and the next asks only for recent changes.
        pool.run("medic", "condor_qedit", "-name", SCHEDD, "-const", "true", "EnteredCurrentStatus", int(time.time()))
        wait_for(lambda: medic.get("status")["holds"].get("memory") == 502, "the holds")
        findings = json.loads(medic.run("doctor", "--json", status=1).stdout)["findings"]
        assert [each["level"] for each in findings if each["subject"] == "mail"] == ["error"]
        medic.process.kill()
        medic.process.wait()

        with server:
            medic.start()
            wait_for(lambda: medic.get("mail")["sent_last_day"] == 2, "both digests")
        (digest,), (bobs,) = server.to("alice@pool.test"), server.to("lab@pool.test")
        assert (digest["Subject"], bobs["Subject"]) == ("[htmedic] 500 jobs held", "[htmedic] 1 job held")
        assert digest.text.count("held (memory)") == 1
        assert f"    {medic.get('jobs/' + first.replace('#', '%23') + '/why')['submit_line']}\n" in digest.text
        assert len(digest.raw) < 4000
        assert "was sent" in medic.run("mail", "status", "alice").stdout
