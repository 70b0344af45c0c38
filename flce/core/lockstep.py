"""Independent tasks that share their waits.

An exchange with remote clients takes seconds, however little it carries, and starting a training takes longer
than training a few small models. So a valuation's seeds and folds each run in a thread of their own, and
whenever all of them wait, their questions are answered together. Only one thread runs at a time.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")


class _Stopped(BaseException):
    """Ends a task because another one failed. Handlers of ordinary errors must not catch it."""


@dataclass
class _Waiting:
    question: Any
    watched: tuple[list[Exception], ...]
    """The errors of the tasks that were started with its task, and with each task above that."""
    woken: threading.Condition
    answer: Any = None
    is_done: bool = False


class Lockstep(Generic[Asked, Answer]):
    def __init__(self, answer_all: Callable[[list[Asked]], list[Answer]]) -> None:
        """`answer_all` is only ever called in the thread that started the tasks, where Ctrl-C reaches it."""
        self._answer_all = answer_all
        self._turn = threading.RLock()
        self._all_wait = threading.Condition(self._turn)
        self._thread = threading.local()
        self._waiting: list[_Waiting] = []
        self._running = 0
        """The tasks that wait neither for an answer nor for tasks of their own."""
        self._error: BaseException | None = None

    def ask(self, question: Asked) -> Answer:
        if not self._in_task:
            return self._answer_all([question])[0]
        waiting = _Waiting(question, self._thread.watched, threading.Condition(self._turn))
        self._waiting.append(waiting)
        self._pause()
        waiting.woken.wait_for(lambda: waiting.is_done)
        if self._must_stop:
            raise _Stopped
        answer: Answer = waiting.answer
        return answer

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return the tasks' results. The first error ends them all, and is raised here.

        A task may start tasks of its own, and may catch their error.
        """
        results: dict[int, Any] = {}
        is_nested, all_ended = self._in_task, threading.Condition(self._turn)
        errors: list[Exception] = []
        watched = (*getattr(self._thread, "watched", ()), errors)

        def run(place: int) -> None:
            with self._turn:
                self._thread.watched, result = watched, None
                try:
                    result = None if self._must_stop else tasks[place]()
                except _Stopped:
                    pass
                except BaseException as error:
                    if is_nested and isinstance(error, Exception):
                        errors.append(error)
                    else:
                        self._error = self._error or error
                results[place] = result
                if is_nested and len(results) == len(tasks):  # It hands its turn to the one that started it.
                    all_ended.notify()
                else:
                    self._pause()

        with self._turn:
            if tasks:
                self._running += len(tasks) - is_nested
            for place in range(len(tasks)):
                threading.Thread(target=run, args=(place,), daemon=True).start()
            if is_nested:
                all_ended.wait_for(lambda: len(results) == len(tasks))
                if self._must_stop:
                    raise _Stopped
                if errors:
                    raise errors[0]
            else:
                self._serve()
        return [results[place] for place in range(len(tasks))]

    @property
    def _in_task(self) -> bool:
        return hasattr(self._thread, "watched")

    @property
    def _must_stop(self) -> bool:
        """Whether a task has failed that was started with this one, or with one above it."""
        return self._error is not None or any(self._thread.watched)

    def _pause(self) -> None:
        self._running -= 1
        if not self._running:
            self._all_wait.notify()

    def _serve(self) -> None:
        while self._running or self._waiting:
            try:
                self._all_wait.wait_for(lambda: not self._running)
                if stopped := [waiting for waiting in self._waiting if any(waiting.watched)]:
                    self._release(stopped)  # They go first, since their error may end the others too.
                    continue
                if self._waiting and not self._error:
                    answers = self._answer_all([waiting.question for waiting in self._waiting])
                    for waiting, answer in zip(self._waiting, answers, strict=True):
                        waiting.answer = answer
            except BaseException as error:
                self._error = self._error or error
            self._release(self._waiting)
        failure, self._error = self._error, None
        if failure:
            raise failure

    def _release(self, released: list[_Waiting]) -> None:
        for waiting in released:
            waiting.is_done = True
            waiting.woken.notify()
        self._running += len(released)
        self._waiting = [waiting for waiting in self._waiting if not waiting.is_done]
