// A Python extension that gets stuck, and one that throws.
#include <Python.h>

#include <stdexcept>
#include <unistd.h>

namespace device
{
volatile bool is_ready;

// Leaves dead frames on the stack, where a scan must not take them for live ones.
__attribute__((noinline)) int litter(int depth)
{
    volatile int own = depth;
    return depth ? litter(depth - 1) + own : 0;
}

__attribute__((noinline)) void wait_for_device(bool spins)
{
    volatile char buffer[2048];
    buffer[0] = 0;
    while (!is_ready && !buffer[0])
        spins ? void() : void(pause()); // stuck: wait_for_device
}

__attribute__((noinline)) int flush(bool spins)
{
    litter(40);
    wait_for_device(spins);
    return litter(1);
}
} // namespace device

static PyObject *flush(PyObject *, PyObject *spins)
{
    return PyLong_FromLong(device::flush(spins == Py_True));
}

static PyObject *fail(PyObject *, PyObject *)
{
    PyThreadState *state = PyEval_SaveThread();
    try {
        throw std::runtime_error("thrown");
    } catch (const std::exception &error) {
        PyEval_RestoreThread(state);
        return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    }
}

PyMODINIT_FUNC PyInit_extension()
{
    static PyMethodDef methods[] = {
        {"flush", flush, METH_O, nullptr}, {"fail", fail, METH_NOARGS, nullptr}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT,
                                 "extension",
                                 nullptr,
                                 -1,
                                 methods,
                                 nullptr,
                                 nullptr,
                                 nullptr,
                                 nullptr};
    return PyModule_Create(&module);
}
