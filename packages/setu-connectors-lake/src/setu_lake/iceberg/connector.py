"""The lake's source and sink, with Iceberg as their format."""

from __future__ import annotations

from setu_files.storage import Storage
from setu_lake.iceberg.config import IcebergConfig, IcebergSinkConfig
from setu_lake.sink import LakeSink
from setu_lake.source import LakeSource

try:
    from setu_lake.iceberg.format import Iceberg
except Exception as error:
    if not type(error).__module__.startswith("strictyaml"):
        raise
    # pyiceberg parses the file when it is imported, and would quote a line, perhaps of secrets.
    raise ValueError("pyiceberg cannot parse .pyiceberg.yaml; mend or remove it") from None


def source(config: IcebergConfig) -> LakeSource:
    storage = Storage(config)
    return LakeSource(config, storage, Iceberg(config, storage))


def sink(config: IcebergSinkConfig) -> LakeSink:
    storage = Storage(config)
    return LakeSink(config, storage, Iceberg(config, storage))
