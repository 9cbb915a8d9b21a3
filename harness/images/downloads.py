"""Reads the files of one server or folder, and waits for a server that asks for it."""

from __future__ import annotations

import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import MaxRetryError
from urllib3.util import Retry

from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.images import background

MAX_WAIT_SECONDS = 120


class Absent(OSError):
    """The server answers, and has no such file."""


class StoppableRetry(Retry):
    def sleep(self, response: Any = None) -> None:
        asked = self.get_retry_after(response) if response else None
        deadline = time.monotonic() + min(asked or self.get_backoff_time(), MAX_WAIT_SECONDS)
        while (left := deadline - time.monotonic()) > 0:
            background.check()
            time.sleep(min(left, background.TICK_SECONDS))


PATIENT = StoppableRetry(
    total=5,
    connect=2,
    read=2,
    other=1,
    backoff_factor=0.5,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    raise_on_status=False,
)


class Source:
    def __init__(self, address: str, impatient: bool = False) -> None:
        self._folder = Path(unquote(urlsplit(address).path)) if address.startswith(("copy:", "file:")) else None
        self.address = (address if self._folder else without_credentials(address)).rstrip("/")
        user, _, password = address.partition("://")[2].rpartition("@")[0].partition(":")
        self._auth = (unquote(user).encode(), unquote(password).encode()) if user or password else None
        self._retry, self._timeouts = (PATIENT.new(total=0), (3, 10)) if impatient else (PATIENT, (10, 30))
        self._connections = threading.local()

    def read(self, path: str, limit: int, anew: bool = False) -> tuple[bytes, bool]:
        """The file, cut off soon after `limit`, and whether it came over HTTPS all the way. `anew` bypasses proxies."""
        if self._folder:
            try:
                return (self._folder / path).read_bytes(), False
            except FileNotFoundError as error:
                raise Absent(error.errno, error.strerror) from error
        retry = self._retry
        while True:
            with self._response(path, anew) as response:
                try:
                    steps = (*response.history, response)
                    return _body(response, limit), all(each.url.startswith("https:") for each in steps)
                except requests.RequestException as error:  # urllib3 retries only up to the headers
                    try:
                        retry = retry.increment("GET", path)
                    except MaxRetryError:
                        raise error from None
            retry.sleep()

    def _response(self, path: str, anew: bool) -> requests.Response:
        background.check()
        if not hasattr(self._connections, "session"):
            self._connections.session = requests.Session()
            for scheme in ("http://", "https://"):
                self._connections.session.mount(scheme, HTTPAdapter(max_retries=self._retry))
        headers = {"Accept-Encoding": "identity"} | ({"Cache-Control": "no-cache"} if anew else {})
        # Escaped as apt does it, since S3 reads a plus as a space.
        response: requests.Response = self._connections.session.get(
            f"{self.address}/{quote(path)}", headers=headers, auth=self._auth, timeout=self._timeouts, stream=True
        )
        if not response.ok:
            response.close()
            status = response.status_code
            raise (Absent if status in (404, 410) else OSError)(status, f"HTTP status {status}")
        return response


def _body(response: requests.Response, limit: int) -> bytes:
    data = bytearray()
    for block in response.iter_content(1 << 17):
        background.check()
        data += block
        if len(data) > limit:
            break  # it then fails its check
    return bytes(data)
