"""A real S3 server for tests: SeaweedFS on the loopback interface, with made-up keys."""

import json
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.processes import free_ports, kill_tree, wait_until

INFRA = Path(__file__).parent.parent / "infra"
ROLES = ("writer", "reader", "trainer")
BUCKET = "goldline"


def make_bucket_policy():
    """Translate the policy in infra/ for SeaweedFS 4.18.

    It needs bare principals, and treats the prefix of a listing as part of the resource.
    """
    text = (INFRA / "bucket-policy.json").read_text().replace("111122223333:role/goldline-", "000000000000:user/")
    policy = json.loads(text)
    for statement in policy["Statement"]:
        statement["Principal"] = statement["Principal"]["AWS"]
        if str(statement["Action"]).startswith("s3:List"):
            statement["Resource"] = [statement["Resource"], statement["Resource"] + "/*"]
    return json.dumps(policy)


def credentials_for(role):
    """Return the environment variables that hold a role's credentials."""
    return {"AWS_ACCESS_KEY_ID": f"made-up-{role}", "AWS_SECRET_ACCESS_KEY": f"made-up-secret-of-{role}"}


def make_identity(role, **permissions):
    """Return a role's entry in SeaweedFS's S3 configuration."""
    access_key, secret_key = credentials_for(role).values()
    return {"name": role, "credentials": [{"accessKey": access_key, "secretKey": secret_key}], **permissions}


class Seaweed:
    """A SeaweedFS server with one bucket, in which each of `ROLES` may do what the policy in infra/ allows."""

    def __init__(self, program, folder):
        ports = free_ports(8)
        self.url = f"http://127.0.0.1:{ports[0]}"
        self.folder = folder
        self.environment = {"AWS_ENDPOINT_URL": self.url, "AWS_DEFAULT_REGION": "us-east-1", **credentials_for("admin")}
        config = {"identities": [make_identity("admin", actions=["Admin"]), *map(make_identity, ROLES)]}
        (folder / "s3.json").write_text(json.dumps(config))
        services = ("s3", "master", "volume", "filer")
        port_options = [f"{service}.{option}" for service in services for option in ("port", "port.grpc")]
        self.command = [
            *(program, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-dir={folder}", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.peers=none"),
            *("-master.volumeSizeLimitMB=512", "-volume.max=30", "-volume.minFreeSpace=0"),
            *(f"-{option}={port}" for option, port in zip(port_options, ports, strict=True)),
        ]
        access_key, secret_key = credentials_for("admin").values()
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=access_key,
            aws_secret_access_key=secret_key,
            config=Config(retries={"total_max_attempts": 1}, signature_version="s3v4", read_timeout=20),
        )

    def start(self):
        """Start or restart the server, and wait until it accepts an upload."""
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
        assert wait_until(self._try_to_prepare_bucket, 60), (self.folder / "log").read_text()[-2000:]

    def kill(self):
        kill_tree(self.process)

    def _try_to_prepare_bucket(self):
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_bucket_policy(Bucket=BUCKET, Policy=make_bucket_policy())
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 16))
            return True
        return False


class S3Prefix:
    """One test's own `store` and `sources` prefixes, with methods that reach them through boto3, not Goldline."""

    def __init__(self, server):
        self.server = server
        self.client = server.client
        name = secrets.token_hex(4)
        self.store = f"s3://{BUCKET}/datasets/{name}"
        self.sources = f"s3://{BUCKET}/sources/{name}"

    def put(self, address, data):
        self.client.put_object(**self.named(address), Body=data)

    def get(self, address):
        return self.client.get_object(**self.named(address))["Body"].read()

    def listed(self, address):
        """Return the address of every object whose address starts with this one."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=self.named(address)["Key"])
        return [f"s3://{BUCKET}/{item['Key']}" for page in pages for item in page.get("Contents", [])]

    def flip_a_byte(self, address):
        """Damage an object by flipping one bit in its middle."""
        data = bytearray(self.get(address))
        data[len(data) // 2] ^= 1
        self.put(address, bytes(data))

    @staticmethod
    def named(address):
        """Return the `Bucket` and `Key` arguments that boto3 needs for an address."""
        return {"Bucket": BUCKET, "Key": address.removeprefix(f"s3://{BUCKET}/")}
