#!/usr/bin/python
"""On the controller: tells where it serves other hosts, and the authority that was made for that name. Changes nothing.

It is read from the running controller, so that a play which --limit keeps to an access point gives the same answer.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import CERTIFICATES, CONTROLLER, Failure, read_json, read_text, serve


def tell(module: AnsibleModule) -> dict[str, Any]:
    url = read_json(CONTROLLER.state_dir / "console.json").get("browser_url", "")
    if url.startswith("https://"):
        authority = read_text(CERTIFICATES / str(urlsplit(url).hostname) / "authority.pem")
        return {"changed": False, "url": url, "authority": authority or ""}
    if module.check_mode:
        return {"changed": False, "url": "(not known yet)", "authority": ""}
    raise Failure(
        "the controller does not serve other hosts; set htmedic_self_service for all hosts,"
        " and run deploy.yml with the controller among them"
    )


if __name__ == "__main__":
    serve(tell)
