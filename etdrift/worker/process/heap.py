"""Makes the order of new objects in memory unpredictable.

Address randomization moves the whole heap and keeps the order within it, so code that sorts by `id`
or iterates over a set of nodes would give every rebuild the same answer.
"""

import random

# Python serves objects up to this size from pools, one pool per multiple of 16 bytes.
_LARGEST_POOLED_BYTES = 512
_HOLES_PER_SIZE = 4000


def scatter_heap() -> list[object]:
    """Leaves holes of every size, in random order. They last while the result is kept."""
    empty = b"".__sizeof__()
    blocks: list[object] = []
    for size in range(48, _LARGEST_POOLED_BYTES + 1, 16):
        blocks += [bytes(size - empty) for _ in range(2 * _HOLES_PER_SIZE)]
    random.Random().shuffle(blocks)
    del blocks[len(blocks) // 2 :]
    return blocks
