"""The Triton kernels of inference.

A layer is a matrix product whose left operand is never built: row r is the window at one position
of one sample, gathered from the input as it is loaded. Column c is a filter. Sums stay in int32
registers, where they are pooled and compared, and only bits reach memory.

Every sum is at most the fan-in for bits, and 2^24 for bytes, so none overflows.
"""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-(2**30))  # below any sum


@triton.jit(do_not_specialize=["positions"])
def product(
    x: tl.tensor,
    out: tl.tensor,
    positions: tl.tensor,
    weights: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Convolve, max-pool, then store floats or signs at `positions` pooled positions.

    For floats, `first` holds what to add to the sums and `second` the scales and offsets to apply.
    For signs, `first` holds thresholds and `second` the bits to flip in each position's output.
    """
    COLUMNS: tl.constexpr = TILE.filters
    COLUMN_TILES: tl.constexpr = (SHAPE.filters + COLUMNS - 1) // COLUMNS
    TAPS: tl.constexpr = SHAPE.pool.taps
    AT_ONCE: tl.constexpr = SHAPE.pool_taps_at_once
    POOLED: tl.constexpr = TILE.rows // AT_ONCE
    first_position = tl.program_id(0) // COLUMN_TILES * POOLED
    first_filter = tl.program_id(0) % COLUMN_TILES * COLUMNS

    filters = first_filter + _channel_of(tl.arange(0, COLUMNS), SHAPE.packing)
    weights += filters.to(tl.int64) * SHAPE.depth
    first_byte = first_filter // SHAPE.bundle * SHAPE.operand.span

    best = tl.full((POOLED, COLUMNS), LOWEST, tl.int32)
    for first_tap in range(0, TAPS, AT_ONCE):
        position, tap = _interleaved(TILE.rows, AT_ONCE)
        sample, row, column, live = _pool_tap(
            first_position + position, first_tap + tap, positions, SHAPE
        )
        sums = _window_sums(x, weights, sample, row, column, live, first_byte, SHAPE, TILE)
        if SHAPE.pool.is_padded or TAPS % AT_ONCE != 0:
            sums = tl.where(live[:, None], sums, LOWEST)
        if AT_ONCE > 1:
            sums = _largest_of_taps(sums, AT_ONCE)
        best = tl.maximum(best, sums) if TAPS > AT_ONCE else sums

    position = first_position + tl.arange(0, POOLED)
    inside = position < positions
    if SHAPE.packing == 0:
        _store_floats(out, best, position, inside, filters, first, second, SHAPE.filters)
    else:
        reached = best >= tl.load(first + filters)[None, :]
        _store_signs(
            out, reached, position, inside, first_filter, second, SHAPE.filters, SHAPE.packing
        )


@triton.jit(do_not_specialize=["positions"])
def encode(
    x: tl.tensor,
    out: tl.tensor,
    positions: tl.tensor,
    thresholds: tl.tensor,
    flips: tl.tensor,
    X: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Compare numbers with thresholds and store the signs, 64 channels to a thread block."""
    COLUMN_TILES: tl.constexpr = (X.channels + 63) // 64
    position = tl.program_id(0) // COLUMN_TILES * ROWS + tl.arange(0, ROWS)
    first_channel = tl.program_id(0) % COLUMN_TILES * 64
    channels = first_channel + _channel_of(tl.arange(0, 64), X.packing)

    inside = position < positions
    x += (position // X.positions).to(tl.int64) * X.strides[0]
    x += (position % X.positions).to(tl.int64) * X.strides[2]
    offset = channels.to(tl.int64) * X.strides[1]
    values = tl.load(x[:, None] + offset, inside[:, None] & (channels < X.channels), 0)
    reached = values.to(tl.float32) >= tl.load(thresholds + channels)
    _store_signs(out, reached, position, inside, first_channel, flips, X.channels, X.packing)


@triton.jit
def _window_sums(
    x: tl.tensor,
    weights: tl.tensor,
    sample: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    live: tl.tensor,
    first_byte: tl.tensor,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Each filter's sum over the window of each output position."""
    ROWS: tl.constexpr = TILE.rows
    COLUMNS: tl.constexpr = TILE.filters
    X: tl.constexpr = SHAPE.operand
    WINDOW: tl.constexpr = SHAPE.window
    HEIGHT: tl.constexpr = X.plane[0]
    WIDTH: tl.constexpr = X.plane[1]
    USED: tl.constexpr = WINDOW.taps * X.span
    POSITION_STRIDE: tl.constexpr = X.width if X.is_channels_last else 1
    BYTE_STRIDE: tl.constexpr = 1 if X.is_channels_last else HEIGHT * WIDTH
    top = row * WINDOW.stride[0] - WINDOW.before[0]
    left = column * WINDOW.stride[1] - WINDOW.before[1]
    x += sample.to(tl.int64) * (HEIGHT * WIDTH * X.width)
    x += (top * WIDTH + left).to(tl.int64) * POSITION_STRIDE

    sums = tl.zeros((ROWS, COLUMNS), tl.int32)
    weights_inside = tl.zeros((ROWS, COLUMNS), tl.int32)
    for start in range(0, USED, TILE.depth):
        k = start + tl.arange(0, TILE.depth)
        tap = k // X.span
        byte = first_byte + k % X.span
        down = tap // WINDOW.size[1] * WINDOW.dilation[0]
        across = tap % WINDOW.size[1] * WINDOW.dilation[1]
        inside = live[:, None]
        if USED % TILE.depth != 0 or X.width % X.span != 0:
            inside &= ((k < USED) & (byte < X.width))[None, :]
        if WINDOW.is_padded:
            inside &= _within(top[:, None] + down[None, :], HEIGHT)
            inside &= _within(left[:, None] + across[None, :], WIDTH)
        offset = (down * WIDTH + across).to(tl.int64) * POSITION_STRIDE + byte * BYTE_STRIDE
        if X.fill < -1:
            # Triton 3.6 and 3.7 widen a load's fill of 0xAA to 0xFFFFFFAA, not 0xAAAAAAAA.
            a = tl.load(x[:, None] + offset[None, :], inside, 0)
            a = tl.where(inside, a, X.fill).to(tl.int8)
        else:
            a = tl.load(x[:, None] + offset[None, :], inside, X.fill)
        w = tl.load(weights[None, :] + k[:, None])
        if not X.is_bits:
            a = (a ^ 0x80).to(tl.int8, bitcast=True)  # x - 128, since `tl.dot` is signed
        sums = tl.dot(a, w, sums, out_dtype=tl.int32)
        if X.correction != 0:
            weights_inside = tl.dot(inside.to(tl.int8), w, weights_inside, out_dtype=tl.int32)

    if X.packing == 4:  # the products were counts of equal signs: see `Encoding`
        terms = tl.full((ROWS,), X.terms * WINDOW.taps, tl.int32)
        if WINDOW.is_padded and X.fill == 0:
            terms = X.terms * _taps_within(top, WINDOW.size[0], WINDOW.dilation[0], HEIGHT)
            terms *= _taps_within(left, WINDOW.size[1], WINDOW.dilation[1], WIDTH)
        sums = 2 * sums - terms[:, None]
    return X.scale * sums + X.correction * weights_inside


@triton.jit
def _within(index: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    return index.to(tl.uint32) < LENGTH


@triton.jit
def _taps_within(
    start: tl.tensor, SIZE: tl.constexpr, STEP: tl.constexpr, LENGTH: tl.constexpr
) -> tl.tensor:
    count = tl.zeros_like(start)
    for tap in range(SIZE):
        count += _within(start + tap * STEP, LENGTH).to(tl.int32)
    return count


@triton.jit
def _pool_tap(
    position: tl.tensor, tap: tl.tensor, positions: tl.tensor, SHAPE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The sample, row and column of the sum under one tap of a pool, and whether it exists."""
    POOL: tl.constexpr = SHAPE.pool
    HEIGHT: tl.constexpr = SHAPE.pooled_plane[0]
    WIDTH: tl.constexpr = SHAPE.pooled_plane[1]
    row = position // WIDTH % HEIGHT * POOL.stride[0] + tap // POOL.size[1] * POOL.dilation[0]
    column = position % WIDTH * POOL.stride[1] + tap % POOL.size[1] * POOL.dilation[1]
    row -= POOL.before[0]
    column -= POOL.before[1]
    live = (position < positions) & (tap < POOL.taps)
    if POOL.is_padded:
        live &= _within(row, SHAPE.plane[0]) & _within(column, SHAPE.plane[1])
    return position // (HEIGHT * WIDTH), row, column, live


@triton.jit
def _interleaved(ROWS: tl.constexpr, TAPS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The pooled position and the pool's tap that each row of a tile stands for.

    Tensor cores leave rows r and r + 8, and the same two of the tile's other half, in one thread.
    Those become one pool window, so pooling needs no exchange between threads.
    """
    row = tl.arange(0, ROWS)
    if TAPS == 1:
        position, tap = row, tl.zeros_like(row)
    else:
        HALF: tl.constexpr = ROWS * 2 // TAPS
        position, tap = row % HALF // 16 * 8 + row % 8, row // HALF * 2 + row // 8 % 2
    return position, tap


@triton.jit
def _largest_of_taps(sums: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    """Undo `_interleaved`."""
    ROWS: tl.constexpr = sums.shape[0] // TAPS
    COLUMNS: tl.constexpr = sums.shape[1]
    windows = tl.reshape(sums, (TAPS // 2, ROWS // 8, 2, 8, COLUMNS))
    return tl.reshape(tl.max(tl.max(windows, 2), 0), (ROWS, COLUMNS))


@triton.jit
def _channel_of(column: tl.tensor, PACKING: tl.constexpr) -> tl.tensor:
    """The channel that each column of a tile stands for.

    Of every 8 columns, tensor cores leave 2 in each of 4 threads. For pairs, this order gives a
    thread 16 channels in a row, which is one whole word of output.
    """
    if PACKING == 4:
        column = column // 64 * 64 + column // 2 % 4 * 16 + column // 8 % 8 * 2 + column % 2
    return column


@triton.jit
def _store_signs(
    out: tl.tensor,
    reached: tl.tensor,
    position: tl.tensor,
    inside: tl.tensor,
    first: tl.tensor,
    flips: tl.tensor,
    CHANNELS: tl.constexpr,
    PACKING: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = reached.shape[0]
    COLUMNS: tl.constexpr = reached.shape[1]
    WIDTH: tl.constexpr = (CHANNELS + 63) // 64 * 64
    if PACKING == 1:
        signs = tl.where(reached, 1, -1).to(tl.int8)
        index = first + tl.arange(0, COLUMNS)
        start = position.to(tl.int64) * WIDTH
    else:
        # A pair is 0b10 for -1, and one less for +1.
        plus = tl.reshape(reached, (ROWS, COLUMNS // 64, 8, 4, 2))
        shift = 4 * tl.arange(0, 8)[:, None, None] + 2 * tl.arange(0, 2)[None, None, :]
        plus = tl.sum(tl.sum(tl.where(plus, (1 << shift)[None, None], 0), 4), 2)
        signs = ~0x55555555 - tl.reshape(plus, (ROWS, COLUMNS // 16))
        index = first // 16 + tl.arange(0, COLUMNS // 16)
        start = position.to(tl.int64) * (WIDTH // 16)
        out = out.to(tl.pointer_type(tl.int32))
        flips = flips.to(tl.pointer_type(tl.int32))
    signs ^= tl.load(flips + index)[None, :]
    tl.store(out + start[:, None] + index[None, :], signs, inside[:, None])


@triton.jit
def _store_floats(
    out: tl.tensor,
    sums: tl.tensor,
    position: tl.tensor,
    inside: tl.tensor,
    filters: tl.tensor,
    biases: tl.tensor,
    affine: tl.tensor,
    FILTERS: tl.constexpr,
) -> None:
    values = (sums + tl.load(biases + filters)[None, :]).to(tl.float32)
    values *= tl.load(affine + 2 * filters)[None, :]
    values += tl.load(affine + 2 * filters + 1)[None, :]
    tl.store(
        out + position.to(tl.int64)[:, None] * FILTERS + filters[None, :],
        values,
        inside[:, None] & (filters < FILTERS)[None, :],
    )
