"""Fit, name the segments, apply and export, on images made here: python quickstart.py"""

import numpy as np

import dgmm


def specimen(seed):
    """Dark and light tissue on bright glass."""
    y, x = np.ogrid[:400, :600]
    radius = np.hypot(y - 200, x - 300 - 40 * seed)
    grey = np.select([radius < 60, radius < 150], [60, 140], 230)
    return np.random.default_rng(seed).normal(grey, 8).clip(0, 255).astype(np.uint8)


model = dgmm.fit([specimen(0), specimen(1)], k=3)
model.names = ["dense", "loose", "glass"]
model.exclude = ["glass"]
model.save("specimen-model.json")

result = dgmm.apply(model, specimen(2), "specimen.ome.zarr", pixel_size=0.5)
for segment in result.segments[:2]:
    print(f"{segment['name']}: {segment['fraction']:.1%} of tissue, {segment['size']:.4f} mm2")
result.export("specimen.html")
