"""Joins the pieces of all shards into PNG tiles under one stretch, one tile at a time."""

import json
import math
import os
import sys
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pyramid import LEVELS, TILE, Piece

SOFTENING = 10  # of the asinh stretch: higher brings out more of what is faint


def combine(pieces: Iterable[tuple[Piece, str]]) -> NDArray[np.float64]:
    """The mean of the known pixels under each pixel of the tile, or NaN."""
    total = np.zeros((2, TILE, TILE))
    for piece, path in pieces:
        planes = np.load(path)
        if len(planes) == 1:
            planes = np.stack([np.nan_to_num(planes[0]), ~np.isnan(planes[0])])
        _, height, width = planes.shape
        total[:, piece.bottom : piece.bottom + height, piece.left : piece.left + width] += planes
    return np.divide(total[0], total[1], out=np.full((TILE, TILE), np.nan), where=total[1] > 0)


def render(values: NDArray[np.float64], black: float, white: float) -> Image.Image:
    scaled = np.clip((np.nan_to_num(values, nan=black) - black) / (white - black), 0, 1)
    grey = np.rint(255 * np.arcsinh(SOFTENING * scaled) / np.arcsinh(SOFTENING))
    channels = np.dstack([grey, 255 * ~np.isnan(values)]).astype(np.uint8)
    return Image.fromarray(channels[::-1])  # FITS counts rows upwards


def write_level(shards: list[Path], level: int, stretch: list[float], directory: Path) -> int:
    # Sorted by CCD, so that the sums do not depend on which shard had which.
    pieces = sorted(
        (Piece.from_file_name(path.name), str(path))
        for shard in shards
        for path in shard.glob(f"pieces/{level}/*.npy")
    )
    directory.mkdir(parents=True)
    for (x, y), shared in groupby(pieces, key=lambda item: item[0][:2]):
        render(combine(shared), *stretch).save(directory / f"{x}_{y}.png", compress_level=1)
    return len(os.listdir(directory))


def main() -> None:
    indir, outdir = Path(os.environ["LW_INDIR"]), Path(os.environ["LW_OUTDIR"])
    shards = list((indir / "artifacts/generate").iterdir())
    ccds = [ccd for shard in shards for ccd in json.loads((shard / "ccds.json").read_text())]
    ranges = [ccd["range"] for ccd in ccds if ccd["range"]]
    if not ranges:
        sys.exit("the visit has no pixel with a value.")
    # Medians, so that a dead or saturated CCD does not set the stretch of all the others.
    black, white = np.median(ranges, axis=0).tolist()
    stretch = [black, white if white > black else black + max(abs(black), 1)]
    width, height = (max(ccd[edge] for ccd in ccds) for edge in ("right", "top"))
    levels = min(1 + max(math.ceil(math.log2(max(width, height) / TILE)), 0), LEVELS)

    tiles = outdir / "artifacts/tiles"
    count = sum(write_level(shards, level, stretch, tiles / str(level)) for level in range(levels))
    sizes = {"width": width, "height": height, "levels": levels, "ccds": len(ccds), "tiles": count}
    (outdir / "metadata.json").write_text(json.dumps(sizes | {"stretch": stretch}))


if __name__ == "__main__":
    main()
