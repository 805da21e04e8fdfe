"""A pipeline's definitions together: which needs which, and what each asks of its result."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from linkwork.core.errors import BadConfig, NotFound
from linkwork.core.names import short_hash
from linkwork.core.text import listing, quoted
from linkwork.model.definition import Definition, Expectation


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
                    each,
                    needs_image=uses_images and each.has_image,
                    sources=sources.get(name, frozenset()),
                )
                for name, each in self.definitions.items()
            }
            for uses_images in (False, True)
        }

    @cached_property
    def gathers_touched_by(self) -> dict[str, set[str]]:
        """For each work, the gathered works that must be surveyed anew after it has run."""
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
        if work not in self._ways:
            self._ways[work] = self._way_to(work)
        return self._ways[work]

    @cached_property
    def _ways(self) -> dict[str, list[Definition]]:
        return {}

    def _way_to(self, work: str) -> list[Definition]:
        if work not in self.definitions and work not in self.problems:
            place = quoted(self.origin) if self.is_file else f"namespace {quoted(self.origin)}"
            raise NotFound(
                f"work {quoted(work)} has no {self.noun} in {place}.",
                f"There are {self.noun}s for: {listing(self.definitions)}.",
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
                f"the {self.noun}s form a cycle: {' needs '.join(reversed(error.args[1]))}.",
                f"Check their {'depends' if self.is_file else 'linkwork/depends'}.",
            ) from None
        return [self.definitions[name] for name in order if name in self.definitions]

    def goal_hash(self, work: str) -> str:
        """The same for two pipelines that agree on what the work's result should be.

        An image's identity is left out, since each service learns of a new one in its own time.
        """
        recipes = {
            each.work: (each.version, {**(each.recipe or {}), "image_id": None})
            for each in self.needed_for(work)
        }
        return short_hash(recipes)

    def _check_versions(self, definition: Definition) -> None:
        for needed in definition.wiring.dependencies:
            offered = self.definitions.get(needed.work)
            if offered and needed.version not in (None, offered.version):
                raise BadConfig(
                    f"work {quoted(definition.work)} needs version {quoted(needed.version)} of "
                    f"{quoted(needed.work)}, whose {self.noun} makes version "
                    f"{quoted(offered.version)}.",
                    "Change one of the two.",
                )
