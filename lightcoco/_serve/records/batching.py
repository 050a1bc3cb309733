"""Batches that leave a DataLoader worker without a file descriptor for each tensor."""

from __future__ import annotations

import io
import pickle
from typing import Any, List, Sequence

_SHARED_IMAGE_BYTES = 1 << 20


def collate(samples: Sequence[Any]) -> list[Any]:
    """A `collate_fn` for ragged targets: `[images, targets]` from tuples, and a list of the samples otherwise.

    torch sends each tensor from a worker as shared memory, which holds a descriptor for as long as the tensor lives.
    Here tensors travel by value, except images of 1 MiB or more: a tuple's first item, or a dict's "image".
    """
    if samples and isinstance(samples[0], tuple):
        return _Batch([list(column) for column in zip(*samples)], [sample[0] for sample in samples])
    return _Batch(samples, [sample.get("image") for sample in samples if isinstance(sample, dict)])


class _Batch(List[Any]):
    """Pickles its items with the plain pickler, which knows nothing of torch's shared memory, and arrives as a list."""

    def __init__(self, items: Sequence[Any] = (), images: Sequence[Any] = ()) -> None:
        super().__init__(items)
        self._shared = [
            image
            for image in images
            if hasattr(image, "share_memory_") and image.numel() * image.element_size() >= _SHARED_IMAGE_BYTES
        ]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        places = {id(image): place for place, image in enumerate(self._shared)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                return places.get(id(value))

        data = io.BytesIO()
        (Pickler if places else pickle.Pickler)(data, pickle.HIGHEST_PROTOCOL).dump(list(self))
        return _arrive, (data.getvalue(), self._shared)


def _arrive(data: bytes, shared: list[Any]) -> list[Any]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return shared[place]

    return Unpickler(io.BytesIO(data)).load()
