"""Cuts this shard's CCDs into pieces of tiles at every level, one CCD at a time."""

import hashlib
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray
from pyramid import LEVELS, TILE, Ccd, piece_name

Pixels = NDArray[np.floating]
DETSEC = re.compile(r"\[(\d{1,6}):(\d{1,6}),(\d{1,6}):(\d{1,6})\]")
STRETCH_PERCENTILES = (1, 99.8)


def read_ccds(path: Path) -> Iterator[tuple[Pixels, int, int]]:
    """Each image in the file, with the place of its lower left pixel on the focal plane."""
    # astropy only warns about these, and would go on with what it has.
    warnings.filterwarnings("error", ".*(truncated|verification failed|Error validating header)")
    with path.open("rb") as file, fits.open(file, memmap=False, checksum=True) as units:
        images = [unit for unit in units if unit.is_image and len(unit.shape) > 0]
        if not images:
            raise ValueError("it holds no image")
        for unit in images:
            section = unit.header.get("DETSEC", units[0].header.get("DETSEC"))
            yield place(unit.data.astype(np.float32), section)
            del unit.data


def place(pixels: Pixels, section: object) -> tuple[Pixels, int, int]:
    match = DETSEC.fullmatch(str(section).replace(" ", ""))
    if not match or 0 in map(int, match.groups()):
        raise ValueError("it has no position: DETSEC must be [x1:x2,y1:y2], counted from 1")
    x1, x2, y1, y2 = map(int, match.groups())
    if pixels.shape != (abs(y2 - y1) + 1, abs(x2 - x1) + 1):
        raise ValueError(f"DETSEC {section} does not fit its image of {pixels.shape[::-1]} pixels")
    pixels[np.isinf(pixels)] = np.nan
    # A range that runs backwards is a CCD that is read out mirrored.
    return (
        pixels[:: 1 if y1 <= y2 else -1, :: 1 if x1 <= x2 else -1],
        min(x1, x2) - 1,
        min(y1, y2) - 1,
    )


def halve(planes: Pixels, left: int, bottom: int) -> Pixels:
    """Adds up each 2 x 2 block of the focal plane's own grid."""
    _, height, width = planes.shape
    margins = ((0, 0), (bottom % 2, (bottom + height) % 2), (left % 2, (left + width) % 2))
    even = np.pad(planes, margins)
    rows = even[:, ::2] + even[:, 1::2]
    return rows[:, :, ::2] + rows[:, :, 1::2]


def pieces_of(pixels: Pixels, ccd: Ccd) -> Iterator[tuple[str, Pixels]]:
    planes = np.stack([np.nan_to_num(pixels), ~np.isnan(pixels)])
    for level in range(LEVELS):
        stored = planes if level else pixels[np.newaxis]
        for y, x in product(ccd.rows(level), ccd.columns(level)):
            left, bottom = ccd.corner(level, x, y)
            piece = stored[:, max(-bottom, 0) : TILE - bottom, max(-left, 0) : TILE - left]
            yield piece_name(level, x, y), piece
        planes = halve(planes, ccd.left >> level, ccd.bottom >> level)


def brightness(pixels: Pixels) -> list[float] | None:
    known = pixels[~np.isnan(pixels)]
    return np.percentile(known, STRETCH_PERCENTILES).tolist() if known.size else None


def cut(pixels: Pixels, left: int, bottom: int, archive: Path) -> Ccd:
    height, width = pixels.shape
    ccd = Ccd(archive.name, left, bottom, left + width, bottom + height, brightness(pixels))
    np.savez(archive, **dict(pieces_of(pixels, ccd)))
    return ccd


def main() -> None:
    raw = Path(os.environ["LW_INDIR"], "artifacts/raw")
    outputs = Path(os.environ["LW_OUTDIR"], "artifacts")
    (outputs / "pieces").mkdir()
    ccds = []
    for path in sorted(filter(Path.is_file, raw.rglob("*"))):
        name = path.relative_to(raw)
        try:
            for number, (pixels, left, bottom) in enumerate(read_ccds(path)):
                archive = f"{hashlib.sha256(bytes(name)).hexdigest()[:16]}-{number}.npz"
                ccds.append(cut(pixels, left, bottom, outputs / "pieces" / archive))
        except Exception as error:  # astropy and its codecs raise all kinds
            sys.exit(f"cannot make tiles of {name}: {error}")
    (outputs / "ccds.json").write_text(json.dumps([ccd._asdict() for ccd in ccds]))


if __name__ == "__main__":
    main()
