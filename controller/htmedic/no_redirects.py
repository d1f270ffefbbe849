"""For requests that carry a secret, which a redirect would take somewhere else."""

import urllib.request


class NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None
