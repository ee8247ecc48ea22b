"""What stands in a task's key for a value that it is given: its content, and its classes."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from dagexec.model import trees
from dagexec.model.events import CacheEntry
from dagexec.model.refs import Held, Ref
from dagexec.records.cache import LookUp, look_up_all
from dagexec.runtime.arguments import return_types
from dagexec.runtime.cache.files import digest_of
from dagexec.runtime.cache.fingerprint import code_within, fingerprint
from dagexec.runtime.data import reading
from dagexec.runtime.data.codecs import codec_named
from dagexec.runtime.functions import loaded_function
from dagexec.runtime.host import Host
from dagexec.scheduler.inputs import InputSource

_CONTENTS_SECONDS = 7 * 86400.0


class InputDigests:
    """Digests one run's values, each once.

    An object keeps its key when a hit copies it into another run. So its digest is cached too,
    and a task whose input came from the cache need not even download that.
    """

    def __init__(self, host: Host, look_up: LookUp, folder: str) -> None:
        self._host, self._look_up, self._folder = host, look_up, folder
        self._known: dict[tuple[str | bytes, bool], bytes] = {}
        self._new_entries: list[CacheEntry] = []

    def of(self, ref: Ref, source: InputSource | None, *, for_function: bool) -> bytes | None:
        """Return a short form of a value. A function's depends on the code that comes with it."""
        if ref is None or (type(ref) is bytes and not trees.is_tree(ref)):
            return ref
        if type(ref) not in (str, bytes):
            return self._digest(ref, source, for_function)
        if (ref, for_function) not in self._known:
            self._known[ref, for_function] = self._digest(ref, source, for_function)
        return self._known[ref, for_function]

    def take_entries(self) -> list[CacheEntry]:
        """Hand over the digests of the objects that had to be read."""
        entries, self._new_entries = self._new_entries, []
        return entries

    def _digest(self, ref: Ref, source: InputSource | None, for_function: bool) -> bytes:
        """Return the digest of a value. It starts with a byte that no JSON does."""
        loaded = reading.load(ref, self._host.objects)
        if isinstance(loaded, Held):
            return b"\0" + fingerprint(loaded.value, self._folder)
        if not trees.is_tree(loaded):
            return b"\0" + sha256(loaded).digest()
        contents = self._contents(list(set(trees.stored_in(loaded))))
        digest = sha256(trees.with_stored(loaded, contents.__getitem__))
        if for_function and trees.names_a_class(loaded):
            if source:
                return_types(source, self._host)  # Their modules define the classes.
            digest.update(fingerprint(list(self._code(trees.parse(loaded))), self._folder))
        return b"\0" + digest.digest()

    def _contents(self, objects: list[str]) -> dict[str, str]:
        names = [b"contents of " + each.encode() for each in objects]
        found = {}
        for key, name, digest in zip(
            objects, names, look_up_all(self._look_up, names), strict=True
        ):
            if digest is None:
                digest = digest_of(self._host.objects.path(key))
                self._new_entries.append(CacheEntry(name, digest, _CONTENTS_SECONDS))
            found[key] = digest.hex()
        return found

    def _code(self, tree: trees.Tree) -> Iterator[Any]:
        """Yield the classes and functions that a tree only names."""
        if isinstance(tree, trees.Branch):
            yield tree.type_name and loaded_function(tree.type_name)
            for part in (*tree.keys, *tree.parts):
                yield from self._code(part)
        elif isinstance(tree, trees.Leaf) and tree.format == trees.TYPED:
            yield loaded_function(tree.detail)
        elif isinstance(tree, trees.Leaf) and tree.format == "codec":
            yield codec_named(tree.detail).read
            yield from code_within(reading.read(trees.dump(tree), Any, self._host.objects))
        elif isinstance(tree, trees.Leaf) and tree.extra:
            yield from self._code(tree.extra)
