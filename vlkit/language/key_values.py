"""A key-value cache that grows in place. transformers' own is copied whole at every pass."""

from typing import Any, Self

from torch import Tensor
from transformers import Cache, DynamicLayer


class _Layer(DynamicLayer):
    is_initialized: bool
    keys: Tensor
    values: Tensor
    stores: list[Tensor]  # what those two are views of, with room for more

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        stop = start + keys.shape[2]
        if not self.is_initialized or stop > self.stores[0].shape[2]:
            self.stores = [t.new_empty(*t.shape[:2], 2 * stop, t.shape[3]) for t in (keys, values)]
            if start:
                self._put(slice(0, start), self.keys, self.values)
        self._put(slice(start, stop), keys, values)
        self.keys, self.values = (store[:, :, :stop] for store in self.stores)
        self.is_initialized = True
        return self.keys, self.values

    def _put(self, places: slice, keys: Tensor, values: Tensor) -> None:
        self.stores[0][:, :, places], self.stores[1][:, :, places] = keys, values


class GrowingCache(Cache):
    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=_Layer)

    def since(self, start: int) -> Self:
        """A cache of the tokens from `start` on."""
        rest = type(self)()
        for number, layer in enumerate(self.layers):
            rest.update(layer.keys[:, :, start:], layer.values[:, :, start:], number)
        return rest
