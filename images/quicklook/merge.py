"""Joins the pieces of all shards into PNG tiles under one stretch, one tile at a time."""

import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pyramid import LEVELS, TILE, Ccd, piece_name

SOFTENING = 10  # of the asinh stretch: higher brings out more of what is faint


def read_ccds(generate: Path) -> list[Ccd]:
    ccds = [
        Ccd(**fields | {"archive": str(shard / "pieces" / fields["archive"])})
        for shard in generate.iterdir()
        for fields in json.loads((shard / "ccds.json").read_text())
    ]
    # So that the sums do not depend on which shard had which CCD.
    return sorted(ccds, key=lambda ccd: os.path.basename(ccd.archive))


def tiles_of(ccds: Sequence[Ccd], level: int) -> Iterator[tuple[int, int, list[Ccd]]]:
    """Each tile that a CCD reaches, with all that do."""
    for y in sorted({y for ccd in ccds for y in ccd.rows(level)}):
        in_row = [ccd for ccd in ccds if y in ccd.rows(level)]
        for x in sorted({x for ccd in in_row for x in ccd.columns(level)}):
            yield x, y, [ccd for ccd in in_row if x in ccd.columns(level)]


def combine(ccds: Sequence[Ccd], level: int, x: int, y: int) -> NDArray[np.float64]:
    """The mean of the known pixels under each pixel of the tile, or NaN."""
    sums, counts = np.zeros((2, TILE, TILE))
    for ccd in ccds:
        with np.load(ccd.archive) as archive:
            planes = archive[piece_name(level, x, y)]
        left, bottom = (max(offset, 0) for offset in ccd.corner(level, x, y))
        _, height, width = planes.shape
        place = np.s_[bottom : bottom + height, left : left + width]
        is_known = ~np.isnan(planes[0])
        np.add(sums[place], planes[0], out=sums[place], where=is_known)
        counts[place] += planes[1] if level else is_known
    with np.errstate(invalid="ignore"):
        return sums / counts


def render(values: NDArray[np.float64], black: float, white: float) -> Image.Image:
    scaled = np.fmin(np.fmax((values - black) / (white - black), 0), 1)  # NaN becomes 0
    channels = np.empty((TILE, TILE, 2), np.uint8)
    channels[..., 0] = np.rint(255 * np.arcsinh(SOFTENING * scaled) / np.arcsinh(SOFTENING))
    channels[..., 1] = np.uint8(255) * ~np.isnan(values)
    return Image.fromarray(channels[::-1])  # FITS counts rows upwards


def main() -> None:
    indir, outdir = Path(os.environ["LW_INDIR"]), Path(os.environ["LW_OUTDIR"])
    ccds = read_ccds(indir / "artifacts/generate")
    ranges = [ccd.brightness for ccd in ccds if ccd.brightness]
    if not ranges:
        sys.exit("the visit has no pixel with a value.")
    # Medians, so that a dead or saturated CCD does not set the stretch of all the others.
    black, white = np.median(ranges, axis=0).tolist()
    stretch = [black, white if white > black else black + max(abs(black), 1)]
    width, height = max(ccd.right for ccd in ccds), max(ccd.top for ccd in ccds)
    levels = min(1 + max(math.ceil(math.log2(max(width, height) / TILE)), 0), LEVELS)

    count = 0
    for level in range(levels):
        (directory := outdir / f"artifacts/tiles/{level}").mkdir(parents=True)
        for x, y, sharing in tiles_of(ccds, level):
            tile = render(combine(sharing, level, x, y), *stretch)
            tile.save(f"{directory}/{x}_{y}.png", compress_level=1)
            count += 1
    sizes = {"width": width, "height": height, "levels": levels, "ccds": len(ccds), "tiles": count}
    (outdir / "metadata.json").write_text(json.dumps(sizes | {"stretch": stretch}))


if __name__ == "__main__":
    main()
