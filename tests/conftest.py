import os
import shutil
from pathlib import Path

import pytest

for name in [name for name in os.environ if name.startswith("AWS_") or name in ("PREFECT_API_URL", "RAY_ADDRESS")]:
    del os.environ[name]
os.environ.update(
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    GOLDLINE_LEASE_SECONDS="6",
    # Tests run side by side, and torch's threads slow each other down badly when cores are short.
    OMP_NUM_THREADS="1",
)

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def lacking():
    """Skips a test for want of something on a user's machine. CI must have everything, so there it fails."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def shared_data(lacking):
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        lacking(f"needs the public datasets in {folder}")
    return folder


@pytest.fixture(scope="session")
def spider(shared_data):
    return shared_data / "spider"


@pytest.fixture(scope="session")
def hub_model(lacking):
    """Takes a Hub id and returns it, once the Hub has been seen to serve that model."""

    def reach(name):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(name, "config.json")
        except Exception as error:
            lacking(f"needs {name} from the Hugging Face Hub: {error}")
        return name

    return reach


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Keeps the audit's verdicts out of the user's cache, and leaves the Hub's cache where it is."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(usual / "huggingface")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(own := tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("XDG_STATE_HOME", str(own / "state"))
    # The temporary server's blank database goes from test to test, since making it takes many migrations.
    (own / "goldline").mkdir()
    for blank in tmp_path_factory.getbasetemp().glob("prefect-*.db"):
        (own / "goldline" / blank.name).symlink_to(blank)
    yield
    for blank in own.glob("goldline/prefect-*.db"):
        if not blank.is_symlink():
            blank.replace(tmp_path_factory.getbasetemp() / blank.name)


@pytest.fixture(scope="module")
def browser(lacking):
    from playwright.sync_api import sync_playwright

    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        lacking("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def seaweed(lacking, tmp_path_factory):
    from tests.s3 import Seaweed

    if not (program := shutil.which("weed")):
        lacking("needs SeaweedFS's `weed` on the PATH; conda-forge has it as seaweedfs")
    server = Seaweed(program, tmp_path_factory.mktemp("seaweed"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
def s3(seaweed, monkeypatch):
    from tests.s3 import Prefix

    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    return Prefix(seaweed)


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    """The address of an empty store of each sort."""
    return request.getfixturevalue("s3").store if request.param == "bucket" else str(tmp_path / "a store")


@pytest.fixture
def shop(tmp_path):
    from tests.shop import Shop

    return Shop(tmp_path / "shop")


@pytest.fixture
def corpus(tmp_path):
    from tests.corpus import Corpus

    return Corpus(tmp_path / "corpus")


@pytest.fixture
def small_shards(monkeypatch):
    """Of 8 to 16 kB, in builds with one worker."""
    monkeypatch.setattr("goldline.sources.chunks.boundaries.MAX_SHARD_BYTES", 16_000)
