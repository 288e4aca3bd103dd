"""Choosing a product's tile from its shape.

Nothing is timed at run time. Every tile fits the 99 KB of shared memory that all supported GPUs
give a thread block.
"""

from signbit.backends.cuda.layout import Shape, Tile, padded
from signbit.sizes import ceil_div

# Weight rows are padded to a multiple of this, so that no tile's last step reads past them.
DEEPEST = 256
ENOUGH_TILES = 128  # about one for each multiprocessor of a large GPU

# Each list goes from the tile that reuses its loads most to the one that spreads work furthest.
DEEP = [Tile(128, 128, 128, 4, 3), Tile(64, 64, 128, 4, 4), Tile(32, 64, 256, 4, 4)]
SHALLOW = [Tile(128, 128, 64, 4, 3), Tile(64, 64, 64, 4, 4)]
# Bytes that are not adjacent are gathered one by one, and padding needs a second accumulator.
GATHERED = [Tile(64, 128, 32, 4, 1), Tile(64, 64, 32, 4, 1)]
ALL = DEEP + SHALLOW + GATHERED


def choose(shape: Shape, positions: int) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    x = shape.operand
    if not x.is_channels_last or x.span % 16 or x.width % 16 or x.correction:
        candidates = GATHERED
    else:
        candidates = SHALLOW if x.span * shape.window.taps <= 384 else DEEP
    for tile in candidates[:-1]:
        fits = shape.bundle % tile.filters == padded(shape.filters) % tile.filters == 0
        if fits and count(shape, positions, tile) >= ENOUGH_TILES:
            return tile
    return candidates[-1]


def count(shape: Shape, positions: int, tile: Tile) -> int:
    """How many tiles cover the output."""
    pooled = tile.rows // shape.pool_taps_at_once
    return ceil_div(positions, pooled) * (padded(shape.filters) // tile.filters)
