#include "base/vector.h"
#include "codecs/chain.h"
#include "codecs/transpose.h"
#include "python/support.h"

namespace slabwise {
namespace {

void shuffle(nb::handle elements, int64_t size, nb::handle out) {
    Borrowed from(elements), to(out, Borrowed::output);
    require(size > 0 && from.size() == to.size(), "the shuffle does not fit its buffer");
    WithoutGil released;
    shuffle_bytes(from.bytes(), from.size(), size, to.bytes());
}

// For a filter that stands in one pipeline with others that the core lacks.
nb::bytes undo_filter(Codec codec, int64_t element_bytes, int64_t block_elements, int64_t samples, nb::handle stored,
                      int64_t room) {
    Borrowed from(stored);
    require(element_bytes > 0 && room > 0, "not the settings of a filter");
    std::vector<Filter> filters{{codec, element_bytes, block_elements, samples}};
    Workspace workspace;
    Extent data = Extent::of(from.bytes(), from.size());
    without_gil([&] { data = Chain(filters, 0, room).undo(data, 0, workspace); });
    return nb::bytes(data.source.memory, data.bytes);
}

// A count, and then each item after its length, all in 32 bits.
nb::list split_counted(nb::handle stored, int64_t count, bool is_text) {
    Borrowed from(stored);
    int64_t at = 0;
    auto take = [&](int64_t bytes) {
        if (bytes > from.size() - at) damaged("is damaged: its strings run past its end");
        return from.bytes() + (at += bytes) - bytes;
    };
    if (load<uint32_t>(take(4)) != count) damaged("is damaged: it holds the wrong number of strings");
    nb::list items;
    while (count--) {
        int64_t length = load<uint32_t>(take(4));
        auto* start = reinterpret_cast<const char*>(take(length));
        nb::object item = nb::steal(is_text ? PyUnicode_DecodeUTF8(start, length, nullptr)
                                            : PyBytes_FromStringAndSize(start, length));
        if (!item.is_valid()) throw nb::python_error();
        items.append(item);
    }
    return items;
}

}  // namespace

void bind_codecs(nb::module_& module) {
    nb::enum_<Codec>(module, "Codec")
        .value("gzip", Codec::gzip)
        .value("gzip_member", Codec::gzip_member)
        .value("deflate", Codec::deflate)
        .value("crc32c", Codec::crc32c)
        .value("lzw", Codec::lzw)
        .value("packbits", Codec::packbits)
        .value("lz4_block", Codec::lz4_block)
        .value("predictor", Codec::predictor)
        .value("big_endian_predictor", Codec::big_endian_predictor)
        .value("float_predictor", Codec::float_predictor)
        .value("shuffle", Codec::shuffle)
        .value("fletcher32", Codec::fletcher32)
        .value("lzf", Codec::lzf)
        .value("lz4", Codec::lz4)
        .value("zstd", Codec::zstd)
        .value("blosc", Codec::blosc)
        .value("bitshuffle", Codec::bitshuffle)
        .value("bitshuffle_lz4", Codec::bitshuffle_lz4)
        .value("bitshuffle_zstd", Codec::bitshuffle_zstd);
    module.def("split_counted", split_counted);
    module.def("shuffle_bytes", shuffle);
    module.def("undo_filter", undo_filter);
    module.def("allow_vector_code", [](bool allowed) { return use_vectors = allowed && has_vectors(); });
}

}  // namespace slabwise
