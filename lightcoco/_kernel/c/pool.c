#include "pool.h"

#include <stdbool.h>

enum { BITS = 18, DEEPEST = 8, MOST_PREFETCHED = 128 };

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

static inline PooledNumber *pair_for(const Pool *pool, uint64_t bits) {
    return pool->numbers + (((bits ^ bits >> 32) * 0x9E3779B97F4A7C15 >> (64 - BITS)) & ~(uint64_t)1);
}

/* The pool's equal of a value, or NULL. A new number takes the place of one that has not been met twice. */
static PyObject *pooled(Pool *pool, PyObject *value) {
    uint64_t bits;
    if (!bits_of(value, &bits)) return NULL;
    PooledNumber *pair = pair_for(pool, bits);
    for (PooledNumber *each = pair; each < pair + 2 && each->object; each++) {
        if (each->bits == bits && Py_TYPE(each->object) == Py_TYPE(value)) return each->object;
    }
    PyObject *first = pair[0].object, *second = pair[1].object;
    PooledNumber *rarer = pair + (first && (!second || Py_REFCNT(second) < Py_REFCNT(first)));
    if (!rarer->object || Py_REFCNT(rarer->object) <= 2) {
        Py_INCREF(value);
        Py_XSETREF(rarer->object, value);
        rarer->bits = bits;
    }
    return NULL;
}

/* The pool and its numbers are too large for the processor's cache. This way, the waits for a list's overlap. */
static void prefetch(const Pool *pool, PyObject *list) {
    const PooledNumber *pairs[MOST_PREFETCHED];
    int count = 0;
    for (Py_ssize_t index = 0; index < Py_SIZE(list) && count < MOST_PREFETCHED; index++) {
        uint64_t bits;
        if (bits_of(PyList_GET_ITEM(list, index), &bits)) __builtin_prefetch(pairs[count++] = pair_for(pool, bits));
    }
    while (count--) __builtin_prefetch(pairs[count]->object, 1);
}

static void visit(Pool *pool, PyObject *container, int depth) {
    PyObject *key, *value, *equal;
    if (depth > DEEPEST || Py_REFCNT(container) != 1) return;
    if (PyList_CheckExact(container)) {
        bool has_only_numbers = Py_SIZE(container) > 0;
        prefetch(pool, container);
        for (Py_ssize_t index = 0; index < Py_SIZE(container); index++) {
            PyObject **item = PySequence_Fast_ITEMS(container) + index;
            if (Py_REFCNT(*item) == 1 && (equal = pooled(pool, *item))) {
                Py_INCREF(equal);
                Py_SETREF(*item, equal);
            } else {
                visit(pool, *item, depth + 1);
            }
            has_only_numbers &= PyFloat_CheckExact(*item) || PyLong_CheckExact(*item);
        }
        /* The collector would read each number again at every pass, which takes longer than making the records. If the
         * program later closes a circle through this list, that circle is never freed, and nothing worse happens. */
        if (has_only_numbers) PyObject_GC_UnTrack(container);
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
    for (size_t at = 0; pool->numbers && at < 1 << BITS; at++) Py_XDECREF(pool->numbers[at].object);
    free(pool->numbers);
    pool->numbers = NULL;
}
