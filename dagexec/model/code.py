"""What a run on a fleet records about its code."""

from msgspec import Struct

PARTIAL = "~"
"""Starts the fingerprint of a worker that serves only some of a run's packages."""


class RunCode(Struct, frozen=True, omit_defaults=True):
    """The caller's code, as it was when the run was started or last retried."""

    folder: str = ""
    """The workflow's folder on the caller's machine."""
    path: tuple[str, ...] = ()
    """The folders inside it that the caller imported from, relative to it."""
    packages: tuple[str, ...] = ()
    """The top-level packages and modules that its tasks call."""
    modules: tuple[str, ...] = ()
    """Those, and the caller's own others that they import. Fingerprints cover these."""
    fingerprint: str = ""
    """Empty if the caller does not have the code."""
    snapshot: str = ""
    """If the code is shipped, the digest of its archive."""
    size: int = 0
    """Of that archive, in bytes."""
    is_in_storage: bool = False
    is_registered: bool = False
    """It is a registered workflow's, so all runs share one copy in storage."""
    archive: bytes = b""
    """The archive itself, until it has been sent."""
