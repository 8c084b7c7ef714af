"""What a server lets a document reach."""

from collections.abc import Mapping, Sequence
from typing import Protocol


class Limits(Protocol):
    """What a document or connection may reach if it came from someone with no shell here.

    Each check raises `ConfigError`.
    """

    @property
    def environ(self) -> Mapping[str, str]: ...

    def check_path(self, location: str, schemes: Sequence[str] = ()) -> None:
        """A file, folder or glob; as a URL, an object store's, `file://` or one of `schemes`."""

    def check_program(self, program: str) -> None:
        """A name to look up on `PATH`, or a whole path."""

    def check_url(self, url: str) -> None:
        """The address of a database or service, which can name files and variables too."""
