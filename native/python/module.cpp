// slabwise._native. Its interface is described in src/slabwise/_native.pyi.
#include <system_error>

#include "device/driver.h"
#include "python/support.h"

using namespace slabwise;

NB_MODULE(_native, module) {
    nb::set_leak_warnings(false);  // daemon threads may hold our objects at exit
    static nb::handle damage = PyErr_NewException("slabwise._native.Damage", nullptr, nullptr);
    static nb::handle misfit = PyErr_NewException("slabwise._native.Misfit", nullptr, nullptr);
    module.attr("Damage") = damage, module.attr("Misfit") = misfit;
    static nb::handle stopped = PyErr_NewException("slabwise._native.Stopped", nullptr, nullptr);
    module.attr("Stopped") = stopped;
    static nb::handle refusal = PyErr_NewException("slabwise._native.DriverFailure", nullptr, nullptr);
    module.attr("DriverFailure") = refusal;
    damage.attr("chunk") = -1, damage.attr("object") = -1;
    nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
        try {
            std::rethrow_exception(thrown);
        } catch (const Failure& failure) {
            nb::object error = (failure.kind == Failure::cast ? misfit : damage)(failure.what());
            error.attr("chunk") = failure.chunk, error.attr("object") = failure.object;
            PyErr_SetObject(error.type().ptr(), error.ptr());
        } catch (const PythonError& error) {
            PyErr_SetObject(nb::handle(error.value.get()).type().ptr(), error.value.get());
        } catch (const device::DriverFailure& failure) {
            PyErr_SetString(refusal.ptr(), failure.what());
        } catch (const Stopped&) {
            PyErr_SetNone(stopped.ptr());
        } catch (const std::system_error& failure) {
            std::string cause = failure.code().message();
            nb::object error = nb::handle(PyExc_OSError)(failure.code().default_error_condition().value(),
                                                         as_bytes(cause).attr("decode")("utf-8", "replace"));
            PyErr_SetObject(error.type().ptr(), error.ptr());
        }
    });

    bind_stores(module);
    bind_codecs(module);
    bind_encoding(module);
    bind_layouts(module);
    bind_devices(module);
    bind_reads(module);
    bind_hdf5(module);
    bind_keys(module);
    bind_nested(module);
    bind_samples(module);
    bind_pictures(module);
    bind_folds(module);
    bind_dlpack(module);
    bind_arrow(module);
    bind_references(module);
    bind_sparse(module);
}
