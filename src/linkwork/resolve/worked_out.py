"""What is slow to find out, and so is shared by all the plans of one request."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from linkwork.core.names import Key
from linkwork.model.draft import CurrentByKeys
from linkwork.model.record import Input, Result
from linkwork.model.skip import Skip
from linkwork.model.wiring import Selection
from linkwork.resolve.surveys import GroupedBy, Groups, Survey


class Resolved(NamedTuple):
    """The keys of a work's shards, and the inputs from which they were worked out."""

    inputs: Sequence[Input]
    keys: Sequence[str]


@dataclass
class WorkedOut:
    surveys: dict[Selection, Survey] = field(default_factory=dict)
    groups: dict[GroupedBy, Groups] = field(default_factory=dict)
    # The members that the request could not make. Only to it is a gather without them current.
    failed: dict[Selection, Container[str]] = field(default_factory=dict)
    gone_without: dict[Key, set[str]] = field(default_factory=dict)  # by the gathering work
    resolved: dict[str, Resolved | None] = field(default_factory=dict)
    # For a submit to write down.
    unwritten: dict[Key, CurrentByKeys | Skip] = field(default_factory=dict)
    linked: dict[Key, Result] = field(default_factory=dict)  # sources met, for a submit to check
