#include "codecs/zstd_filter.h"

#include <zstd.h>

#include <cstdlib>

#include "codecs/encoders.h"

namespace slabwise {
namespace {

struct FilterClass {  // H5Z_class2_t
    int version, id;
    unsigned has_encoder, has_decoder;
    const char* name;
    void *can_apply, *set_local;
    size_t (*filter)(unsigned flags, size_t count, const unsigned* settings, size_t bytes, size_t* room, void** buffer);
};

constexpr unsigned decoding = 0x100;  // H5Z_FLAG_REVERSE
FilterClass theirs, ours;
thread_local int writers = 0;

// It replaces the buffer, which is malloc's, and returns 0 on failure. It decodes too, because a plugin that ignored a
// wrong checksum would let damage be stored under a right one.
size_t filter(unsigned flags, size_t count, const unsigned* settings, size_t bytes, size_t* room, void** buffer) {
    if (writers <= 0) return theirs.filter(flags, count, settings, bytes, room, buffer);
    auto wanted = flags & decoding ? ZSTD_getFrameContentSize(*buffer, bytes) : ZSTD_compressBound(bytes);
    if (wanted == ZSTD_CONTENTSIZE_UNKNOWN) return theirs.filter(flags, count, settings, bytes, room, buffer);
    void* result = wanted < ZSTD_CONTENTSIZE_ERROR ? std::malloc(wanted) : nullptr;
    if (!result) return 0;
    size_t made = 0;
    if (flags & decoding) {
        made = ZSTD_decompress(result, wanted, *buffer, bytes);
    } else if (ZSTD_CCtx* context = ZSTD_createCCtx()) {
        made = zstd_frame(context, count ? int(settings[0]) : ZSTD_CLEVEL_DEFAULT, *buffer, bytes, result, wanted);
        ZSTD_freeCCtx(context);
    }
    if (!made || ZSTD_isError(made)) return std::free(result), 0;
    std::free(*buffer);
    *buffer = result, *room = made;
    return made;
}

}  // namespace

const void* wrap_zstd_filter(const void* plugin) {
    ours = theirs = *static_cast<const FilterClass*>(plugin);
    ours.filter = filter;
    return &ours;
}

void use_zstd_checksums(bool is_on) { writers += is_on ? 1 : -1; }

}  // namespace slabwise
