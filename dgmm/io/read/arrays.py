"""NPY files, and arrays passed from Python: NumPy, Dask, Zarr, xarray and their like."""

import hashlib
import secrets
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import zarr

from dgmm.errors import InputError
from dgmm.io.chunk_reading import Reader
from dgmm.io.locations import Location, damaged, reading, stamp
from dgmm.io.source import Pixels, Source, axis_letter
from dgmm.pixels.boxes import Box, Shape


def _unit(shape: Shape) -> Shape:
    """Any box is as cheap as another, but a short last axis is one pixel's channels."""
    return (*[1] * (len(shape) - 1), shape[-1] if shape[-1] <= 64 else 1) if shape else ()


def as_pixels(array: Any) -> Pixels:
    if np.ma.is_masked(array):
        return array.data, ~array.mask
    return np.asarray(array), None


@dataclass(frozen=True, eq=False)
class InMemory:
    """Anything that can be sliced."""

    array: Any

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.array.dtype)

    @property
    def is_dask(self) -> bool:
        return hasattr(self.array, "__dask_graph__")

    @property
    def unit(self) -> Shape:
        if self.is_dask:
            return tuple(self.array.chunksize)
        return tuple(getattr(self.array, "chunks", None) or _unit(self.shape))

    def read(self, box: Box) -> Pixels:
        if isinstance(self.array, zarr.Array):
            return Reader(self.array).read(box), None
        part = self.array[box.slices]
        return as_pixels(part.compute(scheduler="sync") if self.is_dask else part)

    def stamp(self) -> str:
        """Tells this array's content from another's."""
        if isinstance(self.array, np.ndarray):
            digest = hashlib.sha256(f"{self.shape} {self.dtype}".encode())
            for part in np.array_split(self.array, max(self.array.nbytes >> 24, 1)):
                for plane in as_pixels(part):
                    digest.update(b"" if plane is None else np.ascontiguousarray(plane).data)
            return digest.hexdigest()
        if self.is_dask:  # Its name stands for its recipe, but not for what a store holds now.
            return " ".join([self.array.name, *map(stamp, self.stores())])
        return " ".join(map(stamp, self.stores())) or secrets.token_hex(8)

    def stores(self) -> list[Location]:
        """The Zarr folders and mapped files that the array is seen to read."""
        arrays = [self.array]
        if self.is_dask:
            layers = self.array.dask.layers
            arrays = [layer[name] for name, layer in layers.items() if name.startswith("original-")]
        places = [
            getattr(array, "store_path", None) or getattr(array, "filename", None)
            for array in (getattr(each, "value", each) for each in arrays)
        ]
        return [
            Location.of(str(at)) for at in places if at and str(at).startswith(("file://", "/"))
        ]


def fill_value(attributes: Any) -> float | None:
    """No-data, as xarray and netCDF declare it."""
    value = attributes.get("_FillValue")
    return float(value) if isinstance(value, Real) else None


def from_memory(given: Any) -> Source:
    if hasattr(given, "dims") and hasattr(given, "dtype"):
        axes = "".join(map(axis_letter, given.dims))
        named = [dim for dim in given.dims if axis_letter(dim) == "c" and dim in given.coords]
        names = [str(name) for name in given.coords[named[0]].values] if named else []
        return replace(
            from_memory(given.data), axes=axes, channel_names=names, nodata=fill_value(given.attrs)
        )
    if not (hasattr(given, "shape") and hasattr(given, "dtype")):
        raise InputError(f"An image is a path or an array, but this is a {type(given).__name__}.")
    if np.isnan(given.shape).any():
        raise InputError("The Dask array's chunk sizes are unknown. Call compute_chunk_sizes().")
    dims = getattr(getattr(given, "metadata", None), "dimension_names", None)
    axes = "".join(map(axis_letter, dims or [None] * len(given.shape)))
    return Source("array", InMemory(given), axes)


@dataclass(frozen=True)
class _Npy:
    location: Location
    shape: Shape
    dtype: np.dtype

    @property
    def unit(self) -> Shape:
        return _unit(self.shape)

    def read(self, box: Box) -> Pixels:
        with reading(self.location):  # Mapped anew each time, so that read pages are let go.
            return np.array(_mapped(self.location)[box.slices]), None


def _mapped(location: Location) -> np.ndarray:
    return np.load(location.path, mmap_mode="r", allow_pickle=False)


def read_npy(location: Location) -> Source:
    try:
        array = _mapped(location)
    except ValueError as error:
        raise damaged(location, f"it is not a whole array of numbers: {error}") from None
    stored = _Npy(location, array.shape, array.dtype)
    return Source("NPY", stored, "?" * array.ndim, files=(location,))
