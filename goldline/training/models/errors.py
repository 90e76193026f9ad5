"""Turn the many errors that loading a model can raise into messages that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

from goldline.errors import HubOutage, ModelError, describe_outage


@contextmanager
def explain_load_errors(
    model_name: str, advice: str = "Check the name or the folder, and set HF_TOKEN if it is private."
) -> Iterator[None]:
    """Raise any error in the block as a `HubOutage` if it is worth retrying, or else as a `ModelError` with advice."""
    try:
        yield
    except (ModelError, HubOutage):
        raise
    except Exception as error:  # transformers passes on whatever the Hub, safetensors or a model's code raises.
        raise_if_hub_outage(model_name, error)
        raise ModelError(f'The model "{model_name}" can\'t be loaded: {summarize_error(error)}\n{advice}') from error


def raise_if_hub_outage(model_name: str, error: Exception) -> None:
    """Raise `HubOutage` if the error means that the Hugging Face Hub can't be reached for now."""
    if outage := describe_outage(error):
        raise HubOutage(f"{model_name}: the Hub can't be reached: {outage}. Try again later.") from error


def summarize_error(error: Exception) -> str:
    """Return the start of a library's error message on one line, to quote in one of Goldline's own."""
    return " ".join(str(error).split())[:300]
