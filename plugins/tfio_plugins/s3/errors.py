"""S3's error replies, as tfio errors that say what to check."""

from __future__ import annotations

import html
import re

import tfio
from tfio_plugins.web.client import Response, briefly_unavailable

_TRANSIENT = {"InternalError", "OperationAborted", "ConditionalRequestConflict", "RequestTimeout"}
_TRANSIENT |= {"ServiceUnavailable", "SlowDown", "IncompleteBody", "RequestTimeoutException"}
# S3 passes on the throttling of services behind it, such as KMS, with status 400.
_TRANSIENT |= {"Throttling", "ThrottlingException", "ThrottledException", "EC2ThrottledException"}
_TRANSIENT |= {"RequestThrottled", "RequestThrottledException", "KMS.ThrottlingException"}
_TRANSIENT |= {"TooManyRequestsException", "ProvisionedThroughputExceededException"}
_TRANSIENT |= {"RequestLimitExceeded", "BandwidthLimitExceeded", "LimitExceededException"}
_TRANSIENT |= {"TransactionInProgressException", "PriorRequestNotComplete"}
_CORRUPTED_IN_TRANSIT = {"BadDigest", "XAmzContentChecksumMismatch"}
_KIND_AND_ADVICE: dict[str, tuple[type[tfio.Error], str]] = {
    "SignatureDoesNotMatch": (tfio.PermissionDeniedError, "check AWS_SECRET_ACCESS_KEY"),
    "InvalidAccessKeyId": (tfio.PermissionDeniedError, "check AWS_ACCESS_KEY_ID"),
    "InvalidToken": (tfio.UnauthenticatedError, "check AWS_SESSION_TOKEN"),
    "ExpiredToken": (tfio.UnauthenticatedError, "renew AWS_SESSION_TOKEN or log in again"),
    "TokenRefreshRequired": (tfio.UnauthenticatedError, "renew AWS_SESSION_TOKEN"),
    "RequestTimeTooSkewed": (tfio.PermissionDeniedError, "check this machine's clock"),
    "InvalidObjectState": (tfio.PermissionDeniedError, "restore the object from its archive"),
    "AccessDenied": (tfio.PermissionDeniedError, ""),  # Also inside a batch's 200.
    "PreconditionFailed": (tfio.AbortedError, "another writer changed the object"),
    "NoSuchUpload": (tfio.AbortedError, "the upload was ended by someone else"),
    "NoSuchBucket": (tfio.NotFoundError, "check the bucket's name and the endpoint"),
    "InvalidStorageClass": (tfio.InvalidArgumentError, "set storage_class to one that it takes"),
    "KMS.NotFoundException": (tfio.FailedPreconditionError, "set kms_key to one in this region"),
    "NotImplemented": (tfio.UnimplementedError, ""),  # GCS gives it with status 400.
    "EntityTooLarge": (tfio.ResourceExhaustedError, "the object exceeds the store's limit"),
}


def field(response: Response, name: str) -> str:
    """One field of an error reply. Its other fields can echo credentials, so none is shown."""
    match = re.search(rf"<{name}>([^<]*)".encode(), response.body)
    return html.unescape(match[1].decode(errors="replace")) if match else ""


def may_be_expiry(response: Response, keys: object) -> bool:
    """Whether fresh credentials might be accepted. A policy's refusal is not such a case."""
    code = field(response, "Code")
    if keys is None:
        return response.status == 403
    return "Token" in code or code in ("InvalidAccessKeyId", "SignatureDoesNotMatch")


def error_for(response: Response, *, signed: bool) -> tfio.Error:
    code = field(response, "Code")
    detail = f"{code}: {field(response, 'Message')}" if code else ""
    if culprit := field(response, "Header") or field(response, "ArgumentName"):
        detail += f" [{culprit}]"  # A header's name, never its value.
    if code in _TRANSIENT:
        return response.error(detail, tfio.UnavailableError)
    if code in _CORRUPTED_IN_TRANSIT:
        return briefly_unavailable(response.error(detail).message)
    kind, advice = _KIND_AND_ADVICE.get(code, (None, ""))
    error = response.error(detail, kind)
    if isinstance(error, tfio.PermissionDeniedError) and not advice:
        advice = (
            "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY or AWS_PROFILE, and the bucket's policy"
            if signed
            else "no credentials were used; set AWS_PROFILE or AWS_ACCESS_KEY_ID"
        )
    return type(error)(f"{error.message} ({advice})") if advice else error
