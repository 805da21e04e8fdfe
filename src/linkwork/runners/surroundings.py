"""Completes definitions with what their programs get from an image and from a pod.

A file or a template only names these. What the names stand for is found out here, and goes into
the recipe. The image's name is then replaced, so that what runs is what was looked up.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from linkwork.core.errors import BadConfig
from linkwork.core.text import quoted
from linkwork.model.definition import UNKNOWN, Definition, Program, Resource
from linkwork.pipeline.graph import Pipeline
from linkwork.runners.images.identity import Image
from linkwork.runners.images.lookup import ImageLookup
from linkwork.runners.kubernetes.component import MAIN
from linkwork.runners.kubernetes.inject import container_of, program_container
from linkwork.runners.kubernetes.pod_parts import NO_POD, config_maps_part, given_by_pod

ReadConfigMap = Callable[[str], Resource | None]


def with_surroundings(
    pipeline: Pipeline,
    definitions: Sequence[Definition],
    lookup: ImageLookup,
    read_config_map: ReadConfigMap | None,
) -> Pipeline:
    """Completes these of its definitions. Without `read_config_map`, they run with --docker."""
    names = {each.work: name for each in definitions if (name := _image_to_look_up(each, lookup))}
    images, read = lookup.images({*names.values()}), read_config_map and cache(read_config_map)
    completed, problems = dict(pipeline.definitions), dict(pipeline.problems)
    for definition in (each for each in definitions if each.has_image):
        work, parts = definition.work, {"pod": NO_POD}
        if read:
            parts["pod"], uses = given_by_pod(definition)
            try:
                parts |= {"config_maps": config_maps_part(uses, read)} if uses else {}
            except BadConfig as error:
                parts["config_maps"] = UNKNOWN
                problems[work] = (
                    f"a ConfigMap that work {quoted(work)} is given cannot be read, so a change "
                    f"would go unseen. {error.cause} Let the caller get configmaps, as k8s/role "
                    "does."
                )
        if image := images.get(names.get(work, "")):
            definition, parts["image_id"] = _pinned(definition, image), image.identity
        recipe = {**(definition.recipe or {}), **parts}
        completed[work] = replace(definition, recipe=recipe, runs_in_a_pod=bool(read))
    return replace(pipeline, definitions=completed, problems=problems)


def _image_to_look_up(definition: Definition, lookup: ImageLookup) -> str | None:
    if isinstance(body := definition.body, Program):
        container = container_of(body.pod, MAIN) | {"image": body.image}
    else:
        container = program_container(body["spec"]["template"])
    is_never_pulled = lookup.for_pods and container.get("imagePullPolicy") == "Never"
    return None if is_never_pulled and lookup.source == "registry" else container.get("image")


def _pinned(definition: Definition, image: Image) -> Definition:
    if isinstance(definition.body, Program):
        return replace(definition, body=replace(definition.body, image=image.pinned))
    template = copy.deepcopy(definition.body)
    program_container(template["spec"]["template"])["image"] = image.pinned
    return replace(definition, body=template)
