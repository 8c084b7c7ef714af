"""What the staging connector declares."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, PositiveInt

import setu
from setu_files.sinks import FileSinkConfig
from setu_files.storage import StorageConfig


class BlobSinkConfig(FileSinkConfig):
    max_bytes: PositiveInt = Field(64 << 20, description="About how large each staged file is.")
    file_format: Literal["arrow", "parquet"] = Field(
        "arrow", description="Arrow is quicker to write and read; Parquet is smaller."
    )
    disposable: bool = Field(
        False, description="When the folder's state is purged, delete the staged streams too."
    )


SPECS = (
    setu.SourceSpec(
        kind="blob",
        spi=1,
        display_name="Blob staging",
        description="The streams that a copy staged in a folder, checked against their checksums.",
        category="file",
        config=StorageConfig,
        create="setu_files.blob.source:BlobSource",
        location="path",
        policies=("parts", "resume"),
    ),
    setu.SinkSpec(
        stages_streams=True,
        kind="blob",
        spi=1,
        display_name="Blob staging",
        description="A folder that keeps streams, with their keys and types, for a later copy.",
        category="file",
        config=BlobSinkConfig,
        create="setu_files.blob.sink:BlobSink",
        location="path",
        modes=("append", "overwrite"),
        guarantee="repeatable",
        namespaces=True,
    ),
)
