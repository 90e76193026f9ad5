"""Create the boto3 client, and translate its errors into messages that contain no secrets."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from goldline.errors import InputError, TransientError

if TYPE_CHECKING:
    from boto3.s3.transfer import TransferConfig
    from types_boto3_s3 import S3Client

MAX_CONCURRENT_FILES = 8
_MAX_CONCURRENT_PARTS = 8
_PART_BYTES = 16 << 20
_MAX_ATTEMPTS = 6
"""With boto3's backoff, this many attempts outlast an outage of about 15 seconds."""

_TRANSIENT_CODES = (
    "RequestTimeout",
    "SlowDown",
    "BadDigest",
    "IncompleteBody",
    "XAmzContentSHA256Mismatch",
    "NoSuchUpload",
)
_connection_lock = threading.Lock()


class ObjectNotFoundError(Exception):
    """The object does not exist."""


class ObjectChangedError(Exception):
    """A conditional request failed because the object has changed."""


class WriteConflictError(TransientError):
    """The server refused a write because another write to the same key was under way. Nothing was written."""


@dataclass(frozen=True)
class S3Connection:
    """A boto3 client and the settings that go with it."""

    client: S3Client
    transfer_config: TransferConfig
    has_credentials: bool

    @property
    def host(self) -> str:
        """The endpoint's host and port, without any user name or password."""
        return urlsplit(self.client.meta.endpoint_url).netloc.rpartition("@")[2]


def get_connection() -> S3Connection:
    """Return the shared connection that the standard AWS environment variables and config files describe."""
    with _connection_lock:
        aws_variables = sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))
        return _connect(tuple(aws_variables))


@cache
def _connect(aws_variables: tuple[tuple[str, str], ...]) -> S3Connection:
    """Create a connection. boto3 reads the environment itself, so `aws_variables` is only the cache key."""
    try:
        import boto3
    except ImportError:
        raise InputError("An s3:// address needs boto3. Run `pip install boto3`, or use a copied folder.") from None
    from boto3.s3.transfer import TransferConfig
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    try:
        session = boto3.Session()
        has_credentials = session.get_credentials() is not None
        config = Config(
            retries={"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", _MAX_ATTEMPTS))},
            max_pool_connections=MAX_CONCURRENT_FILES * _MAX_CONCURRENT_PARTS,
            connect_timeout=15,
            # Without credentials, unsigned requests can still read a public bucket.
            signature_version=None if has_credentials else UNSIGNED,
        )
        client = session.client("s3", config=config)
    except (BotoCoreError, ValueError) as error:
        # boto3's message quotes the endpoint, which may contain a password.
        cause = "AWS_ENDPOINT_URL is not a valid URL" if str(error).startswith("Invalid endpoint") else error
        raise InputError(f"S3 can't be set up: {cause}. Check the AWS_ variables and ~/.aws.") from None
    client.meta.events.register("before-sign.s3", _remove_expect_header)
    transfer_config = TransferConfig(
        multipart_threshold=_PART_BYTES,
        multipart_chunksize=_PART_BYTES,
        max_concurrency=_MAX_CONCURRENT_PARTS,
        preferred_transfer_client="classic",
    )
    return S3Connection(client, transfer_config, has_credentials)


def _remove_expect_header(request: Any, **_: object) -> None:
    """Stop a put from waiting for `100 Continue`. If SeaweedFS refuses such a put, the next request hangs."""
    del request.headers["Expect"]


@contextmanager
def s3_request(location: object) -> Iterator[S3Connection]:
    """Yield the connection, and translate boto3's errors in the block into errors that name `location`.

    A server's error message can quote a key or a signature, so only its error code is passed on.
    """
    s3 = get_connection()
    from boto3.exceptions import Boto3Error
    from botocore import exceptions as boto
    from s3transfer import exceptions as transfer

    transfer_errors = (transfer.RetriesExceededError, transfer.S3DownloadFailedError, transfer.S3ValidationError)
    try:
        yield s3
    except (boto.ClientError, boto.BotoCoreError, Boto3Error, *transfer_errors) as raised:
        error = raised.__context__ if isinstance(raised, Boto3Error) else raised
        if isinstance(error, boto.ClientError):
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code", "")
            raise _translate_response(location, s3, status, code) from None
        if isinstance(error, boto.ParamValidationError):
            raise InputError(f"{location}: this is not a valid bucket name. Write s3://BUCKET/PATH.") from None
        if isinstance(error, boto.SSLError) and "CERTIFICATE" in str(error):
            raise InputError(
                f"{location}: the certificate of {s3.host} is not trusted. Set AWS_CA_BUNDLE to its CA's certificate."
            ) from None
        if isinstance(error, boto.SSOError | boto.TokenRetrievalError | boto.CredentialRetrievalError):
            raise InputError(f"{location}: the AWS credentials can't be renewed. Sign in again.") from None
        cause = type(error).__name__
        raise TransientError(f"{location}: the transfer with {s3.host} failed ({cause}). Run again later.") from None


def _translate_response(location: object, s3: S3Connection, status: int, code: str) -> Exception:
    """Return the exception to raise for an HTTP status and an S3 error code."""
    if code == "NoSuchBucket":
        return InputError(f"{location}: {s3.host} has no such bucket. Create it, or check AWS_ENDPOINT_URL.")
    if code in ("NoSuchKey", "404"):
        return ObjectNotFoundError(location)
    if status == 412:
        return ObjectChangedError(location)
    if status == 409:
        return WriteConflictError(f"{location}: {s3.host} answered {status} {code}. Run again later.")
    if status == 501:
        return InputError(f"{location}: {s3.host} lacks a feature that a store needs, such as conditional puts.")
    if status in (408, 429) or status >= 500 or code in _TRANSIENT_CODES:
        return TransientError(f"{location}: {s3.host} answered {status} {code}. Run again later.")
    if s3.has_credentials:
        advice = "Check the credentials, the region and the bucket's policy"
    else:
        advice = "No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    return InputError(f"{location}: {s3.host} refused ({status} {code}). {advice}.")
