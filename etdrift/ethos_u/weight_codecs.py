"""The two formats of compressed weights.

Vela's wheel has a decoder for the standard one, but it ends the process on a stream that is cut short.
"""

from dataclasses import dataclass, field

import numpy as np

from etdrift.ethos_u.errors import DamagedStream
from etdrift.ethos_u.memory import Array

_NO_ZERO_RUNS, _END_OF_STREAM = 6, 7  # in place of the zero runs' divisor
_UNCOMPRESSED = 7  # in place of the weights' divisor
_CHUNK_SYMBOLS = 12
_LARGEST_INDEX = 511
_FAST_HEADER_BYTES = 32


class _Bits:
    """Read from the low end of each byte."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0
        self.end = 8 * len(data)
        self._words: Array = np.ndarray((len(data) + 1,), "<u4", data + bytes(4), 0, (1,))

    def move_to(self, position: int) -> None:
        if position > self.end:
            raise DamagedStream("the weights end in the middle of a slice")
        self.position = position

    def take(self, count: int) -> int:
        start = self.position
        self.move_to(start + count)
        return int(self._words[start >> 3]) >> (start & 7) & (1 << count) - 1

    def runs(self, starts: list[int], counts: list[int], width: int) -> Array:
        """All fields of several runs, each of `count` fields from its start."""
        lengths = np.array(counts)
        origins = np.array(starts) - (np.cumsum(lengths) - lengths) * width
        positions = np.repeat(origins, lengths) + np.arange(lengths.sum()) * width
        return np.asarray(self._words[positions >> 3] >> (positions & 7) & (1 << width) - 1)


@dataclass(frozen=True)
class _Palette:
    values: Array  # by index: the palette's own entries, then values that count up from an offset
    index_bits: int  # when uncompressed
    zero_runs: bool


@dataclass
class _Symbols:
    """A slice's weight indices, or its zero runs: Golomb-Rice codes whose parts are spread over chunks."""

    count: int
    remainder_bits: int
    unary: list[int] = field(default_factory=list)
    remainder_starts: list[int] = field(default_factory=list)
    remainder_counts: list[int] = field(default_factory=list)

    def values(self, bits: _Bits, steps: Array, ends: Array) -> Array:
        """A quotient is the sum of the steps up to the next end."""
        quotients = np.diff(np.cumsum(steps)[ends.ravel()][: self.count], prepend=0)
        return np.asarray(quotients << self.remainder_bits | self.remainders(bits))

    def remainders(self, bits: _Bits) -> Array:
        return bits.runs(self.remainder_starts, self.remainder_counts, self.remainder_bits)


def decode_standard(data: bytes, count: int) -> Array:
    """Slices of Golomb-Rice codes, with a palette and runs of zeros."""
    bits = _Bits(data)
    weights = np.zeros(count, np.int16)
    filled = 0
    palette: _Palette | None = None
    while bits.end - bits.position >= 3:
        zero_divisor = bits.take(3)
        if zero_divisor == _END_OF_STREAM:
            bits.move_to(bits.position + -bits.position % 8)
            palette = None
            continue
        length, divisor, truncated, new_palette = bits.take(15) + 1, bits.take(3), bits.take(1), bits.take(1)
        zero_runs = zero_divisor != _NO_ZERO_RUNS
        if new_palette:
            palette = _read_palette(bits, zero_runs)
        if palette is None or palette.zero_runs != zero_runs or zero_divisor in (4, 5) or divisor == 6:
            raise DamagedStream("a slice of the weights has an invalid header")
        compressed = divisor != _UNCOMPRESSED
        indices = _Symbols(length, divisor if compressed else palette.index_bits)
        zeros = _Symbols(length + new_palette if zero_runs else 0, zero_divisor)
        _walk_chunks(bits, indices, zeros, compressed, bool(truncated))
        found = _indices(bits, indices, bool(truncated)) if compressed else indices.remainders(bits)
        runs = _zero_runs(bits, zeros) if zero_runs else np.zeros(length, np.int64)
        if len(runs) > length:  # a new palette's slice begins with a run
            filled, runs = filled + int(runs[0]), runs[1:]
        positions = filled + np.arange(length) + np.cumsum(runs) - runs
        filled += length + int(runs.sum())
        if filled > count:
            raise DamagedStream(f"the weight stream holds more than the {count} weights that are needed")
        if found.max() > _LARGEST_INDEX:
            raise DamagedStream("a weight has more than 9 bits")
        weights[positions] = palette.values[found]
    if filled < count:
        raise DamagedStream(f"the weight stream holds {filled} weights, and {count} are needed")
    return weights


def _read_palette(bits: _Bits, zero_runs: bool) -> _Palette:
    direct_offset, size_m1, entry_bits = bits.take(5), bits.take(5), bits.take(3) + 2
    entries = [bits.take(entry_bits) for _ in range(size_m1 + 1 if size_m1 else 0)]
    folded = np.concatenate([np.array(entries, np.int64), direct_offset + np.arange(_LARGEST_INDEX + 1)])
    return _Palette(_unfold(folded), size_m1.bit_length() or entry_bits, zero_runs)


def _unfold(folded: Array) -> Array:
    """The sign is in the lowest bit."""
    return np.where(folded & 1, -(folded >> 1), folded >> 1).astype(np.int16)


def _zero_unary_bits(zeros: _Symbols) -> int:
    return 12 if zeros.remainder_bits < 3 else 8


def _walk_chunks(bits: _Bits, indices: _Symbols, zeros: _Symbols, compressed: bool, truncated: bool) -> None:
    """Finds where each chunk's fields lie: the one part that cannot be done for all chunks at once.

    A chunk has unary codes for some indices and some zero runs, then the remainders of the chunk before.
    Whichever of the two kinds is ahead sits a chunk out.
    """
    data, position = bits.data, bits.position
    per_chunk = _CHUNK_SYMBOLS if compressed or indices.remainder_bits <= 5 else 8
    zero_bits = _zero_unary_bits(zeros)
    indices_seen = zeros_seen = indices_owed = zeros_owed = 0
    while position <= bits.end:
        lead = indices_seen - zeros_seen
        has_indices = indices_seen < indices.count and (lead < 8 or not zeros.count)
        has_zeros = zeros_seen < zeros.count and lead >= 0
        window = int.from_bytes(data[position >> 3 : (position >> 3) + 6], "little") >> (position & 7)
        new_indices = new_zeros = first = 0
        if has_indices and compressed:
            first = window & 0xFFF
            window >>= _CHUNK_SYMBOLS
            position += _CHUNK_SYMBOLS
        if has_zeros:
            unary = window & (1 << zero_bits) - 1
            window >>= zero_bits
            position += zero_bits
            zeros.unary.append(unary)
            new_zeros = min(zero_bits - unary.bit_count(), zeros.count - zeros_seen)
        if has_indices:
            second_bits = first.bit_count()
            second = window & (1 << second_bits) - 1
            position += second_bits
            indices.unary.append(second << _CHUNK_SYMBOLS | first)
            new_indices = min(
                per_chunk - (0 if truncated else second.bit_count()), indices.count - indices_seen
            )
        if indices_owed:
            indices.remainder_starts.append(position)
            indices.remainder_counts.append(indices_owed)
            position += indices_owed * indices.remainder_bits
        if zeros_owed:
            zeros.remainder_starts.append(position)
            zeros.remainder_counts.append(zeros_owed)
            position += zeros_owed * zeros.remainder_bits
        if not has_indices and not has_zeros:
            break
        indices_owed, zeros_owed = new_indices, new_zeros
        indices_seen += new_indices
        zeros_seen += new_zeros
    bits.move_to(position)


def _indices(bits: _Bits, indices: _Symbols, truncated: bool) -> Array:
    """Each set bit of a chunk's first field has a bit in the second, and together they step by 0, 1 or 2."""
    unary = np.array(indices.unary, np.int32)[:, None]
    first = unary >> np.arange(_CHUNK_SYMBOLS, dtype=np.int32) & 1
    second = unary >> (_CHUNK_SYMBOLS - 1 + np.cumsum(first, axis=1, dtype=np.int32)) & first
    return indices.values(bits, first + second, (second == 0) | truncated)


def _zero_runs(bits: _Bits, zeros: _Symbols) -> Array:
    steps = np.array(zeros.unary)[:, None] >> np.arange(_zero_unary_bits(zeros)) & 1
    return zeros.values(bits, steps, steps == 0)


def decode_fast(data: bytes, count: int) -> Array:
    """The U85's other format: a header, then plain bytes, or 2- or 4-bit indices into the header's table."""
    header = int.from_bytes(data[:_FAST_HEADER_BYTES], "little")
    width = 8 if header & 1 else 2 if header & 2 else 4
    needed = _FAST_HEADER_BYTES + 32 * -(-count * width // 256)
    if len(data) != needed:
        raise DamagedStream(f"the weight stream has {len(data)} bytes, and {count} weights take {needed}")
    body = np.frombuffer(data, np.uint8, offset=_FAST_HEADER_BYTES)
    if width == 8:
        offset = int.from_bytes(data[13:14], "little", signed=True)
        return body[:count].view(np.int8).astype(np.int16) - offset
    table = _unfold(np.array([header >> 112 + 9 * entry & 511 for entry in range(16)]))
    indices = body[:, None] >> np.arange(0, 8, width, dtype=np.uint8) & (1 << width) - 1
    return np.asarray(table[indices.ravel()[:count]])
