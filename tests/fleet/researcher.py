"""An ordinary user of a deployed host, who has a login shell and has set nothing up."""

import json
import re
import shlex

# Keeps cookies and follows redirects, and trusts what a browser would that has imported the access point's authority.
_BROWSE = r"""
import json, ssl, sys, urllib.error, urllib.request as web
authority, headers, urls = json.load(sys.stdin)
browser = web.build_opener(web.HTTPSHandler(context=ssl.create_default_context(cafile=authority)), web.HTTPCookieProcessor())
pages = []
for url in urls:
    try:
        page = browser.open(web.Request(url, headers=headers), timeout=60)
    except urllib.error.HTTPError as refusal:
        page = refusal
    pages.append((page.status, page.read().decode()))
print(json.dumps(pages))
"""


def browse(host, *urls, authority="/etc/htmedic/client-ca.pem", headers=None):
    """The status and text of each page, in one browser."""
    return json.loads(host.run(f"python3 -IS -c {shlex.quote(_BROWSE)}", json.dumps([authority, headers or {}, urls])))


class Researcher:
    def __init__(self, host, name):
        self.host, self.name = host, name

    def run(self, command, stdin=None):
        return self.host.run(f"runuser --login {self.name} -c {shlex.quote(command)}", stdin)

    def refusal(self, command):
        """What a command says that must fail."""
        return self.run(f"! {command} 2>&1")

    def why(self, job):
        return json.loads(self.run(f"htmedic why {job} --json"))

    def console_link(self):
        return re.search(r"https://\S+", self.run("htmedic console"))[0]

    def given(self, token):
        """Words to put before a command, so that condor_token_fetch gives it this token."""
        self.run("mkdir -p fetch; cat >fetch/condor_token_fetch; chmod +x fetch/*", f"#!/bin/sh\necho {token}\n")
        return "PATH=$HOME/fetch:$PATH"
