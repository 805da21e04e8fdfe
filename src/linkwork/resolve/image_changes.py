"""Compares what a result's image and pod gave it with what they would give now.

These parts of a recipe are in no key, since a part that is not known equals any.
"""

from linkwork.model.definition import PARTS_OF_THE_IMAGE, Expectation, image_parts
from linkwork.model.document import Provenance
from linkwork.model.wiring import Recipe

# Starts an identity that was looked up only after the result had been made.
_ASSUMED = "~"
_OF_THE_POD = {
    "pod": "the variables or mounts of its pod changed",
    "config_maps": "a ConfigMap that it is given changed",
}


def image_difference(recipe: Recipe, is_outside_image: bool, expected: Expectation) -> str | None:
    """Why a result that has the right key was not made in the right image and pod."""
    if not (expected.needs_image and expected.recipe):
        return None
    if is_outside_image:
        return "it was made outside its image"
    if not _is_same_image(recipe, expected.recipe):
        return "its image changed"
    return pod_difference(recipe, expected.recipe) if expected.definition.runs_in_a_pod else None


def pod_difference(made: Recipe, wanted: Recipe) -> str | None:
    for part, reason in _OF_THE_POD.items():
        if made.get(part) and wanted.get(part) and made[part] != wanted[part]:
            return reason
    return None


def _is_same_image(made: Recipe, wanted: Recipe) -> bool:
    if not (made.get("image_id") and wanted.get("image_id")):
        return made.get("image") == wanted.get("image")
    # An engine has one of the architectures that a registry has.
    ours, theirs = ({*str(r["image_id"]).lstrip(_ASSUMED).split("+")} for r in (made, wanted))
    return ours <= theirs or theirs <= ours


def what_was_not_checked(made: Provenance, expected: Expectation) -> str | None:
    """Why a current result may still not be what its image and pod would make."""
    if not (expected.needs_image and expected.recipe):
        return None
    identity = str((made.recipe or {}).get("image_id", _ASSUMED))
    has_image = "image_id" in expected.recipe and not identity.startswith(_ASSUMED)
    if expected.recipe.get("config_maps", True):
        return None if has_image else "its image was not checked"
    return f"its {'' if has_image else 'image and its '}ConfigMaps were not checked"


def with_image_of(made: Provenance, expected: Expectation) -> Recipe:
    """The present recipe, but for the image and the pod, of which equal keys prove nothing."""
    ours = {n: v for n, v in (expected.recipe or {}).items() if n not in PARTS_OF_THE_IMAGE}
    return {**ours, **image_parts(made.recipe)}


def with_gaps_filled(made: Provenance, expected: Expectation) -> Recipe:
    """The recipe of a current result. What it does not say is taken to have been as it is now."""
    known = {name: value for name, value in (expected.recipe or {}).items() if value}
    if "image_id" in known:
        known["image_id"] = _ASSUMED + known["image_id"]
    if not expected.definition.runs_in_a_pod:
        known.pop("pod", None)
    return known | dict(with_image_of(made, expected))


def accepted_recipe(made: Provenance, expected: Expectation) -> Recipe:
    """The present recipe, with the result's own parts for what the caller has not compared."""
    own, wanted = dict(with_image_of(made, expected)), expected.recipe or {}
    if not expected.needs_image:
        return own
    if not _is_same_image(own, wanted):
        own.pop("image_id", None)
    compared = PARTS_OF_THE_IMAGE if expected.definition.runs_in_a_pod else ("image", "image_id")
    return own | {name: wanted[name] for name in compared if wanted.get(name)}
