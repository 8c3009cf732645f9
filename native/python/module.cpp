// slabwise._native. Its interface is described in src/slabwise/_native.pyi.
#include "python/support.h"

using namespace slabwise;

NB_MODULE(_native, module) {
    nb::set_leak_warnings(false);  // daemon threads may hold our objects at exit
    PyObject* failure_type = PyErr_NewException("slabwise._native.Failure", nullptr, nullptr);
    module.attr("Failure") = nb::handle(failure_type);
    nb::register_exception_translator(
        [](const std::exception_ptr& thrown, void* type) {
            try {
                std::rethrow_exception(thrown);
            } catch (const Failure& failure) {
                const char* kind = failure.kind == Failure::cast ? "cast" : "damaged";
                PyErr_SetObject(static_cast<PyObject*>(type), nb::make_tuple(kind, failure.what(), failure.chunk).ptr());
            }
        },
        failure_type);

    bind_files(module);
    bind_codecs(module);
    bind_reads(module);
    bind_indexes(module);
    bind_short_path(module);
    bind_nested(module);
    bind_samples(module);
    bind_dlpack(module);
    bind_arrow(module);
}
