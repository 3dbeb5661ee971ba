"""Gives up on a call whose library cannot be told how long to wait."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Answer = TypeVar("Answer")


def within(seconds: float, service: str, call: Callable[[], Answer]) -> Answer:
    """Return what `call` returns, or raise a TimeoutError that names the service.

    A call that is given up goes on in the background, so it must only read.
    """
    answer: Future[Answer] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    # An executor's thread would keep the process from ending.
    threading.Thread(target=run, daemon=True).start()
    if not wait([answer], seconds).done:
        raise TimeoutError(f"{service} did not answer within {seconds} seconds")
    return answer.result()
