"""Masks and marks from GeoJSON, as QuPath exports it: in pixels of the finest level."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dgmm.errors import InputError, needs_extra
from dgmm.io.image import Image
from dgmm.io.locations import Location, reading
from dgmm.pixels.boxes import Box, Grid, ceil_divide
from dgmm.text_files import read_json

with needs_extra("geojson", "GeoJSON"):
    import shapely

_PEN_RADIUS = 0.71  # of lines and points: enough to reach the centre of each pixel that they cross
_SMALLEST_CELL = 1024


@dataclass(frozen=True, eq=False)
class Annotations:
    file: Location
    shapes: np.ndarray
    numbers: list[int]
    planes: list[tuple[int, int] | None]  # (t, z), or None for every plane
    names: tuple[str, ...]

    @property
    def sources(self) -> list[Any]:
        return [self.file]

    def read(self, box: Box) -> np.ndarray:
        layered = any(self.planes)
        out = np.zeros((*(box.shape[:2] if layered else (1, 1)), *box.shape[2:]), np.uint8)
        flat = Box(box.start[2:], box.stop[2:])
        bounds = shapely.bounds(self.shapes)[:, [1, 0, 3, 2]]
        near = (bounds[:, :2] < flat.stop).all(axis=1) & (bounds[:, 2:] > flat.start).all(axis=1)
        for index in np.flatnonzero(near):
            target, plane = out, self.planes[index]
            if plane is not None:
                t, z = np.subtract(plane, box.start[:2])
                if not (0 <= t < box.shape[0] and 0 <= z < box.shape[1]):
                    continue
                target = out[t, z]
            low, high = np.floor(bounds[index, :2]), np.ceil(bounds[index, 2:])
            reach = Box(tuple(map(int, low)), tuple(map(int, high))) & flat
            # Its own copy, since a prepared shape is not safe to share between threads.
            shape = shapely.from_wkb(self.shapes[index].wkb)
            shapely.prepare(shape)
            _paint(shape, reach, flat, target, self.numbers[index])
        return out


def _paint(shape: Any, cell: Box, canvas: Box, out: np.ndarray, number: int) -> None:
    """Only cells on the outline are tested pixel by pixel."""
    rows, columns = cell.within(canvas)
    part = out[..., rows, columns]
    outline = shapely.box(*cell.start[::-1], *cell.stop[::-1])
    if not cell.size or not shape.intersects(outline):
        return
    if shape.contains(outline):
        part[:] = number
    elif cell.size <= _SMALLEST_CELL:
        y, x = np.mgrid[cell.slices] + 0.5
        part[..., shapely.intersects_xy(shape, x, y)] = number
    else:
        for quarter in Grid(cell, ceil_divide(cell.shape, (2, 2))):
            _paint(shape, quarter, canvas, out, number)


def read_annotations(path: Path, image: Image, numbered: bool) -> Annotations:
    content = read_json(path)
    with reading(path):
        features = content if isinstance(content, list) else content.get("features", [content])
        features = [feature for feature in features if feature.get("geometry", feature)]
        geometries = [feature.get("geometry", feature) for feature in features]
        scale = np.array(image.downsample[::-1])
        shapes = np.array([shapely.geometry.shape(each) for each in geometries], object)
        shapes = shapely.make_valid(shapely.transform(shapes, lambda points: points / scale))
        thin = shapely.area(shapes) == 0
        shapes[thin] = shapely.buffer(shapes[thin], _PEN_RADIUS)
        # QuPath leaves the first plane unsaid. A mask with no plane at all holds for every one.
        layered = numbered or any("plane" in each for each in geometries)
        planes = [each.get("plane", {}) for each in geometries]
        places = [(int(p.get("t", 0)), int(p.get("z", 0))) if layered else None for p in planes]
        classes = [_class_of(feature) for feature in features] if numbered else []
    if not shapely.intersects(shapes, shapely.box(0, 0, *image.shape[:1:-1])).any():
        raise InputError(
            f"No shape in {path} lies on the image. Its coordinates must be in pixels."
        )
    if None in classes:
        raise InputError(
            f"Shape {classes.index(None) + 1} in {path} has no class. Classify or delete it."
        )
    names = sorted({str(name) for name in classes}, key=str.casefold)
    if names and all(name.isdigit() and 0 < int(name) < 256 for name in names):
        return Annotations(
            Location.of(path), shapes, [int(str(name)) for name in classes], places, ()
        )
    numbers = [names.index(str(name)) + 1 for name in classes] or [1] * len(shapes)
    return Annotations(Location.of(path), shapes, numbers, places, tuple(names))


def _class_of(feature: dict[str, Any]) -> str | None:
    properties = feature.get("properties") or {}
    given = properties.get("classification") or properties.get("class") or properties.get("name")
    if isinstance(given, dict):
        return given.get("name") or ": ".join(given.get("names", [])) or None
    return given
