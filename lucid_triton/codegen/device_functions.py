"""Triton functions that generated kernels call. A module carries its own copy of each one that it uses."""

# The source is the same under every Triton, which is what lets a tuning table outlive an upgrade.
CONSTANTS = {
    "HAS_PTX": "tl.constexpr(not (torch.version.hip or triton.knobs.runtime.interpret))",
    "SWAPPED": 'tl.constexpr(triton.__version__.startswith("3.6."))',
}

FUNCTIONS = {
    "by_thread": '''
def by_thread(tile):
    """Puts the threads of a [step, thread, lane] tile where the compiler wants them, which in Triton 3.6 is first."""
    if SWAPPED:
        tile = tl.permute(tile, (1, 0, 2) if len(tile.shape) == 3 else (2, 1, 0, 3))
    return tile
''',
    "opaque": '''
def opaque(number, MOVE: tl.constexpr):
    """The same number, through an instruction whose text is its own, so that no two branches look alike."""
    if HAS_PTX:
        number = tl.inline_asm_elementwise(MOVE, "=r,r", [number], tl.int32, False, 1)
    return number
''',
    "divide": '''
def divide(n, magic, shift):
    """`n // d` for `0 <= n < 2**31` and `d > 1`, from `d`'s magic number and shift: a fifth of the cost of `//`."""
    return (tl.umulhi(n.to(tl.uint32), tl.cast(magic, tl.uint32)) >> shift).to(tl.int32)
''',
    "divide_small": '''
def divide_small(n, magic):
    """`n // d` for `0 <= n * d < 2**32` and `d > 1`, where `magic` is `2**32 / d` rounded up."""
    return tl.umulhi(n.to(tl.uint32), tl.cast(magic, tl.uint32)).to(tl.int32)
''',
    "elements_of": '''
def elements_of(words, ELEMENT: tl.constexpr):
    """Rows of words as rows of the integers that are packed in them."""
    rows: tl.constexpr = words.shape[0]
    if words.dtype.primitive_bitwidth > 16 and ELEMENT.primitive_bitwidth <= 16:
        words = tl.reshape(tl.join(words.to(tl.int16), (words >> 16).to(tl.int16)), (rows, 2 * words.shape[1]))
    if words.dtype.primitive_bitwidth > 8 and ELEMENT.primitive_bitwidth == 8:
        words = tl.reshape(tl.join(words.to(tl.int8), (words >> 8).to(tl.int8)), (rows, 2 * words.shape[1]))
    return words
''',
    "with_element": '''
def with_element(words, element, n, wanted):
    """Rows of words, with `element` as element number `n` of each row that is `wanted`."""
    bits: tl.constexpr = element.dtype.primitive_bitwidth
    per_word: tl.constexpr = words.dtype.primitive_bitwidth // bits
    changed = element[:, None]
    if per_word > 1:
        shift = tl.cast(n % per_word * bits, tl.int32)
        changed = words ^ ((((words >> shift) ^ changed) & ((1 << bits) - 1)) << shift)
    return tl.where(wanted[:, None] & (tl.arange(0, words.shape[1]) == n // per_word), changed, words)
''',
    "columns_of": '''
def columns_of(rows):
    """The columns of a matrix at most 16 wide, as a tuple."""
    columns = (rows,)
    for _ in tl.static_range(4):
        if columns[0].shape[1] > 1:
            evens, odds = (), ()
            for n in tl.static_range(len(columns)):
                even, odd = tl.split(tl.reshape(columns[n], (rows.shape[0], columns[n].shape[1] // 2, 2)))
                evens, odds = evens + (even,), odds + (odd,)
            columns = evens + odds
    return columns
''',
    "side_by_side": '''
def side_by_side(columns):
    """The matrix that has these columns, at most 16."""
    for _ in tl.static_range(4):
        if len(columns) > 1:
            wider = ()
            for n in tl.static_range(len(columns) // 2):
                pairs = tl.join(columns[n], columns[n + len(columns) // 2])
                wider = wider + (tl.reshape(pairs, (pairs.shape[0], 2 * pairs.shape[1])),)
            columns = wider
    return columns[0]
''',
    "words_from": '''
def words_from(elements):
    """Rows of elements as rows of the integers, of 32 bits or more, that they are packed in."""
    rows: tl.constexpr = elements.shape[0]
    bits: tl.constexpr = elements.dtype.primitive_bitwidth
    if bits == 8:
        low, high = tl.split(tl.reshape(elements.to(tl.uint8, bitcast=True), (rows, elements.shape[1] // 2, 2)))
        elements = low.to(tl.uint16) | (high.to(tl.uint16) << 8)
    if bits <= 16:
        low, high = tl.split(tl.reshape(elements.to(tl.uint16, bitcast=True), (rows, elements.shape[1] // 2, 2)))
        elements = low.to(tl.uint32) | (high.to(tl.uint32) << 16)
    return elements.to(tl.int64 if bits == 64 else tl.int32, bitcast=True)
''',
    "from_neighbour": '''
def from_neighbour(words):
    """Rows of words, with each even row and the one after it swapped."""
    pairs = tl.reshape(words, (words.shape[0] // 2, 2, words.shape[1]))
    return tl.reshape(pairs ^ tl.xor_sum(pairs, 1, keep_dims=True), words.shape)
''',
    "ones_from": '''
def ones_from(bit):
    """A 32-bit word with every bit from `bit` upwards set."""
    return tl.where(bit < 32, -1 << tl.maximum(bit, 0), 0)
''',
    "blend": '''
def blend(keep, value, fill):
    """The bits of `value` where `keep` is set, and of `fill` elsewhere."""
    return (value & keep) | (fill & ~keep)
''',
    "funnel": '''
def funnel(low, high, bits):
    """The 32 bits that start `bits` into a pair of words."""
    low, high, bits = low.to(tl.uint32), high.to(tl.uint32), bits.to(tl.uint32)
    return tl.where(bits == 0, low, (low >> bits) | (high << (32 - bits))).to(tl.int32)
''',
    "words_of": """
def words_of(vector):
    even, odd = tl.split(tl.reshape(vector, (vector.shape[0], vector.shape[1], 2, 2)))
    w0, w2 = tl.split(even)
    w1, w3 = tl.split(odd)
    return w0, w1, w2, w3
""",
    "realign": '''
def realign(low, high, skip, SUBWORD: tl.constexpr):
    """The 16 bytes that start `skip` bytes into two neighbouring vectors of four words."""
    w0, w1, w2, w3 = words_of(low)
    w4, w5, w6, w7 = words_of(high)
    two = (skip & 8) != 0
    w0, w1, w2 = tl.where(two, w2, w0), tl.where(two, w3, w1), tl.where(two, w4, w2)
    w3, w4, w5 = tl.where(two, w5, w3), tl.where(two, w6, w4), tl.where(two, w7, w5)
    one = (skip & 4) != 0
    w0, w1, w2 = tl.where(one, w1, w0), tl.where(one, w2, w1), tl.where(one, w3, w2)
    w3, w4 = tl.where(one, w4, w3), tl.where(one, w5, w4)
    if SUBWORD:
        bits = (skip & 3) * 8
        w0, w1, w2, w3 = funnel(w0, w1, bits), funnel(w1, w2, bits), funnel(w2, w3, bits), funnel(w3, w4, bits)
    return tl.reshape(tl.join(tl.join(w0, w2), tl.join(w1, w3)), low.shape)
''',
    "realign_wide": '''
def realign_wide(low, high, skip):
    """The 16 bytes that start `skip` bytes, 0 or 8, into two neighbouring vectors of two words."""
    w0, w1 = tl.split(low)
    w2, _ = tl.split(high)
    return tl.join(tl.where(skip != 0, w1, w0), tl.where(skip != 0, w2, w1))
''',
    "realign_narrow": '''
def realign_narrow(low, high, skip):
    """The 8 bytes that start `skip` bytes into two neighbouring vectors of two words."""
    w0, w1 = tl.split(low)
    w2, w3 = tl.split(high)
    one, bits = (skip & 4) != 0, (skip & 3) * 8
    w0, w1, w2 = tl.where(one, w1, w0), tl.where(one, w2, w1), tl.where(one, w3, w2)
    return tl.join(funnel(w0, w1, bits), funnel(w1, w2, bits))
''',
    "unpack_halves": '''
def unpack_halves(words, HALF: tl.constexpr):
    """Both 16-bit floats of each word, as float32 along a new last axis."""
    if HALF == tl.bfloat16:
        return tl.join(words << 16, words & -65536).to(tl.float32, bitcast=True)
    else:
        return tl.join(words.to(tl.int16), (words >> 16).to(tl.int16)).to(HALF, bitcast=True).to(tl.float32)
''',
    "permute_bytes": '''
def permute_bytes(low, high, choice):
    """Four of the eight bytes of two words, as the nibbles of `choice` name them."""
    if HAS_PTX:
        return tl.inline_asm_elementwise("prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", [low, high, choice], tl.int32, True, 1)
    else:
        word = tl.zeros_like(low)
        for n in tl.static_range(4):
            pick = (choice >> (4 * n)) & 7
            word |= ((tl.where(pick < 4, low, high) >> ((pick & 3) * 8)) & 255) << (8 * n)
        return word
''',
    "pairs_of": """
def pairs_of(values):
    return tl.split(tl.reshape(values, (values.shape[0] // 2, 2)))
""",
    "evens_first": '''
def evens_first(words, PER_WORD: tl.constexpr):
    """A row of words with their even elements in its first half, and their odd ones in its second."""
    even, odd = pairs_of(words)
    if PER_WORD > 1:
        evens = tl.full(even.shape, 0x5410 if PER_WORD == 2 else 0x6420, tl.int32)
        odds = tl.full(even.shape, 0x7632 if PER_WORD == 2 else 0x7531, tl.int32)
        even, odd = permute_bytes(even, odd, evens), permute_bytes(even, odd, odds)
    words = tl.reshape(tl.trans(tl.join(even, odd)), words.shape)
    if PER_WORD == 2:  # neighbouring words go to neighbouring registers, which makes one store of them
        first, second = pairs_of(words)
        words = tl.reshape(tl.join(first, second), words.shape)
    return words
''',
    "pack_halves": '''
def pack_halves(words, byte):
    """The half of each of `words` that bit 1 of `byte` names, packed into words again."""
    even, odd = pairs_of(words)
    first, second = pairs_of(byte)
    both = permute_bytes(first, second, tl.full(first.shape, 0x40, tl.int32))
    return permute_bytes(even, odd, 0x5410 + (both & 0x202) * 0x11)
''',
    "pack": '''
def pack(words, in_word, PER_WORD: tl.constexpr):
    """Element number `in_word` of each of `words`, packed into words again."""
    even, odd = pairs_of(words)
    first, second = pairs_of(in_word)
    if PER_WORD == 2:
        return permute_bytes(even, odd, 0x5410 + first * 0x22 + second * 0x2200)
    else:
        low, high = pairs_of(permute_bytes(even, odd, 0x40 + first + second * 0x10))
        return permute_bytes(low, high, tl.full(low.shape, 0x5410, tl.int32))
''',
    "rounded_to_odd": '''
def rounded_to_odd(double):
    """A float32 whose last bit says if any were lost, so that rounding it to a 16-bit float is like rounding once."""
    nearest = double.to(tl.float32)
    kept, whole = tl.abs(nearest.to(tl.float64)), tl.abs(double)
    toward_zero = nearest.to(tl.int32, bitcast=True) - (kept > whole).to(tl.int32)
    return (toward_zero | (kept != whole).to(tl.int32)).to(tl.float32, bitcast=True)
''',
    "saturated": '''
def saturated(value, MOST: tl.constexpr):
    """The nearest number from `-MOST` to `MOST`. A NaN stays one."""
    return tl.where(value > MOST, MOST, tl.where(value < -MOST, -MOST, value))
''',
    "decode_float8": '''
def decode_float8(byte, MANTISSA: tl.constexpr, BIAS: tl.constexpr, MAX: tl.constexpr, INF: tl.constexpr):
    """A float8 whose largest finite code is `MAX`, in integer arithmetic, since GPUs lack most such formats."""
    code = byte.to(tl.int32) & 0x7F
    value = (code << (23 - MANTISSA)).to(tl.float32, bitcast=True) * 2.0 ** (127 - BIAS)
    bits = tl.where(code > MAX, tl.where(code == INF, 0x7F800000, 0x7FC00000), value.to(tl.int32, bitcast=True))
    if MAX == 0x7F:  # these formats spend negative zero on NaN
        bits = tl.where(byte == -128, 0x7FC00000, bits)
    return (bits | (byte.to(tl.int32) >> 7 << 31)).to(tl.float32, bitcast=True)
''',
    "encode_float8": '''
def encode_float8(total, MANTISSA: tl.constexpr, BIAS: tl.constexpr, MAX: tl.constexpr, INF: tl.constexpr):
    """The nearest float8, ties to even. What overflows becomes infinity, or NaN in a format without one."""
    raw = total.to(tl.int32, bitcast=True)
    bits = raw & 0x7FFFFFFF
    rounded = bits + (1 << (22 - MANTISSA)) - 1 + ((bits >> (23 - MANTISSA)) & 1)
    normal = (rounded >> (23 - MANTISSA)) - ((127 - BIAS) << MANTISSA)
    subnormal = (tl.abs(total) + 2.0 ** (24 - BIAS - MANTISSA)).to(tl.int32, bitcast=True) & 0xFF
    code = tl.where(bits < (128 - BIAS) << 23, subnormal, normal)
    code = tl.where(bits > 0x7F800000, tl.maximum(MAX + 1, 0x7F), tl.minimum(code, MAX + 1))
    if MAX == 0x7F:
        raw = tl.where(code == 0, 0, raw)
    return (code | ((raw >> 24) & 0x80)).to(tl.int8)
''',
}
