"""Each view as a stage of an aggregation, so that the server sends no more than is needed."""

from linkwork.model.record import Fields
from linkwork.stores.ports import View

_RECORDS = {"$objectToArray": "$works"}
_NOTHING: Fields = {"$literal": {}}


def stage_for(view: View) -> list[Fields]:
    match view.part:
        case "bookkeeping":
            return [{"$project": {"id": True, "_lw": True}}]
        case "work":
            records = _records_of([view.work, *view.also])
            return [{"$project": {"id": True, "_lw.removed": True, "works": _as_works(records)}}]
        case "names":
            return [{"$addFields": _without_contents()}]
    return []


def _is(path: str, kind: str) -> Fields:
    return {"$eq": [{"$type": path}, kind]}


def _as_works(pairs: Fields) -> Fields:
    """`works` made of these pairs. If it is no object it is kept, so that the reader reports it."""
    return {"$cond": [_is("$works", "object"), {"$arrayToObject": pairs}, "$works"]}


def _records_of(works: list[str]) -> Fields:
    is_whole = {"$in": ["$$this.k", {"$literal": works}]}
    is_shard = {"$in": [_without_index("$$this.k"), {"$literal": [f"{work}-" for work in works]}]}
    return {"$filter": {"input": _RECORDS, "cond": {"$or": [is_whole, is_shard]}}}


def _without_index(name: str) -> Fields:
    return {"$rtrim": {"input": name, "chars": "0123456789"}}


def _without_contents() -> Fields:
    """All shards of a work get one name, and so collapse into one empty record."""
    marks = [{"$not": _is(f"$$this.v.{mark}", "missing")} for mark in ("format", "shard")]
    is_shard = {"$and": [_is("$$this.v", "object"), *marks]}
    whole = {"k": "$$this.k", "v": _NOTHING}
    shard = {
        "k": {"$concat": [_without_index("$$this.k"), "0"]},
        "v": {"$literal": {"format": None, "shard": None}},
    }
    stubs = {"$map": {"input": _RECORDS, "in": {"$cond": [is_shard, shard, whole]}}}
    has_works = {"$gt": ["$works", _NOTHING]}
    return {
        "works": _as_works(stubs),
        "metadata": {"$cond": [has_works, _NOTHING, "$metadata"]},
        "_lw": {"$cond": [_is("$_lw", "object"), _NOTHING, "$_lw"]},
    }
