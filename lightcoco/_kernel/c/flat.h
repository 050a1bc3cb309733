/* A record as bytes that say all that a program can tell about it, so that equal bytes mean an unedited record.
 * These bytes stay in the memory of one job. They are no part of a store. */
#ifndef FLAT_H
#define FLAT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "map.h"
#include "packed.h"

static inline size_t size_of(Cursor bytes) { return (size_t)(bytes.end - bytes.at); }

static inline Cursor contents_of(const Buffer *buffer) {
    return (Cursor){buffer->data, buffer->size ? buffer->data + buffer->size : buffer->data};
}

static inline bool are_equal(Cursor one, Cursor other) {
    return size_of(one) == size_of(other) && (!size_of(one) || !memcmp(one.at, other.at, size_of(one)));
}

/* What the kernel knows of numpy and the standard library. _containers/keeper.py sets it. */
typedef struct {
    PyObject *array_type, *enum_type;
    PyObject *scalar_types;           /* a tuple of numpy's, the floats first */
    PyObject *value_types;            /* a set of those whose objects no edit can reach */
    PyObject *make_array, *make_view; /* functions */
} Vocabulary;

extern Vocabulary vocabulary;

/* A record that stands inside another: which keeper it belongs to (0 is the record's own), and its number there. */
typedef struct {
    int64_t keeper, number;
} Link;

/* The objects that are written as a reference, and not as their contents. */
typedef struct Context {
    PyObject *symbols; /* a list. Members of enums join it as they are met */
    Map symbol_places; /* by address */
    bool (*find_link)(struct Context *context, PyObject *part, Link *link);
    PyObject *(*follow_link)(struct Context *context, Link link);
} Context;

typedef enum {
    FLAT,
    IN_USE, /* something else refers to a part of it */
    ODD,    /* it holds an object that only pickle can write */
} Flatness;

typedef struct {
    Buffer bytes;
    Buffer links;    /* each Link among the bytes */
    size_t borrowed; /* how many of the bytes are of long texts and tuples that have another owner too */
} Flat;

/* It runs no Python code, and sets no exception. */
Flatness flatten(Context *context, PyObject *record, Flat *flat);

PyObject *unflatten(Context *context, Cursor flat);

/* Whether two flat records are dicts that have the same value for a key, or both lack it. */
bool have_same_member(Cursor one, Cursor other, PyObject *key);

#endif
