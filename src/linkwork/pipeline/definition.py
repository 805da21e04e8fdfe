"""What a pipeline file and a template both say: how each work is made, and from what."""

import graphlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from linkwork.core.errors import BadConfig, NotFound
from linkwork.core.model import Recipe, short_hash
from linkwork.core.settings.wiring import Wiring
from linkwork.core.text import listing, quoted
from linkwork.pipeline.quantities import amount_of
from linkwork.pipeline.script import script_in
from linkwork.results.expectation import Expectation

Resource = dict[str, Any]  # Kubernetes' JSON


@dataclass(frozen=True)
class Code:
    digest: str  # 32 hex digits, over paths, executable bits and bytes
    archive: bytes = field(repr=False)  # a gzipped tar of regular files
    held_back: tuple[str, ...] = field(default=(), compare=False)  # what goes only if it is named


@dataclass(frozen=True)
class Program:
    """How a work of a pipeline file runs."""

    command: tuple[str, ...]
    image: str | None = None
    code: Code | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    timeout: float | None = None
    retries: int = 0
    checkpoint: float | None = None
    resources: Mapping[str, str] = field(default_factory=dict)  # Kubernetes quantities
    pod: Resource = field(default_factory=dict)

    @property
    def cores(self) -> float:
        return amount_of(self.resources.get("cpu", "1"))

    @property
    def memory(self) -> int:
        """In bytes. 0 if it names none."""
        return math.ceil(amount_of(self.resources.get("memory", "0")))

    @property
    def gpus(self) -> int:
        return int(amount_of(self.resources.get("nvidia.com/gpu", "0")))

    @property
    def shared_memory(self) -> int:
        """The size of /dev/shm in a container, where the default is 64 MiB."""
        return self.memory or 2**30

    @property
    def thread_variables(self) -> dict[str, str]:
        """Libraries would otherwise start a thread for every core that the machine has."""
        names = ("LW_CPUS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
        return dict.fromkeys(names, str(math.ceil(self.cores)))


# The last of a file's outputs: anything, or nothing. Stored recipes have hashed it.
ALL_OUTPUTS = "*?"


@dataclass(frozen=True)
class Definition:
    work: str
    version: str
    wiring: Wiring
    recipe: Recipe | None
    body: Program | Resource  # a template's is its `jobTemplate`

    @property
    def has_image(self) -> bool:
        return not isinstance(self.body, Program) or self.body.image is not None


def recipe_of(
    *,
    command: Sequence[str],
    code: object,
    env: Mapping[str, object],
    image: str | None,
    version: str,
    wiring: Wiring,
) -> Recipe:
    """`code` is `Code.digest`, None, or any JSON that stands for the files that a program gets.

    Results store these hashes, so a change to how they are made would rerun everything.
    """
    wired = {
        "depends": sorted(
            (each.work, each.version, each.target, sorted(each.items))
            for each in wiring.dependencies
        ),
        "outputs": sorted(wiring.outputs),
        "shards": wiring.shards,
        "split": wiring.split,
        "gather": sorted((each.work, each.pattern, sorted(each.items)) for each in wiring.gathers),
        "matrix": wiring.matrix and wiring.matrix.axes,
    }
    if (script := script_in(command)) is not None:
        command = ("/bin/sh", "-ec", script)  # how a script counts, whichever shell runs it
    parts = {"run": command, "code": code, "env": dict(env), "image": image, "version": version}
    parts["wiring"] = {name: value for name, value in wired.items() if value}
    return {name: short_hash(part) for name, part in parts.items()}


@dataclass(frozen=True)
class Pipeline:
    """A broken template is among the `problems`, and spoils only the works that need it."""

    definitions: Mapping[str, Definition]
    origin: str  # a file's name, or a namespace
    is_file: bool
    problems: Mapping[str, str] = field(default_factory=dict)

    @property
    def noun(self) -> str:
        """What users call a definition here."""
        return "definition" if self.is_file else "template"

    def expectations(self, *, uses_images: bool) -> dict[str, Expectation]:
        """What is asked of each result, by a runner that does or does not use images."""
        return self._expectations[uses_images]

    @cached_property
    def _expectations(self) -> dict[bool, dict[str, Expectation]]:
        gathered = {each.work for made in self.definitions.values() for each in made.wiring.gathers}
        sources = {name: frozenset(self.own_sources(name)) for name in gathered}
        return {
            uses_images: {
                name: Expectation(
                    each.version,
                    each.wiring,
                    each.recipe,
                    needs_image=uses_images and each.has_image,
                    sources=sources.get(name, frozenset()),
                )
                for name, each in self.definitions.items()
            }
            for uses_images in (False, True)
        }

    @cached_property
    def gathers_touched_by(self) -> dict[str, set[str]]:
        """For each work, the gathered works whose members may look different after its run."""
        touched: dict[str, set[str]] = {}
        for name, definition in self.definitions.items():
            for gather in definition.wiring.gathers:
                for work in (name, *self._upstream_of(gather.work)):
                    touched.setdefault(work, set()).add(gather.work)
        return touched

    def _upstream_of(self, work: str) -> set[str]:
        reached, unvisited = {work}, [work]
        while unvisited:
            definition = self.definitions.get(unvisited.pop())
            new = set(definition.wiring.needed_works if definition else ()) - reached
            reached |= new
            unvisited += new
        return reached

    def own_sources(self, work: str) -> set[str]:
        """The works that a target must be given before this one can be made on it."""
        reached, unvisited = {work}, [work]
        while unvisited:
            definition = self.definitions.get(unvisited.pop())
            for needed in definition.wiring.dependencies if definition else ():
                if needed.target is None and needed.work not in reached:
                    reached.add(needed.work)
                    unvisited.append(needed.work)
        return reached - set(self.definitions)

    def needed_for(self, work: str) -> list[Definition]:
        """The definitions on the way to a work, each after those that it needs.

        Fails unless the work has one, and they fit together.
        """
        if work not in self.definitions and work not in self.problems:
            place = quoted(self.origin) if self.is_file else f"namespace {quoted(self.origin)}"
            raise NotFound(
                f"work {quoted(work)} has no {self.noun} in {place}. "
                f"There are {self.noun}s for: {listing(self.definitions)}."
            )
        graph: dict[str, list[str]] = {}
        unvisited = [work]
        while unvisited:
            if (name := unvisited.pop()) in self.problems:
                raise BadConfig(self.problems[name])
            if name in self.definitions and name not in graph:
                self._check_versions(self.definitions[name])
                graph[name] = self.definitions[name].wiring.needed_works
                unvisited += graph[name]
        try:
            order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            raise BadConfig(
                f"the {self.noun}s form a cycle: {' needs '.join(reversed(error.args[1]))}. "
                f"Check their {'depends' if self.is_file else 'linkwork/depends'}."
            ) from None
        return [self.definitions[name] for name in order if name in self.definitions]

    def _check_versions(self, definition: Definition) -> None:
        for needed in definition.wiring.dependencies:
            offered = self.definitions.get(needed.work)
            if offered and needed.version not in (None, offered.version):
                raise BadConfig(
                    f"work {quoted(definition.work)} needs version {quoted(needed.version)} of "
                    f"{quoted(needed.work)}, whose {self.noun} makes version "
                    f"{quoted(offered.version)}. Change one of the two."
                )
