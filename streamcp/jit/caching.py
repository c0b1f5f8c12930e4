"""Compiled code on disk. A cache that is absent, read-only or damaged costs only the time to compile."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from numba.core import caching, config
from numba.core.runtime import rtsys

from streamcp.jit.portable import FAMILY, can_run_family


def _folders(function: Callable[..., Any]) -> tuple[list[str], bool]:
    """Numba's usual places, up to the first that can be written, and whether the last one can."""
    kinds = [caching.UserProvidedCacheLocator] if config.CACHE_DIR else []
    kinds.append(caching.InTreeCacheLocator)
    kinds += [caching.UserWideCacheLocator] if os.path.expanduser("~") != "~" else []
    folders = []
    for kind in kinds:
        place = kind(function, function.__code__.co_filename)
        folders.append(place.get_cache_path())
        with suppress(OSError):
            place.ensure_cache_path()
            return folders, True
    return folders, False


def is_cache_writable() -> bool:
    return _folders(is_cache_writable)[1]


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A function's entries in one folder. Unpickling a damaged file may raise anything."""

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        with suppress(Exception):
            return super()._load_data(name)
        return None


class _Unchecked(caching.InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """Numba refuses to import a function whose cache it could not write."""


class _Naming(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Unchecked,)


class PortableCache(caching.FunctionCache):  # type: ignore[misc]
    """Takes the family's code where it has none for this very processor."""

    _impl_class = _Naming

    @cached_property
    def _places(self) -> list[_Files]:
        stamp = self._impl.locator.get_source_stamp()
        return [_Files(folder, self._impl.filename_base, stamp) for folder in _folders(self._py_func)[0]]

    def has_entries(self) -> bool:
        return any(files._load_index() for files in self._places)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first spends half a second on importing all that compiling could need."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None

    def _load_overload(self, signature: Any, context: Any) -> Any:
        own = self._index_key(signature, context.codegen())
        _, (triple, _, features), hashes = own
        keys = [own, (signature, (triple, FAMILY, ""), hashes)] if can_run_family(features) else [own]
        found = next(filter(None, (files.load(key) for key in keys for files in self._places)), None)
        return found and self._impl.rebuild(context, found)

    def _save_overload(self, signature: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            with suppress(OSError):
                self._places[-1].save(self._index_key(signature, data.codegen), self._impl.reduce(data))
