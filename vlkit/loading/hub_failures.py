"""Why the Hugging Face Hub gave no model, and what to do about it."""

import httpx2
from huggingface_hub import constants, errors

from vlkit.errors import explain

_LOG_IN = "log in with `hf auth login`"


def explain_failure(error: Exception, repository: str) -> str:
    """A clause that follows "and" or "because"."""
    if isinstance(error, errors.HFValidationError):
        return "it is not the name of a model on the Hugging Face Hub, such as 'owner/model'"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on. To download, unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE"
    if isinstance(error, errors.HfHubHTTPError):
        return _explain_refusal(error, repository)
    if isinstance(error, httpx2.TransportError):
        return f"the Hugging Face Hub cannot be reached ({explain(error)}). Check the connection"
    if isinstance(error.__cause__, Exception):  # the client wraps these in errors that read alike
        return explain_failure(error.__cause__, repository)
    return f"the download into {constants.HF_HUB_CACHE} failed: {explain(error)}"


def _explain_refusal(error: errors.HfHubHTTPError, repository: str) -> str:
    status, page = error.response.status_code, f"{constants.ENDPOINT}/{repository}"
    if status == 401 and "authorization" in error.response.request.headers:
        return f"the Hugging Face Hub refused your token. Correct or unset HF_TOKEN, or {_LOG_IN}"
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated. Ask for access at {page}, and {_LOG_IN}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "the Hugging Face Hub shows no such model. "
            f"Check the spelling, or {_LOG_IN} if it is private"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the model has no such branch, tag or commit. '{repository}@main' is its newest"
    said = " ".join((error.server_message or error.response.reason_phrase).split())
    advice = "Try later" if status == 429 or status >= 500 else f"Check your access to {page}"
    return f"the Hugging Face Hub answered {status} ({said}). {advice}"
