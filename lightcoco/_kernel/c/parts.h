/* The parts of the kernel that list their own functions and types. Each returns false with an exception set. */
#ifndef PARTS_H
#define PARTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

bool add_keeping(PyObject *module);
bool add_lookups(PyObject *module);
bool add_loading(PyObject *module);
bool add_moving(PyObject *module);

#endif
