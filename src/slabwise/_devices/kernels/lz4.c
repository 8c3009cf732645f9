// LZ4's block format, and bitshuffle.

// OpenCL needs a function for each address space. A block must end in five literals, and its last match must start
// twelve bytes before its end, as the host's decoder demands too.
#define DEFINE_LZ4(name, SPACE)                                                                         \
    FUNCTION bool name(GLOBAL const u8* in, int size, SPACE u8* out, int wanted) {                      \
        int i = 0, done = 0;                                                                            \
        bool has_ended = false;                                                                         \
        while (i < size) {                                                                              \
            int token = in[i++], length = token >> 4;                                                   \
            for (int more = length == 15 ? 255 : 0; more == 255 && i < size && length <= wanted; length += more) \
                more = in[i++];                                                                         \
            if (length > size - i || length > wanted - done) break;                                     \
            for (int k = LANE; k < length; k += WARP) out[done + k] = in[i + k];                        \
            i += length, done += length;                                                                \
            has_ended = i == size && done == wanted;                                                    \
            if (i + 8 > size || done + 12 > wanted) break;                                              \
            int back = in[i] | in[i + 1] << 8;                                                          \
            i += 2, length = (token & 15) + 4;                                                          \
            for (int more = length == 19 ? 255 : 0; more == 255 && i < size && length <= wanted; length += more) \
                more = in[i++];                                                                         \
            if (!back || back > done || length > wanted - 5 - done) break;                              \
            SYNC();                                                                                     \
            for (int k = LANE; k < length; k += WARP)                                                   \
                out[done + k] = out[done - back + (back >= length ? k : back == 1 ? 0 : k % back)];     \
            done += length;                                                                             \
        }                                                                                               \
        return has_ended;                                                                               \
    }

DEFINE_LZ4(lz4_to_local, LOCAL)
DEFINE_LZ4(lz4_to_global, GLOBAL)

KERNEL void lz4(PARAMETERS) {
    Block block = OWN_BLOCK;
    GLOBAL const u8* in = stage + block.from;
    GLOBAL u8* out = OUTPUT_OF(block);
    bool is_copy = block.detail == AS_IT_IS;
    for (int k = LANE; is_copy && k < block.to_bytes; k += WARP) out[k] = in[k];
    bool sound = lz4_to_global(in, is_copy ? 0 : block.from_bytes, out, block.to_bytes) || is_copy;
    if (!sound && !LANE) (void)CLAIM(&VERDICT(block.job)->finding, DAMAGED);
}

FUNCTION u64 transpose_bits(u64 x) {
    u64 t = (x ^ x >> 7) & 0x00AA00AA00AA00AAUL;
    x ^= t ^ t << 7, t = (x ^ x >> 14) & 0x0000CCCC0000CCCCUL;
    x ^= t ^ t << 14, t = (x ^ x >> 28) & 0x00000000F0F0F0F0UL;
    return x ^ t ^ t << 28;
}

// Each lane makes eight elements at a time. The size is a constant, so that the loops unroll into shifts.
FUNCTION void unshuffle_words(LOCAL const u8* planes, int bytes, int size, GLOBAL u64* out) {
    int row = bytes / (8 * size);
    for (int column = LANE; column < row; column += WARP) {
        u64 of_byte[8];
#pragma unroll
        for (int byte = 0; byte < 8; byte++) {
            u64 bits = 0;
#pragma unroll
            for (int bit = 0; bit < 8; bit++)
                if (byte < size) bits |= (u64)planes[(8 * byte + bit) * row + column] << 8 * bit;
            of_byte[byte] = transpose_bits(bits);
        }
#pragma unroll
        for (int part = 0; part < 8; part++) {
            u64 word = 0;
#pragma unroll
            for (int k = 0; k < 8; k++) word |= (of_byte[k % size] >> 8 * ((8 * part + k) / size % 8) & 255) << 8 * k;
            if (part < size) out[size * column + part] = word;
        }
    }
}

// For the usual blocks: small ones, of 1, 2, 4 or 8 bytes an element, whose place is aligned to 8 bytes.
KERNEL void bitshuffle_lz4(PARAMETERS) {
    SHARED u8 planes[LOCAL_BLOCK_BYTES];
    Block block = OWN_BLOCK;
    bool sound = lz4_to_local(stage + block.from, block.from_bytes, planes, block.to_bytes);
    SYNC();
    GLOBAL u64* out = (GLOBAL u64*)OUTPUT_OF(block);
    if (!sound) {
        if (!LANE) (void)CLAIM(&VERDICT(block.job)->finding, DAMAGED);
    } else if (block.detail == 1) {
        unshuffle_words(planes, block.to_bytes, 1, out);
    } else if (block.detail == 2) {
        unshuffle_words(planes, block.to_bytes, 2, out);
    } else if (block.detail == 4) {
        unshuffle_words(planes, block.to_bytes, 4, out);
    } else {
        unshuffle_words(planes, block.to_bytes, 8, out);
    }
}

// For any other. The first `from_bytes` are shuffled, and the rest follow unchanged.
KERNEL void unshuffle_bits(PARAMETERS) {
    Block block = OWN_BLOCK;
    GLOBAL const u8* in = stage + block.from;
    GLOBAL u8* out = OUTPUT_OF(block);
    int size = block.detail, row = block.from_bytes / 8 / size;
    for (int k = LANE; k < row * size; k += WIDTH) {
        int column = k / size, byte = k % size;
        u64 bits = 0;
        for (int bit = 0; bit < 8; bit++) bits |= (u64)in[(8 * byte + bit) * row + column] << 8 * bit;
        bits = transpose_bits(bits);
        for (int element = 0; element < 8; element++) out[(8 * column + element) * size + byte] = bits >> 8 * element;
    }
    for (int k = block.from_bytes + LANE; k < block.to_bytes; k += WIDTH) out[k] = in[k];
}
