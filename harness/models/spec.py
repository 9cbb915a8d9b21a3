"""What a model says of one of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archdiff.harness.errors import UsageError


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None
    """A name or None for a free axis; None if even the rank is free."""
    limit: int | None = None
    """Its values index a table of this size."""
    optional: bool = False
    holders: tuple[str, ...] = ()
    """What its tensors are held in, the outermost first: "sequence", "map" or "optional"."""
    words: tuple[str | int, ...] = ()
    """Texts or keys that the model knows."""

    def free(self, axis: int) -> bool:
        size = (self.shape or ())[axis]
        return not isinstance(size, int) or size < 0

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(self.free(i) or n == self.shape[i] for i, n in enumerate(shape))

    def require(self, shape: Sequence[int]) -> None:
        if not self.fits(shape):
            wanted = ", ".join("?" if size is None else str(size) for size in self.shape or ())
            raise UsageError(f"The input {self.name!r} must have the shape [{wanted}], not {list(shape)}.")

    def rows_in(self, data: object) -> int:
        """How many samples a tensor holds. A plain vector of a fixed length is one."""
        shape: Sequence[int] = getattr(data, "shape", ())
        is_batch = shape and (self.shape is None or len(shape) > 1 or not self.fits(shape) or self.free(0))
        return shape[0] if is_batch and (self.fits(shape) or not self.fits((1, *shape))) else 1
