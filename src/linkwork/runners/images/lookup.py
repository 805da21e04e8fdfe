"""Looks images up where LW_IMAGE_LOOKUP says, and remembers the answers."""

import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from linkwork.core.errors import BadConfig, Failure, Unavailable
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.runners.images.engine import fetch_images, read_engine_image
from linkwork.runners.images.identity import Image

_AT_ONCE = 8


@dataclass(frozen=True)
class _Answer:
    image: Image | None
    failure: str | None
    time: float


@dataclass(frozen=True)
class ImageLookup:
    source: str  # registry, docker or off
    for_pods: bool
    kind_cluster: str | None = None
    pulls: bool = field(default=False, compare=False)  # what the engine lacks
    seconds_kept: float = field(default=0, compare=False)

    def images(self, names: Collection[str]) -> dict[str, Image]:
        """Those that could be found. A warning names each of the others, once."""
        if self.source == "off":
            return {}
        if due := [name for name in names if self._is_due(name)]:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                for name, answer in zip(due, pool.map(self._ask, due), strict=True):
                    self._remember(name, answer)
        return {name: image for name in names if (image := _ANSWERS[self, name].image)}

    def _is_due(self, name: str) -> bool:
        known = _ANSWERS.get((self, name))
        return known is None or time.monotonic() >= known.time + self.seconds_kept

    def _remember(self, name: str, answer: _Answer) -> None:
        known, _ANSWERS[self, name] = _ANSWERS.get((self, name)), answer
        if answer.failure and not (known and known.failure == answer.failure):
            logger().warning(f"the image {quoted(name)} was not checked: {answer.failure}")

    def _ask(self, name: str) -> _Answer:
        try:
            return _Answer(self._read(name), None, time.monotonic())
        except Failure as failure:
            # While a registry is away, a service goes on with the image that it last saw.
            known = _ANSWERS.get((self, name))
            is_kept = self.seconds_kept and isinstance(failure, Unavailable)
            image = known.image if known and is_kept else None
            return _Answer(image, str(failure), time.monotonic())

    def _read(self, name: str) -> Image:
        if self.source == "docker":
            if self.pulls:
                with suppress(BadConfig):  # the runner says so, if a work needs the image
                    fetch_images([name])
            return read_engine_image(name, for_pods=self.for_pods, kind_cluster=self.kind_cluster)
        try:
            from linkwork.runners.kubernetes.registry import read_registry_image
        except ModuleNotFoundError as error:
            raise BadConfig(
                f"that needs the package {error.name}.", "Install Linkwork's extra `cluster`."
            ) from None
        return read_registry_image(name)


# For the whole process, so that a status in Python agrees with the submit before it.
_ANSWERS: dict[tuple[ImageLookup, str], _Answer] = {}
