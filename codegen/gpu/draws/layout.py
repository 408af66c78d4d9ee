"""What the kernels of a draw and the code that launches them agree on.

A word is as wide as the result's items, so for float32 it is half of one output of the generator, the low half first.
Each thread has a chunk of words. All kernels take the same parameters: the halves of the generator's state and of its
increment, the number of blocks, the number of items, the bits of an offset and of a scale, the result, and the scratch.
"""

THREADS = 256  # in a block
CHUNK = 64  # words, each with a bit in a mask
BLOCK_WORDS = THREADS * CHUNK
MOST_BLOCKS = 1000
PARAMETERS = 10

# The scratch holds int64s: the report, a count of items for each block, and a record for each chunk.
REPORT = 3  # where the last chunk that is needed is entered, the items before it, and whether it is in doubt
RECORD = 3


def blocks_for(words: int) -> int:
    return min(-(-words // BLOCK_WORDS), MOST_BLOCKS)


def ziggurat_blocks(items: int) -> int:
    """Return the blocks for a ziggurat, which takes up to 1.034 words an item. Too few only cost another round."""
    return blocks_for(items + items // 25 + 8 * CHUNK)


def scratch_bytes(blocks: int) -> int:
    return 8 * (REPORT + MOST_BLOCKS + blocks * THREADS * RECORD)
