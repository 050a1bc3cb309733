/* What the files that work with Python's objects share. Include it first, since Python.h sets what the system's headers
 * declare. A function that returns NULL or false has set an exception, unless it says otherwise. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "packed.h"

static inline void drop_reference(PyObject **variable) { Py_XDECREF(*variable); }

/* A variable with one of these marks gives up what it has when its block ends. It must start as NULL or {0}. */
#define OWNED __attribute__((cleanup(drop_reference)))
#define RELEASED __attribute__((cleanup(PyBuffer_Release)))
#define FREED __attribute__((cleanup(free_buffer)))

static inline PyObject *new_reference(PyObject *value) {
    Py_XINCREF(value);
    return value;
}

/* These two take over their references, any of which may be NULL after an error. */
static inline bool append_new(PyObject *list, PyObject *item) {
    bool done = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return done;
}

static inline bool set_new(PyObject *dict, PyObject *key, PyObject *value) {
    bool done = key && value && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return done;
}

static inline PyObject *bytes_of(Cursor bytes) {
    return PyBytes_FromStringAndSize((const char *)bytes.at, (Py_ssize_t)size_of(bytes));
}

/* Each file lists the functions that Python calls, for module.c. */
#define FUNCTION(name, convention) {#name, (PyCFunction)(void (*)(void))name, convention, NULL}
extern PyMethodDef scan_functions[], read_functions[], curve_functions[], load_functions[], move_functions[],
    keeper_functions[];
extern PyTypeObject keeper_type;
bool prepare_unpacking(void), add_lookups(PyObject *module);

/* A choice has a byte for each key number: one of these, or the key's place in the result, from 1. */
enum { CHOICE_SKIP = 0, CHOICE_KEEP = 255, MAX_PLACED = 64 };

typedef struct {
    Cursor cursor;
    PyObject *keys;        /* a tuple of str */
    const uint8_t *choice; /* for a record's own keys, or NULL */
    bool compresses_rle;
    struct Table *table; /* of equal.h, if equal values are to be one object */
} Unpacker;

PyObject *unpack_record(Unpacker *unpacker), *unpack_value(Unpacker *unpacker, int depth);

/* Append a value as JSON. False on damage, or if memory has run out, and perhaps with no exception. */
bool write_json(Unpacker *unpacker, Buffer *out, int depth);

static inline PyObject *raise_damaged(void) {
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "not a packed record");
}
