"""Where a link among a step's outputs may lead, to be published by its content."""

import os
from dataclasses import dataclass
from pathlib import Path

_MOST_TRANSLATIONS = 8


@dataclass(frozen=True)
class LinkRoots:
    """The step's own inputs and outputs, and nothing else."""

    indir: Path | None
    outdir: Path
    in_docker: Path | None = None  # the directory that the program saw as /lw

    def place_of(self, link: Path) -> tuple[Path, str] | None:
        """A root and a path below it. This only reads links: opening that path must follow none."""
        target = Path(os.path.realpath(link))
        for _ in range(_MOST_TRANSLATIONS):
            if self.in_docker and target.is_relative_to("/lw"):
                target = Path(os.path.realpath(self.in_docker / target.relative_to("/lw")))
        for root in filter(None, (self.outdir, self.indir)):
            real = Path(os.path.realpath(root))
            if target.is_relative_to(real / "artifacts"):
                return root, str(target.relative_to(real))
        return None
