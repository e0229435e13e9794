"""All that differs between the formats of a model folder. The rest of vlkit knows only the last.

The numbers here are what old models ran with. They stay as they are when a default changes.
"""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

# For each kind: the format that added keys, their table, and their values in earlier formats.
_ADDED_KEYS: dict[str, list[tuple[int, str, dict[str, Any]]]] = {
    "captioner": [(7, "ranking", {"borne_out": 0.0})],
    "resolver": [
        (2, "memory", {"newness": 1.0}),
        (4, "memory", {"support": 0.5, "lone_claim": 0.3}),
        (5, "crdg", {"short_questions": False}),
        (6, "memory", {"lacking": 0.4, "in_play": 4.0, "noun_share": 0.75, "plural_rest": 0.02}),
        (6, "memory", {"entities": 32, "members": 8}),
        (6, "memory", {"withdrawn": 8.0, "withdrawn_earlier": 2.0, "withdrawn_at_once": 3}),
    ],
}
_LINKER_INPUTS_IN_4 = {
    "pair.weight": 27,
    "mention.weight": 31,
    "entity.1.weight": 156,
    "new.weight": 31,
}


def upgraded_config(kind: str, version: int, fields: dict[str, Any]) -> dict[str, Any]:
    for since, table, values in _ADDED_KEYS.get(kind, []):
        if version < since:
            fields = fields | {table: values | fields.get(table, {})}
    return fields


def upgraded_weights(
    kind: str, version: int, name: str, read: Callable[[], dict[str, Tensor]]
) -> dict[str, Tensor]:
    if (kind, name) == ("resolver", "nouns.safetensors") and version < 2:
        return {}
    weights = read()
    if (kind, name) == ("resolver", "linker.safetensors") and version < 4:
        for key, inputs in _LINKER_INPUTS_IN_4.items():  # the features added since get no weight
            weights[key] = F.pad(weights[key], (0, inputs - weights[key].shape[1]))
    return weights
