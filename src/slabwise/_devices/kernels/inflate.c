// Deflate (RFC 1951), with the checksum of zlib (RFC 1950) or gzip (RFC 1952). The core has passed their headers.

#define QUICK_BITS 10
#define NO_SYMBOL 999

typedef struct {
    u16 quick[1 << QUICK_BITS];  // by the next bits: a symbol * 16 + its length, or 0 for a longer code
    u16 counts[16], symbols[288];
} Code;

// Past its end it gives zeros. `next` and `end` count words.
typedef struct {
    GLOBAL const u32* words;
    u64 held;
    int count, next, end;
} Bits;

FUNCTION void refill(Bits* b) {
    if (b->count > 32) return;
    b->held |= (u64)(b->next < b->end ? b->words[b->next] : 0) << b->count;
    b->count += 32, b->next++;
}

FUNCTION int take(Bits* b, int count) {
    int value = (int)b->held & ((1 << count) - 1);
    b->held >>= count, b->count -= count;
    return value;
}

FUNCTION void seek(Bits* b, int byte) {
    b->held = 0, b->count = 0, b->next = byte / 4;
    refill(b);
    take(b, 8 * (byte % 4));
}

// The first byte of which no bit has been taken.
FUNCTION i64 next_byte(const Bits* b) { return 4 * (i64)b->next - b->count / 8; }

// The symbol * 16 + length of the code that `bits` starts with, or 0 if there is none of at most `longest` bits.
FUNCTION int search(LOCAL const Code* code, u32 bits, int longest) {
    for (int length = 1, rank = 0, passed = 0; length <= longest; length++, bits >>= 1) {
        rank = 2 * rank + (bits & 1);
        if (rank < code->counts[length]) return code->symbols[passed + rank] * 16 + length;
        rank -= code->counts[length], passed += code->counts[length];
    }
    return 0;
}

// False unless the lengths use up all codes. Only no symbol at all, or a single one of one bit, may leave some.
FUNCTION bool build(LOCAL Code* code, LOCAL const u8* lengths, int count) {
    SYNC();
    for (int length = LANE; length < 16; length += WARP) {
        int shorter = 0, equal = 0;
        for (int s = 0; s < count; s++) shorter += lengths[s] && lengths[s] < length;
        for (int s = 0; s < count; s++)
            if (length && lengths[s] == length) code->symbols[shorter + equal++] = s;
        code->counts[length] = equal;
    }
    SYNC();
    for (int bits = LANE; bits < 1 << QUICK_BITS; bits += WARP) code->quick[bits] = search(code, bits, QUICK_BITS);
    int used = 0;
    for (int length = 1; length < 16; length++) used += code->counts[length] << (15 - length);
    bool is_sound = used == 1 << 15 || !used || (used == 1 << 14 && code->counts[1] == 1);
    SYNC();
    return is_sound;
}

FUNCTION int symbol(Bits* b, LOCAL const Code* code) {
    refill(b);
    int entry = code->quick[(u32)b->held & ((1 << QUICK_BITS) - 1)];
    if (!entry) entry = search(code, (u32)b->held, 15);
    take(b, entry & 15);
    return entry ? entry >> 4 : NO_SYMBOL;
}

FUNCTION bool read_codes(Bits* b, bool fixed, LOCAL u8* lengths, LOCAL Code* letters, LOCAL Code* distances) {
    refill(b);
    int first = fixed ? 288 : 257 + take(b, 5);
    int all = first + (fixed ? 32 : 1 + take(b, 5));
    int given = fixed ? 0 : 4 + take(b, 4);
    SYNC();
    for (int k = 0; k < 19; k++) {
        refill(b);
        int length = k < given ? take(b, 3) : 0;
        if (!LANE) lengths[k < 3 ? 16 + k : k == 3 ? 0 : k & 1 ? 8 - (k - 3) / 2 : 8 + (k - 4) / 2] = length;
    }
    bool sound = build(distances, lengths, 19);  // for now, the code of the lengths
    int s = 0;
    for (int last = 0; s < all;) {
        int value = !fixed ? symbol(b, distances) : s < 144 ? 8 : s < 256 ? 9 : s < 280 ? 7 : s < 288 ? 8 : 5;
        int repeats = value < 16 ? 1 : value == 16 ? 3 + take(b, 2) : value == 17 ? 3 + take(b, 3) : 11 + take(b, 7);
        if (value > 18 || repeats > all - s || (value == 16 && !s)) break;
        last = value < 16 ? value : value == 16 ? last : 0;
        for (int k = LANE; k < repeats; k += WARP) lengths[s + k] = last;
        s += repeats;
    }
    sound &= s == all;
    sound &= build(letters, lengths, sound ? first : 0);
    sound &= build(distances, lengths + first, sound ? all - first : 0);
    return sound;
}

// These two give a lane's share of the checksum.
FUNCTION u32 adler_share(GLOBAL const u8* bytes, int count) {
    u64 sum = !LANE, weighted = LANE ? 0 : count;
    for (int k = LANE; k < count; k += WARP) sum += bytes[k], weighted += (u64)(count - k) * bytes[k];
    return (u32)(weighted % 65521 << 16 | sum % 65521);
}

FUNCTION u32 times_x(u32 a) { return a >> 1 ^ (a & 1 ? 0xEDB88320 : 0); }

FUNCTION u32 crc_product(u32 a, u32 b) {
    u32 product = 0;
    for (; a; a <<= 1, b = times_x(b)) product ^= a >> 31 ? b : 0;
    return product;
}

// The CRC of a whole is the sum of those of its parts, each times x to the power of the bits that follow it.
FUNCTION u32 crc_share(GLOBAL const u8* bytes, int count) {
    int first = (int)((i64)count * LANE / WARP), stop = (int)((i64)count * (LANE + 1) / WARP);
    u32 crc = 0xFFFFFFFF;
    for (int k = first; k < stop; k++) {
        crc ^= bytes[k];
        for (int bit = 0; bit < 8; bit++) crc = times_x(crc);
    }
    crc = ~crc;
    for (u32 left = count - stop, power = 1 << 23; left; left >>= 1, power = crc_product(power, power))
        if (left & 1) crc = crc_product(power, crc);
    return crc;
}

FUNCTION bool has_trailer(int framing, LOCAL const u32* shares, GLOBAL const u8* trailer, i64 room, int count) {
    int needed = framing == ZLIB_STREAM ? 4 : framing == GZIP_STREAM ? 8 : 0;
    if (room < needed) return false;
    u32 crc = 0, sum = 0, weighted = 0;
    for (int k = 0; k < WARP; k++) crc ^= shares[k], sum += shares[k] & 65535, weighted += shares[k] >> 16;
    u64 stored = 0;
    for (int k = 0; k < needed; k++) stored |= (u64)trailer[k] << 8 * (framing == ZLIB_STREAM ? 3 - k : k);
    if (framing == ZLIB_STREAM) return stored == (weighted % 65521 << 16 | sum % 65521);
    return framing != GZIP_STREAM || stored == ((u64)count << 32 | crc);
}

KERNEL void inflate(PARAMETERS) {
    SHARED Code letters, distances;
    SHARED u8 lengths[320];
    SHARED u32 shares[DECODING_LANES];
    Block block = OWN_BLOCK;
    GLOBAL const u8* in = stage + block.from / 4 * 4;
    GLOBAL u8* out = OUTPUT_OF(block);
    int size = (int)(block.from % 4) + block.from_bytes, wanted = block.to_bytes, done = 0;
    Bits b = {(GLOBAL const u32*)in, 0, 0, 0, (size + 3) / 4};
    seek(&b, (int)(block.from % 4));
    bool last = false, sound = true;
    while (sound && !last) {
        refill(&b);
        last = take(&b, 1);
        int kind = take(&b, 2);
        if (!kind) {
            take(&b, b.count % 8);
            refill(&b);
            int length = take(&b, 16);
            sound = (length ^ take(&b, 16)) == 65535 && length <= wanted - done && next_byte(&b) + length <= size;
            if (!sound) break;
            int start = (int)next_byte(&b);
            for (int k = LANE; k < length; k += WARP) out[done + k] = in[start + k];
            seek(&b, start + length);
            done += length;
        } else {
            sound = read_codes(&b, kind == 1, lengths, &letters, &distances) && kind != 3;
            while (sound) {
                int s = symbol(&b, &letters);
                for (; s < 256 && done < wanted; s = symbol(&b, &letters), done++)
                    if (!LANE) out[done] = s;
                if (s == 256) break;
                sound = s > 256 && s < 286;
                if (!sound) break;
                int extra = s < 265 || s == 285 ? 0 : (s - 261) / 4;
                int length = s == 285 ? 258 : s < 265 ? s - 254 : 3 + ((4 + (s - 261) % 4) << extra) + take(&b, extra);
                int d = symbol(&b, &distances);
                int back = d < 4 ? d + 1 : d < 30 ? 1 + ((2 + d % 2) << (d / 2 - 1)) + take(&b, d / 2 - 1) : 0;
                sound = back && back <= done && length <= wanted - done;
                if (!sound) break;
                SYNC();
                for (int k = LANE; k < length; k += WARP)
                    out[done + k] = out[done - back + (back >= length ? k : back == 1 ? 0 : k % back)];
                done += length;
            }
        }
        sound = sound && next_byte(&b) <= size;
    }
    SYNC();
    sound = sound && done == wanted;
    int checked = sound && block.detail != RAW_DEFLATE ? wanted : 0;
    shares[LANE] = block.detail == GZIP_STREAM ? crc_share(out, checked) : adler_share(out, checked);
    SYNC();
    if (!LANE && !(sound && has_trailer(block.detail, shares, in + next_byte(&b), size - next_byte(&b), wanted)))
        (void)CLAIM(&VERDICT(block.job)->finding, DAMAGED);
}
