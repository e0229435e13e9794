"""Which language models can be a CRDG, and how much of a chat they can see."""

import inspect
from typing import Any

from vlkit.errors import ModelError
from vlkit.resolution.crdg.prompt import MIN_CONTEXT

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention", "global"}
_LIMITS = "max_position_embeddings", "sliding_window", "attention_chunk_size"


def usable_context(model: Any, name: str) -> int:
    """The number of tokens in which each sees all before it, so that a window never cuts in.

    Mentions share one sequence, in which only a mask and positions keep them apart. A model that
    goes by the order of that sequence would mix them up, and is refused.
    """
    config = model.config.get_text_config()
    refusal = f"'{name}' cannot be a resolver's language model"
    layers = getattr(config, "layer_types", None) or getattr(config, "attention_layers", [])
    if not _ATTENTION.issuperset(layers):
        raise ModelError(f"{refusal}: it has recurrent, convolutional or local layers")
    takes_positions = "position_ids" in inspect.signature(model.base_model.forward).parameters
    if not takes_positions or getattr(config, "alibi", False):
        raise ModelError(f"{refusal}: it cannot be told its tokens' positions, as with ALiBi")
    limits = {key: value for key in _LIMITS if (value := getattr(config, key, None))}
    if not limits:
        raise ModelError(f"{refusal}: its config has no {_LIMITS[0]}")
    if limits[key := min(limits, key=limits.__getitem__)] < MIN_CONTEXT:
        raise ModelError(f"{refusal}: its {key} is {limits[key]}, and {MIN_CONTEXT} are needed")
    return int(limits[key])
