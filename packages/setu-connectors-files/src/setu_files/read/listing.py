"""Which files make which stream, and what their names say."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

import setu
from setu_files.compression import split_name
from setu_files.sources import is_hidden
from setu_files.storage import STANDARD, File, Storage

_PART = re.compile(r"(part|data)[-_.]\d|[^/]+=[^/]*/")
"""How Spark, Hive and Arrow name the pieces of one table."""
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def groups(storage: Storage, suffixes: Sequence[str]) -> dict[str, list[File]]:
    """The files of each stream. A file or a glob is one stream; in a folder, each file is one,
    and each subfolder."""
    path = storage.path
    if path == STANDARD:
        return {"stdin": [File(path)]}
    if not path.endswith("/") and (single := storage.stat(path)):
        return {split_name(path)[0]: [single]}
    found: dict[str, list[File]] = {}
    if not storage.is_folder(path):
        for file in storage.files():
            if not is_hidden(relative_path(path, file)):
                found.setdefault(glob_name(path), []).append(file)
    else:
        for file in storage.glob(path, "**/*"):
            relative = relative_path(path, file)
            stem, suffix, _ = split_name(relative)
            if suffix in suffixes and suffix != ".txt" and not is_hidden(relative):
                folder, nested, _ = relative.partition("/")
                if _PART.match(relative):
                    name = _folder_name(path.rstrip("/").rpartition("/")[2], suffixes)
                elif nested:
                    name = _folder_name(folder, suffixes)
                else:
                    name = re.sub(r"\.\d{5}$", "", stem)
                found.setdefault(name, []).append(file)
    if not found:
        raise setu.ConfigError(f"{path} has no {suffixes[0]} files; check the path")
    return found


def relative_path(location: str, file: File) -> str:
    """The file's path from the folder in which the search began."""
    root = location.rstrip("/")
    while root and not file.path.startswith(root + "/"):
        root = root.rpartition("/")[0]
    return file.path.removeprefix(root + "/")


def stream_path(location: str, name: str, files: Sequence[File]) -> str:
    """The file or folder that is a stream. Files that have neither to themselves go by its name."""
    root = location.rstrip("/")
    firsts = {file.path.removeprefix(f"{root}/").partition("/")[0] for file in files}
    if not files[0].path.startswith(f"{root}/") or _PART.match(relative_path(root, files[0])):
        return root
    if len(firsts) == 1:  # numbered files go by the name that they were written under
        return f"{root}/" + re.sub(r"\.\d{5}(?=\.)", "", firsts.pop())
    _, suffix, _ = split_name(last := files[-1].path)
    return f"{root}/{name}{last[last.lower().rindex(suffix) :]}"


def partitions(paths: Sequence[str]) -> dict[str, pa.Array]:
    """The columns that folders such as `year=2024` hold, with a value for each path."""
    pairs = [dict(re.findall(r"([^/=]+)=([^/]*)/", path)) for path in paths]
    columns = {}
    for name in dict.fromkeys(name for each in pairs for name in each):
        found = (each.get(name, _HIVE_NULL) for each in pairs)
        texts = [None if value == _HIVE_NULL else unquote(value) for value in found]
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", t) for t in texts if t is not None)
        columns[unquote(name)] = pa.array(texts, pa.string()).cast("int64" if whole else "string")
    return columns


def _folder_name(name: str, suffixes: Sequence[str]) -> str:
    stem, suffix, _ = split_name(name)
    return stem if suffix in suffixes else name


def glob_name(pattern: str) -> str:
    """`orders_*.csv` is orders, and `orders/*.csv` too."""
    for part in [split_name(pattern)[0], *reversed(pattern.split("/")[:-1])]:
        literal = re.split(r"[*?]|\[.*?\]", part) if glob.has_magic(part) else [part]
        if name := "_".join(filter(None, (piece.strip("_-.= ") for piece in literal))):
            return name
    return "files"
