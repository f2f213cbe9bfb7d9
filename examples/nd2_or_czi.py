"""Segment a file that another library reads: python nd2_or_czi.py IMAGE.nd2|IMAGE.czi OUT.ome.zarr

Needs `pip install bioio bioio-nd2 bioio-czi`. bioio gives a lazy Dask array with named axes and
channels, and dgmm reads it a chunk at a time.
"""

import sys

from bioio import BioImage

import dgmm

image = BioImage(sys.argv[1])
sizes = [size for size in image.physical_pixel_sizes if size]  # z, y, x in micrometres
result = dgmm.segment(image.xarray_dask_data, sys.argv[2], k=3, pixel_size=sizes or None)
for segment in result.segments:
    print(segment["name"], segment["size"], segment["unit"])
