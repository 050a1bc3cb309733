/* One object for equal numbers, for a program that holds many records at once. Most of a record is floats that repeat.
 */
#ifndef POOL_H
#define POOL_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

typedef struct {
    uint64_t bits;
    PyObject *object;
} PooledNumber;

typedef struct {
    PooledNumber *numbers; /* made on first use */
} Pool;

/* Put the pool's numbers into a record that nothing else has seen yet. It runs no Python code, and cannot fail. */
void pool_numbers(Pool *pool, PyObject *record);

void clear_pool(Pool *pool);

#endif
