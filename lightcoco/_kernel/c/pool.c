#include "pool.h"

#include <stdbool.h>

enum { BITS = 18, DEEPEST = 8 };

/* Unlike `==`, this tells 0.0 from -0.0. False for what the pool does not take. */
static inline bool bits_of(PyObject *value, uint64_t *bits) {
    int overflows = 0;
    if (PyFloat_CheckExact(value)) {
        double number = PyFloat_AS_DOUBLE(value);
        memcpy(bits, &number, sizeof *bits);
        return !isnan(number);
    }
    if (!PyLong_CheckExact(value)) return false;
    *bits = (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflows);
    return !overflows;
}

/* The pool's equal of a value, or NULL. A new number takes the place of one that has not been met twice. */
static PyObject *pooled(Pool *pool, PyObject *value) {
    uint64_t bits, other;
    if (!bits_of(value, &bits)) return NULL;
    PyObject **pair = pool->numbers + (((bits ^ bits >> 32) * 0x9E3779B97F4A7C15 >> (64 - BITS)) & ~(uint64_t)1);
    for (PyObject **each = pair; each < pair + 2 && *each; each++) {
        if (Py_TYPE(*each) == Py_TYPE(value) && bits_of(*each, &other) && other == bits) return *each;
    }
    PyObject **rarer = pair + (pair[0] && (!pair[1] || Py_REFCNT(pair[1]) < Py_REFCNT(pair[0])));
    if (!*rarer || Py_REFCNT(*rarer) <= 2) {
        Py_INCREF(value);
        Py_XSETREF(*rarer, value);
    }
    return NULL;
}

static void visit(Pool *pool, PyObject *container, int depth) {
    PyObject *key, *value, *equal;
    if (depth > DEEPEST || Py_REFCNT(container) != 1) return;
    if (PyList_CheckExact(container)) {
        for (Py_ssize_t index = 0; index < Py_SIZE(container); index++) {
            PyObject **item = PySequence_Fast_ITEMS(container) + index;
            if (Py_REFCNT(*item) == 1 && (equal = pooled(pool, *item))) {
                Py_INCREF(equal);
                Py_SETREF(*item, equal);
            } else {
                visit(pool, *item, depth + 1);
            }
        }
    } else if (PyDict_CheckExact(container)) {
        for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &value);) {
            if (!PyUnicode_CheckExact(key)) return; /* comparing another key might run Python code */
            if (Py_REFCNT(value) != 1 || !(equal = pooled(pool, value))) visit(pool, value, depth + 1);
            else if (PyDict_SetItem(container, key, equal) < 0) PyErr_Clear();
        }
    }
}

void pool_numbers(Pool *pool, PyObject *record) {
    if (pool->numbers || (pool->numbers = calloc(1 << BITS, sizeof *pool->numbers))) visit(pool, record, 0);
}

void clear_pool(Pool *pool) {
    for (size_t at = 0; pool->numbers && at < 1 << BITS; at++) Py_XDECREF(pool->numbers[at]);
    free(pool->numbers);
    pool->numbers = NULL;
}
