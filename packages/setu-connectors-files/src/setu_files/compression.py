"""Compressed files: their suffixes, and packing and unpacking them."""

from __future__ import annotations

import gzip
import io
import lzma
import posixpath
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

import setu

_SUFFIXES = {
    **dict.fromkeys((".gz", ".gzip"), "gzip"),
    **dict.fromkeys((".zst", ".zstd"), "zstd"),
    **{f".{name}": name for name in ("bz2", "lz4", "xz", "zip")},
}


def split_name(path: str) -> tuple[str, str, str | None]:
    """The stem, lower-case format suffix and compression: ("a", ".csv", "gzip") for x/a.CSV.gz."""
    stem, suffix = posixpath.splitext(posixpath.basename(path))
    compression = _SUFFIXES.get(suffix.lower())
    if compression:
        stem, suffix = posixpath.splitext(stem)
    return stem, suffix.lower(), compression


def compress(plain: Path, packed: Path, path: str, suffix: str) -> None:
    """Make `packed`, which will be published as `path`. `suffix` is the format's own."""
    stem, inner, compression = split_name(path)
    with plain.open("rb") as file, packed.open("xb") as raw, ExitStack() as stack:
        out: Any
        if compression == "zip":
            archive = stack.enter_context(zipfile.ZipFile(raw, "w", zipfile.ZIP_DEFLATED))
            out = archive.open(stem + (inner or suffix), "w", force_zip64=True)
        elif compression == "gzip":
            # Arrow's gzip stream has only level 9, which is several times slower.
            out = gzip.GzipFile("", "wb", 4, raw, mtime=0)
        elif compression == "xz":
            out = lzma.LZMAFile(raw, "wb", preset=2)  # noqa: SIM115 (the stack closes it)
        else:
            out = pa.CompressedOutputStream(raw, compression)
        shutil.copyfileobj(file, stack.enter_context(out), 1 << 20)


@contextmanager
def decompressed(raw: BinaryIO, path: str) -> Iterator[BinaryIO]:
    """`raw`'s content, unpacked as the suffix of `path` says. A zip archive must hold one file."""
    if (compression := split_name(path)[2]) is None:
        yield raw
        return
    try:
        with ExitStack() as stack:
            if compression == "zip":
                archive = stack.enter_context(zipfile.ZipFile(raw))
                names = [
                    name
                    for name in archive.namelist()
                    if not (name.endswith("/") or "/." in f"/{name}" or "__MACOSX/" in name)
                ]
                if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
                    raise setu.FatalError(
                        f"{path} must hold one file, with no password, and holds "
                        f"{', '.join(names[:5]) or 'none'}; unpack it and give the folder"
                    )
                yield cast(BinaryIO, stack.enter_context(archive.open(names[0])))
            elif compression == "xz":
                yield cast(BinaryIO, stack.enter_context(lzma.open(raw)))
            else:
                yield stack.enter_context(
                    io.BufferedReader(pa.CompressedInputStream(raw, compression), 1 << 20)
                )
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
        # Arrow's codecs raise a bare OSError with no errno.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise setu.FatalError(
            f"{path} is damaged, cut off or not {compression} ({error}); fetch it again, "
            "or correct its suffix"
        ) from error
