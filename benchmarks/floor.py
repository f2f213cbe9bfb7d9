"""The cost of the codecs alone: decode an image twice, and write every level. No mathematics.

    python benchmarks/floor.py IMAGE LIKE.ome.zarr OUT.zarr THREADS

The arrays have the layout of dgmm's output LIKE. They are filled with a few of its shards, over
and over, so that there is as much to compress.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tifffile
import zarr

image, like, output, threads = sys.argv[1:]
zarr.config.set({"threading.max_workers": int(threads)})
pool = ThreadPoolExecutor(int(threads))


def decode_tiff():
    with tifffile.TiffFile(image) as tiff:
        page, file = tiff.pages[0], tiff.filehandle.fileno()

        def decode(first):
            for index in range(first, min(first + 64, len(page.dataoffsets))):
                data = os.pread(file, page.databytecounts[index], page.dataoffsets[index])
                page.decode(data, index, jpegtables=page.jpegtables)

        list(pool.map(decode, range(0, len(page.dataoffsets), 64)))


def decode_zarr():
    array = zarr.open_array(image, mode="r")
    places = np.ndindex(array.cdata_shape[1:])
    list(pool.map(lambda place: array.blocks[:, *place].size, places))


for _ in range(2):
    decode_zarr() if image.endswith(".zarr") else decode_tiff()

for name, source in zarr.open_group(like, mode="r").members(max_depth=None):
    if not isinstance(source, zarr.Array):
        continue
    layout = {
        key: getattr(source, key) for key in ("shape", "dtype", "chunks", "shards", "compressors")
    }
    target = zarr.create_array(f"{output}/{name}", **layout).with_config(
        {"write_empty_chunks": True}
    )
    starts = [
        np.multiply(place, source.shards)
        for place in np.ndindex(*-(-np.array(source.shape) // source.shards))
    ]
    boxes = [tuple(map(slice, start, start + source.shards)) for start in starts]
    contents = list(pool.map(source.__getitem__, boxes[:: max(len(boxes) // 5, 1)][:5]))
    turns = (contents[turn % len(contents)] for turn in range(len(boxes)))
    list(pool.map(target.__setitem__, boxes, turns))
