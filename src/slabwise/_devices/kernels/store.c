// The last step of a read, and any strided copy: the selected elements, unshuffled, swapped and cast.

typedef struct ALIGNED {
    u64 low, high;
} Wide;

FUNCTION u64 load_word(GLOBAL const u8* at, int bytes, bool is_aligned) {
    if (is_aligned && bytes == 2) return *(GLOBAL const u16*)at;
    if (is_aligned && bytes == 4) return *(GLOBAL const u32*)at;
    if (is_aligned && bytes == 8) return *(GLOBAL const u64*)at;
    u64 word = 0;
    for (int k = 0; k < bytes; k++) word |= (u64)at[k] << 8 * k;
    return word;
}

FUNCTION void store_word(GLOBAL u8* at, u64 word, int bytes, bool is_aligned) {
    if (is_aligned && bytes == 2) *(GLOBAL u16*)at = (u16)word;
    else if (is_aligned && bytes == 4) *(GLOBAL u32*)at = (u32)word;
    else if (is_aligned && bytes == 8) *(GLOBAL u64*)at = word;
    else
        for (int k = 0; k < bytes; k++) at[k] = (u8)(word >> 8 * k);
}

// A word never spans two blocks. In each, the bytes after the last whole element are in their place.
FUNCTION u64 load_shuffled(GLOBAL const u8* source, const Store* s, u32 at) {
    u32 size = s->shuffled_by, start = at - at % s->block_bytes, left = s->chunk_bytes - start;
    u32 elements = (left < (u32)s->block_bytes ? left : s->block_bytes) / size;
    u32 element = (at - start) / size, byte = (at - start) % size;
    u64 word = 0;
    for (int k = 0; k < s->from_bytes; k++) {
        u32 place = element < elements ? byte * elements + element : element * size + byte;
        word |= (u64)source[s->origin + start + place] << 8 * k;
        if (++byte == size) byte = 0, element++;
    }
    return word;
}

FUNCTION u64 swapped(u64 word, int bytes) {
    word = (word & 0x00FF00FF00FF00FFUL) << 8 | (word >> 8 & 0x00FF00FF00FF00FFUL);
    word = (word & 0x0000FFFF0000FFFFUL) << 16 | (word >> 16 & 0x0000FFFF0000FFFFUL);
    return (word << 32 | word >> 32) >> (64 - 8 * bytes);
}

#ifdef CASTS
// The rules are those of native/base/numbers.h. Each function says whether the value survives.
typedef union {
    u32 bits;
    float value;
} Single;

typedef union {
    u64 bits;
    double value;
} Double;

FUNCTION double float_in(u64 word, int bytes) {
    Single single = {(u32)word};
    Double twice = {word};
    if (bytes == 2) {
        u32 magnitude = word & 0x7FFF;
        if (magnitude < 0x400) single.value = (float)magnitude / (1 << 24);
        else single.bits = magnitude < 0x7C00 ? (magnitude << 13) + (112u << 23) : magnitude << 13 | 0x7F800000;
        single.bits |= (u32)(word & 0x8000) << 16;
    }
    return bytes == 8 ? twice.value : (double)single.value;
}

FUNCTION bool from_integer(u64* word, bool is_negative, int kind, int bytes) {
    Single single;
    Double twice;
    if (kind == 'f') {
        if (bytes == 4) single.value = is_negative ? (float)(i64)*word : (float)*word, *word = single.bits;
        else twice.value = is_negative ? (double)(i64)*word : (double)*word, *word = twice.bits;
        return true;
    }
    u64 largest = kind == 'b' ? 1 : ~(u64)0 >> (64 - 8 * bytes + (kind == 'i'));
    return is_negative ? kind == 'i' && ~*word <= largest : *word <= largest;
}

FUNCTION bool from_float(u64* word, double value, int kind, int bytes) {
    Single single;
    Double twice;
    twice.value = value;
    if (kind == 'f' && bytes == 8) return *word = twice.bits, true;
    if (kind == 'f') {
        single.value = (float)value, *word = single.bits;
        return single.bits << 1 != 0xFF000000 || twice.bits << 1 == 0xFFE0000000000000UL;  // only infinity may be one
    }
    if (!(value >= -9223372036854775808.0 && value < 18446744073709551616.0)) return false;
    bool is_negative = value < 0;
    *word = is_negative ? (u64)(i64)value : (u64)value;
    return (is_negative ? (double)(i64)*word : (double)*word) == value && from_integer(word, is_negative, kind, bytes);
}

FUNCTION bool cast(u64* word, const Store* s) {
    if (s->from_kind == 'f') return from_float(word, float_in(*word, s->from_bytes), s->to_kind, s->to_bytes);
    u64 sign = (u64)1 << (8 * s->from_bytes - 1);
    bool is_negative = s->from_kind == 'i' && (*word & sign);
    *word = s->from_kind == 'b' ? *word != 0 : is_negative ? *word | ~(sign - 1) : *word;
    return from_integer(word, is_negative, s->to_kind, s->to_bytes);
}
#endif

KERNEL void store(PARAMETERS) {
    GLOBAL const Store* stores = (GLOBAL const Store*)(stage + table);
    GLOBAL const Axis* axes = (GLOBAL const Axis*)(stores + count);
    int own = 0;
    for (int stop = (int)count; stop - own > 1;) {
        int middle = (own + stop) / 2;
        if (stores[middle].first_group <= GROUP) own = middle;
        else stop = middle;
    }
    Store s = stores[own];
    int first = (GROUP - s.first_group) * WORDS_PER_GROUP;
    int stop = s.words - first < WORDS_PER_GROUP ? s.words : first + WORDS_PER_GROUP;
    for (int number = first + LANE; number < stop; number += WIDTH) {
        i64 from = s.from, to = s.to;
        u32 rest = number;
        for (int level = s.rank - 1; level >= 0; level--) {
            Axis axis = axes[s.axes + level];
            u32 outer = level ? rest / axis.count : 0, at = rest - outer * axis.count;
            from += axis.picks ? axes[axis.picks + at].from_step : at * axis.from_step;
            to += axis.picks ? axes[axis.picks + at].to_step : at * axis.to_step;
            rest = outer;
        }
        if (s.from_bytes == 16) {
            *(GLOBAL Wide*)(result + to) = *(GLOBAL const Wide*)(source + (s.origin + from));
            continue;
        }
        u64 stored = s.shuffled_by > 1 ? load_shuffled(source, &s, (u32)from)
                                       : load_word(source + (s.origin + from), s.from_bytes, s.is_aligned);
        u64 word = s.swaps_from ? swapped(stored, s.from_bytes) : stored;
#ifdef CASTS
        if (s.from_kind && !cast(&word, &s) && CLAIM(&VERDICT(s.job)->finding, MISFIT)) VERDICT(s.job)->misfit = stored;
#endif
        store_word(result + to, s.swaps_to ? swapped(word, s.to_bytes) : word, s.to_bytes, s.is_aligned);
    }
}
