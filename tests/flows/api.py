"""Read from and write to a Prefect server's API."""

import httpx

from tests.processes import wait_until


def post(server, endpoint, **body):
    """Post to the server. It answers 503 while its SQLite database is busy, and expects clients to try again."""

    def send():
        response = httpx.post(f"{server['PREFECT_API_URL']}/{endpoint}", json=body, trust_env=False, timeout=60)
        return None if response.status_code == 503 else response

    return wait_until(send).raise_for_status().json()


def list_objects(server, collection, **filters):
    """Return the objects of a collection, such as `flow_runs`, that match the filters."""
    return post(server, f"{collection}/filter", **filters)


def list_deployment_runs(server, deployment, *states):
    """Return a deployment's flow runs that are in one of these states, oldest first."""
    filters = {"deployments": {"name": {"any_": [deployment]}}, "flow_runs": {"state": {"name": {"any_": states}}}}
    return list_objects(server, "flow_runs", **filters, sort="EXPECTED_START_TIME_ASC")
