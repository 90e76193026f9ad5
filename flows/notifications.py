"""Tell a Prefect notification block, such as a Slack webhook, that a run has failed."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from logging import Logger, LoggerAdapter
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.blocks.core import Block
from prefect.client.schemas import FlowRun, State
from prefect.logging.loggers import flow_run_logger
from prefect.settings import get_current_settings

from goldline.errors import redact_secrets


def notify(
    block_name: str, flow_run_id: UUID | str, subject: str, message: str, logger: "Logger | LoggerAdapter[Any]"
) -> None:
    """Send a message and a link to the flow run. If that fails, the failure is logged and not raised."""
    link = f"{(get_current_settings().ui_url or '').rstrip('/')}/runs/flow-run/{flow_run_id}"
    sending = _send(block_name, f"Goldline: {subject}", redact_secrets(f"{message}\n{link}"))
    try:
        # The caller may or may not have an event loop running, so the message is sent from a thread of its own.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, sending).result()
    except Exception as error:
        # Only the error's type is logged, because its message may hold the webhook's address, which is a secret.
        logger.error("%s was not notified (%s). Check the block in the UI.", block_name, type(error).__name__)


def notify_from_parameter(flow: Flow[..., Any] | None, flow_run: FlowRun, state: State[Any]) -> None:
    """Notify the block that a deployment's `notify` parameter names. This is a Prefect state hook.

    The name is a parameter, and is not read from the recipe, so that a recipe which can't be read is reported too.
    """
    if block_name := flow_run.parameters.get("notify"):
        subject = f"{flow_run.name} {(state.name or 'failed').lower()}"
        notify(block_name, flow_run.id, subject, str(state.message), flow_run_logger(flow_run))


async def _send(block_name: str, subject: str, body: str) -> None:
    block: Any = await Block.aload(block_name)
    result = block.notify(body, subject=subject)
    if inspect.isawaitable(result):
        await result
