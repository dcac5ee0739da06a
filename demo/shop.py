"""The web application of docs/guides/python.md: `gunicorn --chdir demo shop`."""

import functools
import uuid

SESSIONS = {}


class Session:
    def __init__(self, path):
        self.visits = [f"{path}?page={page}" for page in range(20)]


@functools.lru_cache(maxsize=200)
def render(token):
    """A cache that levels off."""
    return f"<p>Your session is {token}.</p>".encode() * 50


def log_in(request):
    token = uuid.uuid4().hex
    SESSIONS[token] = Session(request["PATH_INFO"])  # the leak: none ever expires
    return token


def application(request, respond):
    respond("200 OK", [("Content-Type", "text/html")])
    return [render(log_in(request))]
