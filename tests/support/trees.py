import hashlib
import os
import random
import stat
from pathlib import Path


def paths_got(root):
    """Each path below a directory of `lw get`, without its receipts."""
    return [path for path in root.rglob("*") if ".lw-got" not in path.relative_to(root).parts]


def describe(root, with_times=True):
    """All that a download must restore, for each path below `root`."""
    described = {}
    for directory, subdirectories, files in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name != ".lw-got"]
        for path in (Path(directory, name) for name in subdirectories + files):
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                content = ("link", os.readlink(path))
            elif stat.S_ISDIR(status.st_mode):
                content = ("dir",)
            else:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                content = ("file", digest, bool(status.st_mode & 0o100))
            described[str(path.relative_to(root))] = (content, with_times and status.st_mtime_ns)
    return described


def fill(directory, count, size, per_directory=None):
    """Seeded files that do not compress."""
    randomness = random.Random(count)
    for number in range(count):
        parent = directory / str(number // per_directory) if per_directory else directory
        if number % (per_directory or count) == 0:
            parent.mkdir(parents=True, exist_ok=True)
        with (parent / f"{number:06}.bin").open("wb") as file:
            for start in range(0, size, 2**24):
                file.write(randomness.randbytes(min(2**24, size - start)))


def exported(root):
    """The bytes of each file below a directory of `lw export`, and None for each directory."""
    paths = (path for path in sorted(root.rglob("*")) if ".lw-export" not in path.parts)
    return {str(p.relative_to(root)): p.read_bytes() if p.is_file() else None for p in paths}
