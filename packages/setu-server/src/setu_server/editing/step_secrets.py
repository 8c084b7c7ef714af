"""Encrypting the secrets that are typed into steps, such as a mask's key, before they are saved."""

from __future__ import annotations

from copy import deepcopy

import setu
from setu_pipelines import Pipeline, Workspace
from setu_pipelines.host import sealed_option, value_at
from setu_server.editing.rewrite import rewrite


def with_sealed_secrets(workspace: Workspace, pipeline: Pipeline) -> str:
    """The document's text. Any other secret in it stays, and is refused on saving."""
    data = deepcopy(dict(pipeline.definition.data))
    for where, hidden in pipeline.literal_secrets.items():
        match where:
            case (*_, "steps", int(), str(kind), str(option)) if hidden == setu.MASK:
                options = value_at(data, where[:-1])
                if options[option] != setu.MASK:
                    secret = options[option]
                    options[option] = sealed_option(workspace, kind, option, str(secret))
    return rewrite(pipeline.definition.text or "", data)
