// What every binding needs: borrowed buffers and the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string_view>
#include <thread>

#include "base/failure.h"
#include "base/threads.h"

namespace slabwise {

namespace nb = nanobind;

// Holds an object's memory in place. It must be destroyed with the GIL held.
class Borrowed {
public:
    static constexpr int strided_output = PyBUF_STRIDES | PyBUF_WRITABLE, output = PyBUF_WRITABLE;

    explicit Borrowed(nb::handle owner, int flags = PyBUF_SIMPLE) {
        if (PyObject_GetBuffer(owner.ptr(), &view, flags) != 0) throw nb::python_error();
    }
    Borrowed(const Borrowed&) = delete;
    ~Borrowed() { PyBuffer_Release(&view); }

    uint8_t* bytes() const { return static_cast<uint8_t*>(view.buf); }
    int64_t size() const { return view.len; }

    template <class T>
    int64_t count() const {
        return view.len / int64_t(sizeof(T));
    }

    template <class T>
    T* column(int64_t count) const {
        require(view.len == count * int64_t(sizeof(T)) && uintptr_t(view.buf) % alignof(T) == 0,
                "a column has the wrong length or alignment");
        return static_cast<T*>(view.buf);
    }

    Py_buffer view;
};

// Before 3.14, Python ends a daemon thread that asks for the GIL during exit by unwinding its stack, which aborts the
// process at the first noexcept frame. Such a thread sleeps here instead.
template <class Acquire>
__attribute__((noinline)) void acquire_or_park(Acquire acquire) {
    struct Park {
        bool unwinding = true;
        ~Park() {
            while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
        }
    } park;
    acquire();
    park.unwinding = false;
}

// For a call that may let go of the GIL. It parks before any of the caller's references are dropped without that.
template <class... Arguments>
nb::object call_python(nb::handle function, Arguments&&... arguments) {
    nb::tuple listed = nb::make_tuple(std::forward<Arguments>(arguments)...);
    PyObject* result = nullptr;
    acquire_or_park([&] { result = PyObject_CallObject(function.ptr(), listed.ptr()); });
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

// Drops a reference from any thread. During exit Python may be gone, so the object is left to the system.
inline void release_from_anywhere(PyObject* object) {
    if (!Py_IsInitialized()) return;
    acquire_or_park([&] {
        PyGILState_STATE state = PyGILState_Ensure();
        {
            nb::error_scope keep_pending_error;
            Py_DECREF(object);
        }
        PyGILState_Release(state);
    });
}

// A reference that any thread may copy and drop.
inline std::shared_ptr<PyObject> shared(nb::handle object) { return {object.inc_ref().ptr(), release_from_anywhere}; }

// An exception of Python's on its way through the core. nanobind's own cannot be dropped safely during exit.
struct PythonError : std::exception {
    explicit PythonError(nb::handle value) : value(shared(value)) {}
    std::shared_ptr<PyObject> value;
};

// For a call back into Python, from any thread. The call may let go of the GIL too, so all of it may have to park.
template <class Call>
void with_gil(Call call) {
    // Once Python is ending, it may be gone before it has made a state for one of the core's threads.
    while (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) std::this_thread::sleep_for(std::chrono::hours(1));
    std::exception_ptr error;
    acquire_or_park([&] {
        PyGILState_STATE state = PyGILState_Ensure();
        try {
            call();
        } catch (const nb::python_error& raised) {
            error = std::make_exception_ptr(PythonError(raised.value()));
        } catch (const std::exception&) {
            error = std::current_exception();
        }
        PyGILState_Release(state);
    });
    if (error) std::rethrow_exception(error);
}

// The same for a call in the midst of a read, whose Damage and Stopped go on as the core's own.
template <class Call>
void call_back(Call call) {
    with_gil([&] {
        try {
            call();
        } catch (const nb::python_error& error) {
            nb::module_ core = nb::module_::import_("slabwise._native");
            if (error.matches(core.attr("Stopped"))) throw Stopped();
            if (!error.matches(core.attr("Damage"))) throw;
            auto cause = nb::cast<nb::bytes>(nb::str(error.value()).attr("encode")("utf-8", "backslashreplace"));
            Failure failure(Failure::damaged, {cause.c_str(), cause.size()});  // it may quote a damaged name
            failure.object = nb::cast<int64_t>(error.value().attr("object"));
            throw failure;
        }
    });
}

// Lets Ctrl-C stop the work inside, and also `check`, unless that is None.
class WithoutGil {
public:
    explicit WithoutGil(nb::handle check = Py_None)
        : polling_([check] {
              with_gil([&] {
                  if (PyErr_CheckSignals() != 0) throw nb::python_error();
                  if (!check.is_none()) call_python(check);
              });
          }),
          state_(PyEval_SaveThread()) {}
    WithoutGil(const WithoutGil&) = delete;
    ~WithoutGil() {
        acquire_or_park([&] { PyEval_RestoreThread(state_); });
    }

private:
    Polling polling_;
    PyThreadState* state_;
};

template <class Work>
auto without_gil(Work work) {
    WithoutGil released;
    return work();
}

template <class Work>
auto without_gil(nb::handle check, Work work) {
    WithoutGil released(check);
    return work();
}

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes as_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

void bind_stores(nb::module_& module);
void bind_codecs(nb::module_& module);
void bind_encoding(nb::module_& module);
void bind_hdf5(nb::module_& module);
void bind_layouts(nb::module_& module);
void bind_reads(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_keys(nb::module_& module);
void bind_nested(nb::module_& module);
void bind_samples(nb::module_& module);
void bind_pictures(nb::module_& module);
void bind_folds(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_arrow(nb::module_& module);
void bind_references(nb::module_& module);
void bind_sparse(nb::module_& module);

}  // namespace slabwise
