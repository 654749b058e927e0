"""Working ahead on threads. OpenCV releases the GIL, and worker processes would each claim the GPU."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

CORES = os.process_cpu_count() or 1


def map_ahead[T, R](function: Callable[[T], R], items: Iterable[T], ahead: int, threads: int = CORES) -> Generator[R]:
    """`map`, in order, with at most `ahead` results waiting, so that memory stays bounded."""
    pool = ThreadPoolExecutor(threads)
    waiting: collections.deque[Future[R]] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
