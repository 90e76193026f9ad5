import os
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.processes import free_ports, kill_tree, wait_until


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """What a user who has started a Prefect server has set."""
    (port,), home = free_ports(1), tmp_path_factory.mktemp("prefect")
    url = f"http://127.0.0.1:{port}/api"
    start = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", str(port)]
    settings = {"PREFECT_API_URL": url, "PREFECT_HOME": str(home)}

    def answers():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    process = subprocess.Popen(start, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        assert wait_until(answers, 240)
        yield settings
    finally:
        kill_tree(process)
