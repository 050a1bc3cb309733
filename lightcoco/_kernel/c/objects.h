/* Loops over Python objects, for the stand-ins. Their plain twins are in _containers, beside their callers. */
#ifndef OBJECTS_H
#define OBJECTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *parts_of(PyObject *module, PyObject *level);
PyObject *place_among(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *snapshot(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *is_untouched(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif
