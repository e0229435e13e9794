"""Preparing the next batch of images on threads while a model works on the last."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import torch

from vlkit.errors import ImageError
from vlkit.vision.images import ImageSource


def prepare_ahead[Prepared](
    sources: Iterable[ImageSource], prepare: Callable[[ImageSource], Prepared], batch_size: int
) -> Iterator[list[tuple[ImageSource, Prepared | ImageError]]]:
    """Batches in order, with an error in the place of each bad image. Two are held at most."""
    remaining = iter(sources)

    def attempt(source: ImageSource) -> tuple[ImageSource, Prepared | ImageError]:
        try:
            return source, prepare(source)
        except ImageError as error:
            return source, ImageError(str(error))  # its traceback would keep the pixels alive

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def start() -> list[Future[tuple[ImageSource, Prepared | ImageError]]]:
            return [pool.submit(attempt, source) for source in islice(remaining, batch_size)]

        pending = start()
        while batch := [future.result() for future in pending]:
            pending = start()
            yield batch
