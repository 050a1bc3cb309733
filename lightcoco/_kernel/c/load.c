/* Loading JSON text as real lists and dicts. */
#include "parts.h"

static PyMethodDef functions[] = {{0}};

bool add_loading(PyObject *module) { return PyModule_AddFunctions(module, functions) == 0; }
