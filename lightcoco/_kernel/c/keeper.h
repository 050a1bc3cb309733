/* The compiled half of a Keeper. _containers/plain_keeper.py has the same methods, and says what each does. */
#ifndef KEEPER_H
#define KEEPER_H

#include "flat.h"

extern PyTypeObject keeper_type;

/* `keeper[number]`. */
PyObject *keeper_record(PyObject *keeper, int64_t number);

#endif
