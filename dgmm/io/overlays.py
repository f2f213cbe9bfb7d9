"""Masks and marks from an image, which may have another resolution."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgmm.errors import InputError
from dgmm.io.colour import Colour
from dgmm.io.image import Image
from dgmm.io.interpret import interpret
from dgmm.io.read.detect import open_source
from dgmm.io.source import Choice, Source
from dgmm.limits import MAX_COMPONENTS
from dgmm.pixels.boxes import Box, Shape


@dataclass(frozen=True, eq=False)
class ImageOverlay:
    overlay: Image
    shape: Shape  # of the image that it lies on
    numbered: bool  # marks, rather than a mask

    @property
    def sources(self) -> list[Any]:
        return list(self.overlay.source.files) or [self.overlay.source.stored]

    def read(self, box: Box) -> np.ndarray:
        """Each pixel takes the overlay's value under its centre."""
        edges = zip(box.start, box.stop, self.overlay.shape, self.shape, strict=True)
        picks = [
            (2 * np.arange(a, b if m > 1 else a + 1) + 1) * m // (2 * n) for a, b, m, n in edges
        ]
        start, stop = (tuple(int(pick[end]) - end for pick in picks) for end in (0, -1))
        block = self.overlay.read(Box(start, stop))
        values = self._numbers(block.values) if self.numbered else (block.values != 0).any(axis=0)
        if block.valid is not None:
            values = values * block.valid
        for axis, pick in enumerate(picks):
            if len(pick) != values.shape[axis]:
                values = np.take(values, pick - pick[0], axis=axis)
        return values.astype(np.uint8, copy=False)

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        numbers = np.nan_to_num(values[0])
        whole = numbers.dtype.kind != "f" or (numbers % 1 == 0).all()
        grey = all(np.array_equal(plane, values[0]) for plane in values[1:])
        if not (whole and grey and numbers.min() >= 0 and numbers.max() <= MAX_COMPONENTS):
            raise InputError(
                f"{self.overlay.name} is not a label image. "
                "Marks are one channel of whole numbers: "
                "0 where unmarked, and 1, 2 and so on for the segments."
            )
        return numbers


def image_overlay(given: Any, image: Image, numbered: bool) -> ImageOverlay:
    option = "--scribbles" if numbered else "--mask"
    name, source = open_source(given, Choice())
    source = _as_stored(source, numbered)
    overlay = interpret(name, source, _axes(source, image))
    if overlay.shape != image.shape and image.shape[2:] in source.levels:
        level = list(source.levels).index(image.shape[2:])
        overlay = interpret(
            name,
            _as_stored(open_source(given, Choice(level=level))[1], numbered),
            _axes(source, image),
        )
    (height, width), (full_height, full_width) = overlay.shape[2:], image.shape[2:]
    slack = max(full_height, full_width, height, width) * 1.5  # each side may have been rounded
    planes = zip(overlay.shape[:2], image.shape[:2], strict=True)
    fits = all(
        m == n or (n > 1 and not numbered and (m == 1 or axis))
        for axis, (m, n) in enumerate(planes)
    )
    if not fits or abs(height * full_width - width * full_height) > slack:
        raise InputError(
            f"{name} has the shape {overlay.describe()['shape']}, which does not cover the image's "
            f"{image.describe()['shape']}. For {option} it must show the same field, at any scale."
        )
    return ImageOverlay(overlay, image.shape, numbered)


def _as_stored(source: Source, numbered: bool) -> Source:
    """Palettes and inversion are only for show, unless a mask's palette is what makes it grey."""
    palette = source.colour.palette
    if palette is not None and not numbered and (palette[:3] == palette[0]).all():
        return source
    return replace(source, colour=Colour(alpha=source.colour.alpha))


def _axes(source: Source, image: Image) -> str | None:
    """An overlay that does not name its axes has those of its image."""
    long = [a for a, n in zip(source.axes, source.stored.shape, strict=True) if n > 1 and a != "s"]
    return image.axes[-len(long) :] if 2 < len(long) <= len(image.axes) else None
