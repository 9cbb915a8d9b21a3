"""Image files as the tensors that a model takes."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archdiff.harness.config.userfiles import read_text
from archdiff.harness.errors import UsageError
from archdiff.harness.models.account import Account
from archdiff.harness.models.reading import damaged, library, read_file
from archdiff.harness.models.spec import InputSpec

PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
PREPROCESSOR = "preprocessor_config.json"
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
FREE_SIDE = 224


@dataclass(frozen=True)
class Pictures:
    """How one input takes an image."""

    spec: InputSpec
    channels: int
    channels_first: bool
    size: tuple[int, int]
    """Width and height."""
    scale: float = 1 / 255
    mean: Sequence[float] = (0,)
    deviation: Sequence[float] = (1,)

    @classmethod
    def for_one_of(cls, specs: Sequence[InputSpec], settings: Path | None, account: Account) -> Pictures:
        """`settings` is the model's preprocessor_config.json, if it has one."""
        takers = [spec for spec in specs if len(spec.shape or ()) in (3, 4) and _channel_axis(spec) is not None]
        if len(takers) != 1:
            raise UsageError(
                "Images need an input with a height, a width and 1, 3 or 4 channels. "
                + (f"Say which one, as in --input {takers[0].name}=FOLDER." if takers else "This model has none.")
            )
        spec, axis = takers[0], _channel_axis(takers[0])
        sizes = [None if spec.free(at) else int((spec.shape or ())[at] or 0) for at in range(-3, 0)]
        channels, (height, width) = sizes.pop(axis or 0) or 3, sizes
        plain = cls(spec, channels, axis == 0, (width or FREE_SIDE, height or FREE_SIDE))
        pictures = plain._configured(settings, height, width) if settings and plain._is_float else plain
        values = "from 0 to 1" if plain._is_float else "from -128 to 127" if spec.dtype == np.int8 else "from 0 to 255"
        values = values if pictures is plain else f"scaled and normalized as {PREPROCESSOR} says"
        account.say(
            f"Each image was resized to {pictures.size[0]}x{pictures.size[1]} and became {spec.name}: "
            f"{'gray' if channels == 1 else MODES[channels]}, channels {'first' if axis == 0 else 'last'}, "
            f"{spec.dtype} {values}."
        )
        if settings and pictures is not plain:
            account.used(settings)
        return pictures

    @property
    def _is_float(self) -> bool:
        return self.spec.dtype.kind not in "iub"

    def _configured(self, path: Path, height: int | None, width: int | None) -> Pictures:
        try:
            config = json.loads(read_text(path))
            size = config.get("crop_size") or config.get("size") or FREE_SIDE
            edges: dict[str, int] = size if isinstance(size, dict) else {"shortest_edge": size}
            side = edges.get("shortest_edge", FREE_SIDE)
            sides = width or int(edges.get("width", side)), height or int(edges.get("height", side))
            scale = float(config.get("rescale_factor", self.scale)) if config.get("do_rescale", True) else 1
            normalizing = config if config.get("do_normalize", True) else {}
            mean, deviation = (
                np.broadcast_to(np.array(normalizing.get(key, usual), float), self.channels).tolist()
                for key, usual in (("image_mean", 0), ("image_std", 1))
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise damaged(path, "image preprocessor's settings", error) from error
        return Pictures(self.spec, self.channels, self.channels_first, sides, scale, mean, deviation)

    def read(self, path: Path) -> np.ndarray:
        images, operations = (library(f"PIL.{name}", "pillow", path) for name in ("Image", "ImageOps"))
        try:
            with warnings.catch_warnings(action="error", category=images.DecompressionBombWarning):
                image = operations.exif_transpose(images.open(io.BytesIO(read_file(path)), formats=PICTURE_FORMATS))
            if image.mode.startswith("I;16"):  # converting would clip it
                image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert(MODES[self.channels]).resize(self.size, images.Resampling.BILINEAR)
        except (OSError, ValueError, SyntaxError, images.DecompressionBombError, Warning) as error:
            raise damaged(path, "image that archdiff reads", error) from error
        pixels = np.asarray(image, float).reshape(*self.size[::-1], self.channels)
        if self._is_float:
            pixels = (pixels * self.scale - self.mean) / self.deviation
        elif self.spec.dtype == np.int8:
            pixels -= 128
        tensor = np.ascontiguousarray(np.moveaxis(pixels, -1, 0) if self.channels_first else pixels, self.spec.dtype)
        return tensor[None] if len(self.spec.shape or ()) == 4 else tensor


def _channel_axis(spec: InputSpec) -> int | None:
    """Among the last three."""
    last = (spec.shape or ())[-3:]
    return next((at for at in (0, 2) if last[at] in MODES or "channel" in str(last[at]).lower()), None)
