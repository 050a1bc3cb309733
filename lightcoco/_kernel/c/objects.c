#include "objects.h"

#include <stdbool.h>

static inline bool is_simple(PyObject *value) {
    PyTypeObject *kind = Py_TYPE(value);
    return kind == &PyFloat_Type || kind == &PyLong_Type || kind == &PyUnicode_Type || kind == &PyBool_Type ||
           kind == &PyBytes_Type || value == Py_None;
}

static int add_part(PyObject *part, void *found) { return is_simple(part) ? 0 : PyList_Append(found, part); }

PyObject *parts_of(PyObject *Py_UNUSED(module), PyObject *level) {
    if (!PyList_Check(level)) return PyErr_Format(PyExc_TypeError, "parts_of(list)");
    PyObject *found = PyList_New(0);
    for (Py_ssize_t index = 0; found && index < PyList_GET_SIZE(level); index++) {
        PyObject *each = PyList_GET_ITEM(level, index);
        PyTypeObject *kind = Py_TYPE(each);
        bool has_parts = PyType_IS_GC(kind) && (!kind->tp_is_gc || kind->tp_is_gc(each)) && kind->tp_traverse;
        if (has_parts && kind->tp_traverse(each, add_part, found)) Py_CLEAR(found);
    }
    return found;
}
