"""What TIFF's tags and its dialects say about scale, channels, colour and place."""

import re
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dgmm.io.colour import RGB, Colour, of_palette
from dgmm.io.geometry import Ruler
from dgmm.io.read import ome_xml
from dgmm.io.read.ome_xml import Described
from dgmm.io.read.tiff_pages import JPEG, JPEG_2000

GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_GDAL_NODATA = 42113
_GEO_UNITS = {9001: 1e6, 9002: 304_800.0, 9003: 304_800.6096}  # in micrometres
_WEB_MERCATOR = 3857  # whose metres are not metres on the ground
# Resolution tags outside this range of micrometres are print settings, or a writer's slip.
_PLAUSIBLE = (0.02, 25.0)


def describe(tiff: Any, series: Any, index: int, xml: str | None) -> Described:
    page = series.keyframe
    if xml and series.kind == "ome":
        described = ome_xml.describe(xml, index)
        names = _samples(page) or described.channels
        return replace(described if described.rulers["x"].unit else _tagged(page), channels=names)
    if tiff.is_imagej:
        return _imagej(tiff.imagej_metadata, page)
    if tiff.is_lsm:
        metadata = tiff.lsm_metadata
        rulers = {a.lower(): Ruler.measured(metadata.get(f"VoxelSize{a}"), "m") for a in "ZYX"}
        names = metadata.get("ChannelColors", {}).get("ColorNames", [])
        return Described(rulers, "LSM voxel size", names)
    names = _samples(page) or _band_names(tiff, series)
    description = tiff.pages.first.description
    if tiff.is_svs and (found := re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", description)):
        return Described(
            dict.fromkeys("yx", Ruler.measured(found[1].replace(",", "."))), "Aperio MPP", names
        )
    if tiff.is_philips and (spacing := _philips_spacing(description)):
        return Described(spacing, "Philips pixel spacing", names)
    if page.is_geotiff:
        return Described(_ground_rulers(page), "GeoTIFF pixel scale", names)
    return replace(_tagged(page), channels=names)


def _tagged(page: Any) -> Described:
    unit = {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(page.tags.valueof(296, 2))
    rulers = _resolution(page, unit)
    lowest = _PLAUSIBLE[0] if _samples(page) else 0  # Only electrons see finer, and not in colour.
    plausible = all(lowest < (r.micrometres or 0) < _PLAUSIBLE[1] for r in rulers.values())
    return Described(rulers if plausible else {}, "TIFF resolution tags")


def _resolution(page: Any, unit: object) -> dict[str, Ruler]:
    ratios = {axis: page.tags.valueof(tag, (0, 0)) for axis, tag in (("y", 283), ("x", 282))}
    return {a: Ruler.measured(r[1] / r[0] if r[0] else None, unit) for a, r in ratios.items()}


def _imagej(metadata: dict[str, Any], page: Any) -> Described:
    unit = metadata.get("unit")
    rulers = _resolution(page, unit) | {"y": _resolution(page, metadata.get("yunit", unit))["y"]}
    rulers["z"] = Ruler.measured(abs(metadata.get("spacing", 1.0)), metadata.get("zunit", unit))
    rulers["t"] = ome_xml.interval(
        metadata.get("finterval"), metadata.get("tunit", "s").replace("sec", "s")
    )
    labels, channels = metadata.get("Labels", []), metadata.get("channels", 1)
    # Labels name planes, so they name channels only if every plane of a channel agrees.
    named = isinstance(labels, list) and labels == labels[:channels] * (len(labels) // channels)
    named = named and not any(re.search(r"[.:]", label) for label in labels)  # as files' names do
    names = labels[:channels] if named and channels > 1 and len(set(labels)) == channels else ()
    return Described(rulers, "ImageJ calibration", _samples(page) or names)


def _philips_spacing(description: str) -> dict[str, Ruler]:
    path = ".//*[@ObjectType='PixelDataRepresentation']/*[@Name='DICOM_PIXEL_SPACING']"
    sizes = (ElementTree.fromstring(description).findtext(path) or "").replace('"', " ").split()
    return {axis: Ruler.measured(size, "mm") for axis, size in zip("yx", sizes, strict=False)}


def _ground_rulers(page: Any) -> dict[str, Ruler]:
    directory = np.reshape(page.tags.valueof(34735)[4:], -1)
    keys = dict(zip(directory[::4].tolist(), directory[3::4].tolist(), strict=False))
    scale, unit = page.tags.valueof(33550), _GEO_UNITS.get(keys.get(3076, 0))
    if scale is None or unit is None or keys.get(1024) != 1 or keys.get(3072) == _WEB_MERCATOR:
        return {}
    return {"x": Ruler.measured(abs(scale[0]) * unit), "y": Ruler.measured(abs(scale[1]) * unit)}


def _samples(page: Any) -> tuple[str, ...]:
    names = {2: RGB, 6: RGB, 5: tuple("CMYK"), 8: tuple("Lab")}.get(page.photometric, ())
    extra = range(len(names), page.samplesperpixel - (colour(page, False).alpha is not None))
    return (*names, *map(str, extra)) if names else ()


def _band_names(tiff: Any, series: Any) -> list[str]:
    if tiff.is_qpi:
        pages = [
            ElementTree.fromstring(page.aspage().description.encode("utf-16")) for page in series
        ]
        return [page.findtext("Biomarker") or page.findtext("Name") or "" for page in pages]
    return re.findall(r'role="description">([^<]*)<', series.keyframe.tags.valueof(42112, ""))


def colour(page: Any, display_palette: bool) -> Colour:
    """`display_palette` is for ImageJ and LSM, whose colour tables only tint intensities."""
    kinds = [int(kind) for kind in page.extrasamples]
    first = page.samplesperpixel - len(kinds)
    alphas = [index for index, kind in enumerate(kinds) if kind in (1, 2)]
    alpha = first + alphas[0] if alphas else None
    if page.photometric == 2 and page.samplesperpixel == 4 and not kinds and not page.is_lsm:
        alpha = 3  # as older writers leave it unsaid
    if page.photometric == 3 and not display_palette:
        table = np.asarray(page.colormap)
        return of_palette((table >> 8 if table.max() > 255 else table).astype(np.uint8), alpha)
    black = None
    from_booleans = (
        page.dtype == bool and page.software == "tifffile.py"
    )  # which it tags as inverted
    if page.photometric == 0 and page.dtype.kind in "bu" and not (display_palette or from_booleans):
        black = 2**page.bitspersample - 1
    converted = page.compression in JPEG + JPEG_2000
    space: Any = {6: None if converted else "ycbcr", 8: "cielab"}.get(page.photometric)
    return Colour(alpha, None, black, space)


def nodata(page: Any, colour: Colour) -> float | None:
    """From the tag's own text: tifffile turns a missing or large value into 0."""
    text = page.tags.valueof(_GDAL_NODATA)
    if text is None:
        return None
    value = float(text.replace(",", "."))
    return value if colour.white_is_zero is None else colour.white_is_zero - value


def georeference(page: Any) -> dict[str, Any] | None:
    tags = {str(tag): page.tags.valueof(tag) for tag in GEO_TAGS if tag in page.tags}
    return {
        tag: v if isinstance(v, str) else np.ravel(v).tolist() for tag, v in tags.items()
    } or None
