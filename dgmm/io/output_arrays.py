"""The label and support arrays of an output: making, writing and reading them by box."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import imagecodecs
import numcodecs
import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from dgmm.io.locations import Location, reading
from dgmm.io.ngff import support_axes
from dgmm.io.pyramid import Level, Pyramid
from dgmm.io.source import Recent
from dgmm.pixels.boxes import AXES, Box, Grid, Shape

LABELS = "labels/segments"
_open_arrays = Recent(64)


class _QuickZlib(numcodecs.Zlib):
    """The one codec with a checksum that all readers of 0.4 know, written by libdeflate."""

    def encode(self, buffer: Any) -> Any:
        contiguous: Any = np.ascontiguousarray(buffer)
        return imagecodecs.deflate_encode(contiguous, level=self.level)


@dataclass(frozen=True)
class OutputArrays:
    """Pickles to a path. Boxes and arrays have all of (t, z, y, x), whatever is stored."""

    location: Location
    version: str
    axes: str
    planes: int  # support maps; 0 if none are stored
    support_type: str
    opening: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def zarr_format(self) -> Any:
        return 3 if self.version == "0.5" else 2

    @property
    def _kinds(self) -> list[bool]:
        """For each array of a level, whether it is the support."""
        return [False, True] if self.planes else [False]

    def _path(self, level: int, support: bool) -> str:
        return str(level) if support else f"{LABELS}/{level}"

    def _stored(self, values: tuple[Any, ...], support: bool, channel: Any) -> tuple[Any, ...]:
        """Values for (t, z, y, x), in the order of the stored axes."""
        by_axis = dict(zip(AXES, values, strict=True)) | {"c": channel}
        return tuple(by_axis[a] for a in (support_axes(self.axes) if support else self.axes))

    def create(self, pyramid: Pyramid) -> None:
        for index, level in enumerate(pyramid.levels):
            for support in self._kinds:
                self.array(index, support, level)

    def array(self, level: int, support: bool, new: Level | None = None) -> Any:
        def prepare() -> Any:
            store = (self.location / self._path(level, support)).store
            if new:
                array = self._create(store, new, support)
            else:
                array = zarr.open_array(store, mode="r+", zarr_format=self.zarr_format)
            if self.zarr_format == 2:
                metadata = replace(array.metadata, compressor=_QuickZlib(1))
                array = zarr.Array(zarr.AsyncArray(metadata, array.store_path))
            # Looking for empty chunks costs as much as compressing them.
            return array.with_config({"write_empty_chunks": True})

        return _open_arrays.get((self.opening, level, support), prepare)

    def _create(self, store: Any, level: Level, support: bool) -> Any:
        layout: dict[str, Any] = {
            "compressors": numcodecs.Zlib(1),
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        }
        if self.zarr_format == 3:
            layout = {
                "compressors": ZstdCodec(level=1, checksum=True),
                "shards": self._stored(level.shard, support, self.planes),
                "dimension_names": self._stored(tuple(AXES), support, "c"),
            }
        return zarr.create_array(
            store,
            shape=self._stored(level.shape, support, self.planes),
            chunks=self._stored(level.chunk, support, 1),
            dtype=self.support_type if support else "uint8",
            fill_value=0,
            zarr_format=self.zarr_format,
            **layout,
        )

    def write(self, level: int, box: Box, labels: np.ndarray, support: np.ndarray) -> None:
        """The box must be one whole shard: writers that share one lose each other's pixels."""
        for kind, values in zip(self._kinds, (labels, support.swapaxes(0, 1)), strict=False):
            shape = self._stored(box.shape, kind, self.planes)
            self.array(level, kind)[self._stored(box.slices, kind, slice(None))] = values.reshape(
                shape
            )

    def read_labels(self, level: int, box: Box) -> np.ndarray:
        with reading(self.location):
            return self.array(level, False)[self._stored(box.slices, False, None)].reshape(
                box.shape
            )

    def read_support(self, level: int, box: Box) -> np.ndarray:
        if not self.planes:
            return np.zeros((0, *box.shape), np.uint8)
        with reading(self.location):
            values = self.array(level, True)[self._stored(box.slices, True, slice(None))]
        return values.reshape(box.shape[0], self.planes, *box.shape[1:]).swapaxes(0, 1)

    def level_shape(self, level: int) -> Shape:
        with reading(self.location / LABELS):
            by_axis = dict(zip(self.axes, self.array(level, False).shape, strict=True))
        return tuple(by_axis.get(axis, 1) for axis in AXES)

    def files_of(self, index: int, level: Level, box: Box) -> Iterator[str]:
        """The files that hold a box of one level."""
        sharded = self.zarr_format == 3
        cell = level.shard if sharded else level.chunk
        for piece in Grid.covering(box, cell, level.shape):
            for support in self._kinds:
                for plane in range(self.planes if support and not sharded else 1):
                    place = self._stored(piece.coarser(cell).start, support, plane)
                    yield "/".join([self._path(index, support), *["c"] * sharded, *map(str, place)])
