"""Running calls on a user's executor, whose workers may die."""

import concurrent.futures as futures
import pickle
import time
import uuid
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from nasjax.calling import Called, call_anew, call_within, share_the_gpu
from nasjax.errors import InputError

#: How long a wait may last before the host loop looks for a signal.
_PATIENCE, _POLL = 0.5, 0.02
#: What an executor raises when it cannot send the function or its result.
_UNSENDABLE = (pickle.PickleError, AttributeError, ImportError, TypeError)


class Workers:
    """An executor that it was given stays the user's. One that it made, it shuts down."""

    def __init__(self, executor: Any) -> None:
        is_maker = isinstance(executor, type) or not hasattr(executor, "submit")
        self._given: Any = None if is_maker else executor
        self._make = executor if is_maker else _maker_like(executor)
        self._own: Any = None
        if executor is not None:
            # Workers inherit this, and may start JAX as they import the function.
            share_the_gpu()

    def close(self) -> None:
        if hasattr(self._own, "shutdown"):
            self._own.shutdown(wait=False)
        self._own = None

    def results(self, calls: Mapping[Hashable, tuple[Any, ...]]) -> Iterator[tuple[Any, Called] | None]:
        """Each call's key and result as it ends, and None now and then while none does."""
        if self._given is None and self._make is None:
            yield from ((key, call_within(*arguments)) for key, arguments in calls.items())
            return
        lost: dict[Hashable, BaseException] = {}
        yield from self._together(calls, lost)
        # A dead worker takes other trials with it. To find the one that killed it, they run one at a time.
        for key in lost:
            # Twice, since a cluster may hand a call to a worker that is still dying.
            for _ in range(2):
                again: dict[Hashable, BaseException] = {}
                yield from self._together({key: calls[key]}, again)
                if not again:
                    break
            else:
                self._require_working(calls[key])
                yield key, Called(failure=f"Its worker died ({type(again[key]).__name__}).")

    def _require_working(self, arguments: tuple[Any, ...]) -> None:
        """If workers die merely of receiving a call, no trial is to blame."""
        for _ in range(2):
            try:
                error = _result(self._executor().submit(len, (uuid.uuid4().hex, *arguments)))
            except futures.BrokenExecutor:
                break
            if not isinstance(error, Exception):
                return
        raise InputError(
            "The executor's workers die before they call the function. Define it in a module that they can import,"
            " and start the search under `if __name__ == '__main__':`."
        )

    def _executor(self) -> Any:
        if self._given is None and self._own is None:
            self._own = self._make()
        return self._own if self._given is None else self._given

    def _together(
        self, calls: Mapping[Hashable, Any], lost: dict[Hashable, BaseException]
    ) -> Iterator[tuple[Any, Called] | None]:
        running = {}
        try:
            for key, arguments in calls.items():
                try:
                    running[key] = self._executor().submit(call_anew, uuid.uuid4().hex, *arguments)
                except futures.BrokenExecutor as error:
                    lost[key] = error
            while running:
                for key in _ended(running):
                    if isinstance(result := _result(running.pop(key)), Called):
                        yield key, result
                    else:
                        lost[key] = result
                yield None
        finally:
            for future in running.values():
                future.cancel()
        if any(isinstance(error, futures.BrokenExecutor) for error in lost.values()):
            if self._make is None:
                raise InputError(
                    "A worker died, and broke the executor. Give a function that makes one, and run again."
                )
            self.close()
            self._given = None


def _maker_like(executor: Any) -> Any:
    """The standard library's pool of processes is of no use once a worker has died, and has no way to be renewed."""
    if type(executor) is not futures.ProcessPoolExecutor:
        return None
    own = vars(executor)
    return lambda: futures.ProcessPoolExecutor(
        own["_max_workers"], own["_mp_context"], own["_initializer"], own["_initargs"]
    )


def _ended(running: Mapping[Hashable, Any]) -> list[Hashable]:
    if all(isinstance(future, futures.Future) for future in running.values()):
        futures.wait(running.values(), _PATIENCE, futures.FIRST_COMPLETED)
    else:
        # The jobs of a cluster's executor are often only like futures.
        time.sleep(_POLL)
    return [key for key, future in running.items() if future.done()]


def _result(future: Any) -> Called | Exception:
    """The function's own exceptions come back as values, so any that is raised here is the executor's."""
    try:
        return future.result()
    except futures.CancelledError:
        raise
    except _UNSENDABLE as error:
        raise InputError(
            f"The executor cannot send the function or its result: {error}. Define it at the top level of a module."
        ) from error
    except Exception as error:
        return error
