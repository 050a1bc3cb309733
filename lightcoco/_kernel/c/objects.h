/* A step of the walks over records. Its plain twin is in _containers/graph.py. */
#ifndef OBJECTS_H
#define OBJECTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *parts_of(PyObject *module, PyObject *level);

#endif
