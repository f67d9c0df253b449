"""The loop that all three tokenizers share: join the best neighbouring pair until none is left."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

Rank = Callable[[str, str], float | None]


def merge(word: str, rank: Rank) -> list[str]:
    """Join the characters of `word`, lowest rank first and leftmost among equals.

    A heap over a linked list keeps a word of a million characters as cheap, per character,
    as a short one.
    """
    size = len(word)
    # The symbol that starts at i is word[i:end[i]]; 0 marks one that its left neighbour took.
    end = list(range(1, size + 1))
    before = list(range(-1, size - 1))
    pairs = [
        (order, left, left + 2)
        for left in range(size - 1)
        if (order := rank(word[left], word[left + 1])) is not None
    ]
    heapify(pairs)
    while pairs:
        _, left, stop = heappop(pairs)
        right = end[left]
        if not 0 < right < stop or end[right] != stop:
            continue
        end[left], end[right] = stop, 0
        joined = word[left:stop]
        if left and (order := rank(word[before[left] : left], joined)) is not None:
            heappush(pairs, (order, before[left], stop))
        if stop < size:
            before[stop] = left
            if (order := rank(joined, word[stop : end[stop]])) is not None:
                heappush(pairs, (order, left, end[stop]))
    return [word[start:stop] for start, stop in enumerate(end) if stop]
