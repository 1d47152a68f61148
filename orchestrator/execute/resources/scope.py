"""Open each resource once within its scope, and close it when that ends."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Lifetime(Enum):
    RUN = auto()
    # Until the last of the specs that share it is done.
    GROUP = auto()
    # The passes of one variant that run one after another.
    TRIAL = auto()
    PASS = auto()


class Resource(Struct, Generic[T], frozen=True):
    lifetime: Lifetime
    # Within one scope, equal keys share one instance. It starts with the name of the kind.
    key: tuple[object, ...]
    # It gets what it needs from the scope, so that is opened before it and closed after it.
    open: Callable[["ResourceScope"], AbstractContextManager[T]]


class ResourceScope:
    """The open resources of one run, trial or pass. Safe to share between threads."""

    def __init__(self, lifetime: Lifetime, outer: "ResourceScope | None" = None) -> None:
        self._scopes: dict[Lifetime, ResourceScope] = {**(outer._scopes if outer else {}), lifetime: self}
        self._lock = threading.Lock()
        self._instances: dict[Hashable, Future[Any]] = {}
        # In the order in which they finished opening.
        self._closers: dict[Hashable, ExitStack] = {}

    def get(self, resource: Resource[T]) -> T:
        """Whoever asks first opens it. A failure to open is raised to all who ask, with no second try."""
        scope = self._scopes[resource.lifetime]
        ours: Future[T] = Future()
        with scope._lock:
            instance: Future[T] = scope._instances.setdefault(resource.key, ours)
        if instance is ours:
            try:
                closer = ExitStack()
                opened = closer.enter_context(resource.open(scope))
                scope._closers[resource.key] = closer
                ours.set_result(opened)
            except BaseException as error:
                ours.set_exception(error)
        return instance.result()

    def once(self, key: tuple[object, ...], make: Callable[[], T]) -> T:
        """A value that needs no closing, made once for the run."""
        return self.get(Resource(Lifetime.RUN, key, lambda _: nullcontext(make())))

    def find(self, resource: Resource[T]) -> T | None:
        """Its instance, if it is open."""
        return self.get(resource) if resource.key in self._scopes[resource.lifetime]._closers else None

    def discard(self, resource: Resource[Any]) -> None:
        """Close one that is spent, so that the next `get` opens it afresh. Nobody may be using it."""
        scope = self._scopes[resource.lifetime]
        scope._instances.pop(resource.key, None)
        if closer := scope._closers.pop(resource.key, None):
            closer.close()

    def close(self) -> None:
        """Close all, the latest first, even if one of them fails."""
        with ExitStack() as closing:
            for closer in self._closers.values():
                closing.callback(closer.close)
            self._closers.clear()
            self._instances.clear()
