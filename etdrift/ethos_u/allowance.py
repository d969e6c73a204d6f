"""How much memory and work a blob may ask for. Four bytes of commands can describe hours of arithmetic."""

import math

from etdrift.ethos_u.errors import Unsupported
from etdrift.ethos_u.memory import Box

# These are for a blob of up to 1 MiB, and grow in proportion for a larger one.
_ELEMENTS = 1 << 24  # of one array, which takes up to 128 MiB, and of which an operation holds several
_REGION_BYTES = 1 << 27
_STEPS = 1 << 35  # a step is about a nanosecond
_MOST_ELEMENTS = 1 << 26  # whatever the blob's size
_STEPS_PER_ELEMENT = 16


class Allowance:
    """For one execution. A stream that goes beyond it may be right, so it is `Unsupported`."""

    def __init__(self, blob_bytes: int) -> None:
        self._blob_bytes, scale = blob_bytes, max(1, blob_bytes / (1 << 20))
        self._elements = min(int(scale * _ELEMENTS), _MOST_ELEMENTS)
        self._region_bytes = int(scale * _REGION_BYTES)
        self._steps_left = int(scale * _STEPS)

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise self._refusal("this much arithmetic")

    def limit(self, elements: int, what: str) -> None:
        if elements > self._elements:
            raise self._refusal(f"{what} of more than {self._elements:,} elements")

    def hold(self, elements: int, what: str = "a feature map") -> None:
        """Before an array is computed."""
        self.limit(elements, what)
        self.spend(_STEPS_PER_ELEMENT * elements)

    def touch(self, box: Box) -> None:
        """A region costs memory as far as it is used, and a check of overlap goes through the whole span."""
        nbytes = math.prod(box.shape) * box.item_bytes
        if max(box.span.end, nbytes) > self._region_bytes:
            raise self._refusal(f"the use of more than {self._region_bytes:,} bytes of a region")
        self.spend(4 * max(box.span.end - box.span.start, nbytes))

    def _refusal(self, what: str) -> Unsupported:
        return Unsupported(f"{what}, in a blob of only {self._blob_bytes:,} bytes")
