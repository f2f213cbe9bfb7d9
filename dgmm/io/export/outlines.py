"""Segments as GeoJSON polygons that QuPath imports as classified objects.

Tiles are traced one at a time. Shapes that reach a tile's edge wait to be joined with their
neighbours, unless they are so intricate that joining them would take memory without bound.
"""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dgmm.errors import needs_extra
from dgmm.io.export.finished import MARK, Finished
from dgmm.io.ngff import rgb_of
from dgmm.pixels.boxes import Box, Grid

with needs_extra("geojson", "GeoJSON"):
    import rasterio.features
    import shapely

MOST_PIXELS = 2**25  # at the level that is traced by default
_TILE = 1024
_MOST_JOINED_CORNERS = 50_000


def write_geojson(result: Finished, path: Path, level: int, min_size: float) -> None:
    image, scale = result.record["image"], result.scale(level)
    extent = np.array(result.shapes[0][:1:-1])
    downsample = np.array(image["downsample"][::-1])
    heads = {
        segment["label"]: json.dumps(
            {
                "objectType": "annotation",
                "classification": {"name": segment["name"], "color": rgb_of(segment["color"])},
                "label": segment["label"],
            }
        )
        for segment in result.record["segments"]
    }
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type": "FeatureCollection", "generator": "{MARK}", "features": [')
        separator = "\n"
        for t, z in np.ndindex(result.shapes[level][:2]):
            plane = (
                "" if image["axes"] == "yx" else f',"plane":{{"c":-1,"z":{z * scale[1]},"t":{t}}}'
            )
            for label, polygons in _polygons(result, level, t, z):
                placed = shapely.transform(
                    polygons, lambda xy: np.minimum(xy * scale[:1:-1], extent) * downsample
                )
                for geometry in shapely.to_geojson(_at_least(placed, min_size)):
                    file.write(
                        f'{separator}{{"type":"Feature","geometry":{geometry[:-1]}{plane}}},"properties":{heads[label]}}}'
                    )
                    separator = ",\n"
        file.write("\n]}\n")


def _at_least(polygons: np.ndarray, area: float) -> np.ndarray:
    """Drop smaller objects, and fill the holes that they leave."""
    if not area:
        return polygons
    polygons = polygons[shapely.area(polygons) >= area]
    rings, owners = shapely.get_rings(polygons, return_index=True)
    kept = shapely.area(shapely.polygons(rings)) >= area
    return shapely.polygons(rings[kept], indices=owners[kept]) if len(polygons) else polygons


def _polygons(result: Finished, level: int, t: int, z: int) -> Iterator[tuple[int, np.ndarray]]:
    height, width = result.shapes[level][2:]
    waiting: dict[int, list[Any]] = {}
    for band in Grid(Box((t, z, 0, 0), (t + 1, z + 1, height, width)), (1, 1, _TILE, width)):
        for tile in Grid(band, (1, 1, _TILE, _TILE)):
            polygons, labels = _trace(result.arrays.read_labels(level, tile)[0, 0], tile)
            waits = _open_at(polygons, [*tile.start[:1:-1], *tile.stop[:1:-1]], width, height)
            for label in np.unique(labels).tolist():
                yield label, polygons[~waits & (labels == label)]
                waiting.setdefault(label, []).extend(polygons[waits & (labels == label)])
        for label, parts in waiting.items():
            joined = (
                shapely.get_parts(shapely.disjoint_subset_union_all(parts))
                if parts
                else np.array([], object)
            )
            waits = _open_at(joined, [0, 0, width, band.stop[2]], width, height)
            yield label, joined[~waits]
            waiting[label] = list(joined[waits])


def _open_at(polygons: np.ndarray, edges: list[int], width: int, height: int) -> np.ndarray:
    """Which polygons may go on beyond these edges (left, top, right, bottom)."""
    inner = np.not_equal(edges, [0, 0, width, height])
    reaching = ((shapely.bounds(polygons) == edges) & inner).any(axis=1)
    return reaching & (shapely.get_num_coordinates(polygons) < _MOST_JOINED_CORNERS)


def _trace(labels: np.ndarray, tile: Box) -> tuple[np.ndarray, np.ndarray]:
    """Pixels that touch only at a corner are separate objects, which keeps polygons valid."""
    origin = rasterio.Affine.translation(tile.start[3], tile.start[2])
    corners: list[Any] = []
    ring_ends, polygon_ends, values = [0], [0], []
    for geometry, value in rasterio.features.shapes(labels, labels > 0, 4, origin):
        for ring in geometry["coordinates"]:
            corners += ring
            ring_ends.append(len(corners))
        polygon_ends.append(len(ring_ends) - 1)
        values.append(int(value))
    points = np.fromiter(chain.from_iterable(corners), float).reshape(-1, 2)
    offsets = np.array(ring_ends), np.array(polygon_ends)
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets), np.array(
        values, int
    )
