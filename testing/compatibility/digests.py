"""The digests that key stored state, written out apart from Setu's own code.

A fixture holds `@name@` in place of one that covers a database's name, or in 0.1.0 a path. If Setu
comes to work one out in another way, it no longer finds the fixture's state, nor a user's.
"""

import json
from hashlib import blake2b, sha256


def scope(origin, stream, target, place=None):
    text = json.dumps([origin, stream, target, place], sort_keys=True)
    return sha256(text.encode()).hexdigest()[:24]


def label(*parts):
    return sha256(repr(parts).encode()).hexdigest()[:24]


def fingerprint(files, **options):
    versions = files and [_version(file) for file in files]
    return sha256(repr((versions, sorted(options.items()))).encode()).hexdigest()[:32]


def arrival(file):
    return blake2b(repr(_version(file)).encode(), digest_size=10).hexdigest()


def _version(file):
    return str(file), f"{file.stat().st_size}-{file.stat().st_mtime_ns}", None
