/* From packed bytes to Python values, and to JSON. These need the GIL. */
#ifndef VALUES_H
#define VALUES_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "keys.h"

/* A choice has a byte for each key number: one of these, or the key's place in the result, from 1. */
enum { CHOICE_SKIP = 0, CHOICE_KEEP = 255, MAX_PLACED = 64 };

typedef struct {
    Cursor cursor;
    PyObject *keys;       /* a tuple of str */
    PyObject *parse_text; /* json.loads */
    bool compresses_rle;
} Unpacker;

/* Call once, before any record is unpacked. */
bool prepare_unpacking(void);

/* A dict. `choice` may be NULL. Damage raises ValueError. */
PyObject *unpack_record(Unpacker *unpacker, const uint8_t *choice);

/* Append a value as JSON. False on damage, or if memory has run out. */
bool write_json(Unpacker *unpacker, Buffer *out, int depth);

/* Write the 8 + 6 * points numbers of one word. */
bool sample_word(PyObject *curve, const double *weights, size_t points, double *out);

static inline PyObject *raise_damaged(void) {
    PyErr_SetString(PyExc_ValueError, "not a packed record");
    return NULL;
}

#endif
