import os
from pathlib import Path

import pytest

os.environ.update(
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    # Tests run side by side, and torch's threads slow each other down badly when cores are short.
    OMP_NUM_THREADS="1",
)
os.environ.pop("PREFECT_API_URL", None)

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
    # The temporary server's blank database goes from test to test, since making it takes many migrations.
    (own / "goldline").mkdir()
    for blank in tmp_path_factory.getbasetemp().glob("prefect-*.db"):
        (own / "goldline" / blank.name).symlink_to(blank)
    yield
    for blank in own.glob("goldline/prefect-*.db"):
        if not blank.is_symlink():
            blank.replace(tmp_path_factory.getbasetemp() / blank.name)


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
    monkeypatch.setattr("goldline.sources.cutting.MOST_BYTES", 16_000)
