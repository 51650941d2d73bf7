"""Work that runs ahead of its consumer, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, repeat, takewhile


def map_ahead[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    is_quick: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Result]:
    """Like `Executor.map`, which would start on all items at once. Quick items are not worth handing to a thread."""
    pending: deque[Callable[[], Result]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="ahead") as pool:
        for item in items:
            pending.append(partial(function, item) if is_quick(item) else pool.submit(function, item).result)
            if len(pending) >= 2 * threads:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()


def one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next item while the last one is used."""

    def following(_: None) -> list[Item]:
        return list(islice(items, 1))

    return chain.from_iterable(takewhile(bool, map_ahead(following, repeat(None), threads=1)))
