/* The walk over the data that is about to be moved. */
#include "parts.h"

static PyMethodDef functions[] = {{0}};

bool add_moving(PyObject *module) { return PyModule_AddFunctions(module, functions) == 0; }
