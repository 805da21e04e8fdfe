"""What `generate` and `merge` agree on.

Level 0 is full resolution, and each level halves the one below. Tiles are counted from the focal
plane's lower left corner. A piece is one CCD's share of one tile: its pixels at level 0, and above
that the sums and the counts of the pixels under each of its own. A CCD's pieces share one archive,
so that the list of a visit's files stays short.
"""

from typing import NamedTuple

TILE = 256
LEVELS = 9  # a shard cannot know the size of the plane; the last level's tile spans 65,536 pixels


class Ccd(NamedTuple):
    archive: str
    left: int
    bottom: int
    right: int  # one past its last pixel, as is `top`
    top: int
    brightness: list[float] | None  # its percentiles for the stretch, if any pixel has a value

    def columns(self, level: int) -> range:
        return _tiles_across(self.left, self.right, level)

    def rows(self, level: int) -> range:
        return _tiles_across(self.bottom, self.top, level)

    def corner(self, level: int, x: int, y: int) -> tuple[int, int]:
        """Its lower left pixel as seen from that of a tile: negative if it starts before it."""
        return (self.left >> level) - x * TILE, (self.bottom >> level) - y * TILE


def _tiles_across(start: int, end: int, level: int) -> range:
    return range((start >> level) // TILE, ((end - 1) >> level) // TILE + 1)


def piece_name(level: int, x: int, y: int) -> str:
    return f"{level}/{x}_{y}"
