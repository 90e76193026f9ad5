"""Fixtures for all tests, and an environment that keeps them away from the user's accounts, servers and caches."""

import os
import shutil
from pathlib import Path

import pytest

for name in [
    name
    for name in os.environ
    if name.startswith(("AWS_", "PG", "GOLDLINE_POSTGRES", "MLFLOW_", "WANDB_"))
    or name in ("PREFECT_API_URL", "RAY_ADDRESS")
]:
    del os.environ[name]
os.environ.update(
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    GOLDLINE_LEASE_SECONDS="6",
    # Tests run side by side, and torch's threads slow each other down badly when cores are short.
    OMP_NUM_THREADS="1",
)

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def skip_missing():
    """Return a function that skips a test whose requirement is missing. CI must have everything, so there it fails."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def shared_data(skip_missing):
    """Return the folder of public datasets beside the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        skip_missing(f"needs the public datasets in {folder}")
    return folder


@pytest.fixture(scope="session")
def spider(shared_data):
    return shared_data / "spider"


@pytest.fixture(scope="session")
def require_hub_model(skip_missing):
    """Return a function that checks that the Hugging Face Hub serves a model, and returns the model's id."""

    def require_model(name):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(name, "config.json")
        except Exception as error:
            skip_missing(f"needs {name} from the Hugging Face Hub: {error}")
        return name

    return require_model


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path_factory, monkeypatch):
    """Give each test its own cache and state folders, so that verdicts stay out of the user's. Share the Hub cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
    test_cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(test_cache))
    monkeypatch.setenv("XDG_STATE_HOME", str(test_cache / "state"))
    # Tests share the temporary Prefect server's empty database, because creating it runs many migrations.
    (test_cache / "goldline").mkdir()
    for database in tmp_path_factory.getbasetemp().glob("prefect-*.db"):
        (test_cache / "goldline" / database.name).symlink_to(database)
    yield
    for database in test_cache.glob("goldline/prefect-*.db"):
        if not database.is_symlink():
            database.replace(tmp_path_factory.getbasetemp() / database.name)


@pytest.fixture(scope="module")
def browser(skip_missing):
    """Launch a headless Chromium through Playwright."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        skip_missing("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def seaweed(skip_missing, tmp_path_factory):
    """Run SeaweedFS, a local S3 server, for the whole test session."""
    from tests.s3 import Seaweed

    if not (program := shutil.which("weed")):
        skip_missing("needs SeaweedFS's `weed` on the PATH; conda-forge has it as seaweedfs")
    server = Seaweed(program, tmp_path_factory.mktemp("seaweed"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="session")
def postgres(skip_missing):
    """Run a PostgreSQL server for the whole test session. `postgres.create(script)` makes a database on it."""
    from tests.postgres import PostgresServer, find_programs

    if not (programs := find_programs()):
        skip_missing("needs PostgreSQL's `initdb` and `postgres`; Debian has them in the package postgresql")
    with PostgresServer(programs) as server:
        yield server


@pytest.fixture
def s3(seaweed, monkeypatch):
    """Point boto3 at the local S3 server, and return a key prefix for this test."""
    from tests.s3 import S3Prefix

    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    return S3Prefix(seaweed)


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    """Return the address of an empty store. The test runs once with a local folder and once with a bucket."""
    return request.getfixturevalue("s3").store if request.param == "bucket" else str(tmp_path / "a store")


@pytest.fixture
def shop(tmp_path):
    """Return a project folder for building SQL datasets."""
    from tests.shop import Shop

    return Shop(tmp_path / "shop")


@pytest.fixture
def corpus(tmp_path):
    """Return a project folder for building text datasets."""
    from tests.corpus import Corpus

    return Corpus(tmp_path / "corpus")


@pytest.fixture
def small_shards(monkeypatch):
    """Cut sources into shards of 8 to 16 kB. The patch reaches only builds with one worker."""
    monkeypatch.setattr("goldline.sources.chunks.boundaries.MAX_SHARD_BYTES", 16_000)
