"""Telling a Prefect notification block that a run has failed."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from prefect import Flow
from prefect.blocks.core import Block
from prefect.client.schemas import FlowRun, State
from prefect.logging.loggers import flow_run_logger
from prefect.settings import get_current_settings

from goldline.errors import redact_secrets


def tell(block: str | None, flow_run: FlowRun, state: State[Any]) -> None:
    if not block:
        return
    link = f"{(get_current_settings().ui_url or '').rstrip('/')}/runs/flow-run/{flow_run.id}"
    subject = f"Goldline: {flow_run.name} {state.name or 'failed'}".replace("Failed", "failed")

    async def send() -> None:
        loaded: Any = await Block.aload(block)
        if inspect.isawaitable(sending := loaded.notify(redact_secrets(f"{state.message}\n{link}"), subject=subject)):
            await sending

    try:
        with ThreadPoolExecutor(1) as apart:  # A hook may be called with an event loop running, or without.
            apart.submit(asyncio.run, send()).result()
    except Exception as error:  # Its words may hold the webhook's address, which is a secret.
        cause = type(error).__name__
        flow_run_logger(flow_run).error("%s was not notified (%s). Check the block in the UI.", block, cause)


def tell_by_parameter(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """The block's name is a parameter, so that a recipe which can't be read is reported too."""
    tell(flow_run.parameters.get("notify"), flow_run, state)
