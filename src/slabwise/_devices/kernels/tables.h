// What the core tells the kernels, and what they answer. The core includes this file too.
//
// The core checks every offset and size in these tables. The kernels check all that they learn from stored bytes.

enum { DECODING_LANES = 32, MOVING_LANES = 128, LOCAL_BLOCK_BYTES = 8192, WORDS_PER_GROUP = 4096 };

enum { AS_IT_IS, LZ4_STREAM, RAW_DEFLATE, ZLIB_STREAM, GZIP_STREAM };

// What one group decodes. `from` lies in the stage.
typedef struct {
    i64 from, to;
    int from_bytes, to_bytes;
    int detail;  // one of the framings above; for a bitshuffle, the bytes of an element
    unsigned short job, is_in_result;
} Block;

// A box of words to move from `source` to `result`. A word is an element that is cast, or else any few bytes.
typedef struct {
    i64 origin, from, to;  // `from` counts from the origin, which is where the chunk would start
    int axes, rank;        // the first of its Axes, which follow the Stores
    int words, first_group, job;
    int from_bytes, to_bytes, from_kind, to_kind;  // the kinds are NumPy's letters, or 0 without a cast
    int swaps_from, swaps_to, is_aligned;
    int shuffled_by, block_bytes, chunk_bytes;  // of a byte shuffle that is still to be undone
    int unused;
} Store;

// With `picks`, its steps are not used. The Axes from that one on then list the offsets of its elements.
typedef struct {
    i64 from_step, to_step;
    int count, picks;
} Axis;

enum { SOUND, DAMAGED, MISFIT };

typedef struct {
    int finding, unused;
    u64 misfit;  // the stored bytes of a value that the cast would change
} Verdict;
