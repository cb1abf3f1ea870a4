"""One attempt at a request to a bucket: its address, headers and signature."""

from __future__ import annotations

import contextlib
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote

import tfio
from tfio.plugin import clock
from tfio_plugins.cloud.rest import Request
from tfio_plugins.s3 import errors
from tfio_plugins.s3.credentials import Profile
from tfio_plugins.s3.endpoints import Endpoint, resolve
from tfio_plugins.s3.options import headers_for
from tfio_plugins.s3.settings import Config, parse_region
from tfio_plugins.s3.signing import sign
from tfio_plugins.web.client import ConnectionOptions, Response, briefly_unavailable, send

_NOTABLE_SKEW_SECONDS = 60


class Transport:
    """It remembers the bucket's region, and how far the server's clock is from ours."""

    def __init__(self, bucket: str, config: Config) -> None:
        self._bucket = bucket
        self._config = config
        self._endpoint: Endpoint | None = None
        self._skew = 0.0

    def send(
        self, request: Request, options: ConnectionOptions, *, is_repeat: bool = False
    ) -> Response:
        if self._endpoint is None:
            self._endpoint = resolve(self._bucket, self._config.region, self._config)
        endpoint, skew, identity = self._endpoint, self._skew, self._config.identity
        url = f"{endpoint.url}/{quote(request.path)}?{request.query_string}"
        headers = headers_for(request, self._bucket)
        if "authorization" in headers:  # The user's own, for a gateway.
            identity = None
        keys = identity.secret() if isinstance(identity, Profile) else identity
        if keys:
            headers = sign(request.method, url, headers, keys, endpoint, clock().time() + skew)
        response = send(request.method, url, headers, request.body, options)
        if response.status < 300:
            return response
        error = errors.error_for(response.load(), signed=keys is not None)
        self._follow_region(response, endpoint.signing_region)
        self._follow_clock(response, skew)
        if request.method == "HEAD" and response.status in (400, 403) and not is_repeat:
            # A reply to HEAD has no body to say what is wrong, so ask again in a way that has.
            with contextlib.suppress(tfio.OutOfRangeError):
                first_byte = {**request.headers, "Range": "bytes=0-0"}
                self.send(Request("GET", request.path, {}, first_byte), options).close()
            if response.status == 400:  # Throttling, which has this status, may have just ended.
                return self.send(request, options, is_repeat=True)
        chain = identity if isinstance(identity, Profile) else None
        if chain and errors.may_be_expiry(response, keys) and chain.renew(keys):
            raise briefly_unavailable(f"the credentials were renewed after {error.message}")
        try:
            raise error
        finally:
            del error  # Or it and this frame would hold each other, and the callers' buffers.

    def _follow_region(self, response: Response, tried: str) -> None:
        home = response.headers.get("x-amz-bucket-region") or errors.field(response, "Region")
        if response.status in (301, 302, 307, 400) and home and home != tried:
            self._endpoint = resolve(self._bucket, parse_region(home), self._config)
            raise briefly_unavailable(f"the bucket is in {home}, not {tried}")

    def _follow_clock(self, response: Response, tried: float) -> None:
        if errors.field(response, "Code") != "RequestTimeTooSkewed":
            return
        date = parsedate_tz(response.headers.get("Date", ""))
        skew = mktime_tz(date) - clock().time() if date else tried
        if abs(skew - tried) > _NOTABLE_SKEW_SECONDS:
            self._skew = skew
            raise briefly_unavailable(f"this machine's clock is {abs(skew):.0f} s off the server's")
