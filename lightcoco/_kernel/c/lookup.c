/* The usual reads of a stand-in: a list's item, its iterator, and a dict's value for an integer key. They become
 * methods of the classes in _containers, read the attributes of those, and leave every other case to their Python. */
#include "keeper.h"

enum { SHIFT = 44 }; /* as in _containers/slots.py */
static const int64_t MASK = (1LL << SHIFT) - 1;

enum { SLOTS, CODES, TABLES, START, STEP, ARE_HASHES, HASHES, POSITIONS, VALUES, REMOVED, REPLACED, ITEM, HAS, NAMES };
static const char *const SPELLINGS[NAMES] = {"_slots",           "codes",   "tables",     "start",   "step",
                                             "_keys_are_hashes", "_hashes", "_positions", "_values", "_removed",
                                             "_replaced",        "_item",   "_has"};
static PyObject *names[NAMES];

/* A reference that its owner keeps alive until Python code next runs. NULL, without an exception, if there is none. */
static PyObject *peek(PyObject *owner, int name) {
    PyObject *value = owner ? PyObject_GetAttr(owner, names[name]) : NULL;
    if (owner && !value) PyErr_Clear();
    Py_XDECREF(value);
    return value;
}

/* The codes of a Slots, which are a range, or a buffer of 64-bit integers. */
typedef struct {
    const char *items;
    int64_t start, step, count;
} Codes;

static bool read_codes(PyObject *slots, Codes *codes) {
    PyObject *object = peek(slots, CODES);
    Py_buffer buffer;
    if (object && PyRange_Check(object)) {
        *codes = (Codes){NULL, PyLong_AsLongLong(peek(object, START)), PyLong_AsLongLong(peek(object, STEP)),
                         PyObject_Size(object)};
    } else if (object && PyObject_GetBuffer(object, &buffer, PyBUF_SIMPLE) == 0) {
        *codes = (Codes){buffer.buf, 0, 0, buffer.len / 8};
        PyBuffer_Release(&buffer);
    }
    bool done = object && !PyErr_Occurred();
    if (!done) PyErr_Clear();
    return done;
}

static inline int64_t code_at(const Codes *codes, int64_t index) {
    int64_t code = codes->start + index * codes->step;
    if (codes->items) memcpy(&code, codes->items + 8 * index, 8);
    return code;
}

static PyObject *item_of(PyObject *slots, int64_t code) {
    PyObject *tables = peek(slots, TABLES);
    if (!tables || !PyList_CheckExact(tables)) return PyErr_Format(PyExc_TypeError, "a Slots has a list of tables");
    OWNED PyObject *table = PySequence_GetItem(tables, code < 0 ? -1 : code >> SHIFT);
    if (!table) return NULL;
    if (PyObject_TypeCheck(table, &keeper_type)) return keeper_record((Keeper *)table, code & MASK);
    OWNED PyObject *row = PyLong_FromLongLong(code & MASK);
    return !row || PyRange_Check(table) ? new_reference(row) : PyObject_GetItem(table, row); /* the range is INTEGERS */
}

static PyObject *ask_python(PyObject *const *arguments, Py_ssize_t count, int name) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "this method takes one argument");
    return PyObject_CallMethodObjArgs(arguments[0], names[name], arguments[1], NULL);
}

static bool read_integer(PyObject *const *arguments, Py_ssize_t count, int64_t *number) {
    int overflows = true;
    if (count == 2 && PyLong_CheckExact(arguments[1])) *number = PyLong_AsLongLongAndOverflow(arguments[1], &overflows);
    return !overflows;
}

static PyObject *sequence_item(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    int64_t index;
    Codes codes;
    PyObject *slots;
    if (read_integer(arguments, count, &index) && read_codes(slots = peek(arguments[0], SLOTS), &codes) && index >= 0 &&
        index < codes.count) {
        return item_of(slots, code_at(&codes, index));
    }
    return ask_python(arguments, count, ITEM);
}

static bool lacks(PyObject *positions, int64_t position) {
    if (positions && PyObject_Size(positions) == 0) return true;
    OWNED PyObject *key = positions ? PyLong_FromLongLong(position) : NULL;
    int found = key ? PySequence_Contains(positions, key) : -1;
    if (found < 0) PyErr_Clear();
    return found == 0;
}

/* The position of a key that the dict has had from the start, or -1. */
static int64_t position_of(PyObject *const *arguments, Py_ssize_t count) {
    int64_t key, at = 0;
    Codes hashes, positions;
    if (!read_integer(arguments, count, &key) || key < 0 || peek(arguments[0], ARE_HASHES) != Py_True ||
        !read_codes(peek(arguments[0], HASHES), &hashes) || !read_codes(peek(arguments[0], POSITIONS), &positions)) {
        return -1;
    }
    if (!hashes.items) at = key - hashes.start;
    for (int64_t size = hashes.items ? hashes.count : 0; size > 1; size -= size / 2) {
        at += code_at(&hashes, at + size / 2) <= key ? size / 2 : 0;
    }
    if (at < 0 || at >= hashes.count || at >= positions.count || code_at(&hashes, at) != key) return -1;
    return lacks(peek(arguments[0], REMOVED), code_at(&positions, at)) ? code_at(&positions, at) : -1;
}

static PyObject *mapping_item(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    int64_t position = position_of(arguments, count);
    Codes codes;
    PyObject *slots;
    if (position >= 0 && lacks(peek(arguments[0], REPLACED), position) &&
        read_codes(slots = peek(peek(arguments[0], VALUES), SLOTS), &codes) && position < codes.count) {
        return item_of(slots, code_at(&codes, position));
    }
    return ask_python(arguments, count, ITEM);
}

static PyObject *mapping_has(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (position_of(arguments, count) >= 0) Py_RETURN_TRUE;
    return ask_python(arguments, count, HAS);
}

/* As a list's, it sees changes that are made on the way. */
typedef struct {
    PyObject_HEAD
    PyObject *sequence, *last_codes; /* the second only if they cannot change: a range, or a view of a file */
    Codes codes;
    int64_t index;
} Iterator;

enum { STRETCH = 1024 }; /* of items, after each of which the sequence is told */

static PyObject *next_item(Iterator *self) {
    if (self->sequence && self->index % STRETCH == STRETCH - 1) {
        OWNED PyObject *answer = PyObject_CallMethod(self->sequence, "_report_scan", "i", STRETCH);
        if (!answer) return NULL;
    }
    if (!self->sequence) return NULL;
    PyObject *slots = peek(self->sequence, SLOTS), *codes = peek(slots, CODES);
    if (!codes || codes != self->last_codes) {
        if (!read_codes(slots, &self->codes)) { /* as after loading a pickle whose data is lost: Python says so */
            return PyObject_CallMethod(self->sequence, SPELLINGS[ITEM], "L", (long long)self->index++);
        }
        Py_XSETREF(self->last_codes, PyRange_Check(codes) || PyMemoryView_Check(codes) ? new_reference(codes) : NULL);
    }
    if (self->index < self->codes.count) return item_of(slots, code_at(&self->codes, self->index++));
    Py_CLEAR(self->sequence);
    return NULL;
}

/* As a list's iterator, so that its pickle loads as one. */
static PyObject *__reduce__(Iterator *self, PyObject *Py_UNUSED(nothing)) {
    OWNED PyObject *builtins = PyImport_ImportModule("builtins");
    PyObject *iter = builtins ? PyObject_GetAttrString(builtins, "iter") : NULL;
    if (!self->sequence) return Py_BuildValue("N(())", iter);
    return Py_BuildValue("N(O)L", iter, self->sequence, (long long)self->index);
}

static PyObject *__setstate__(Iterator *self, PyObject *state) {
    int64_t index = PyLong_AsLongLong(state);
    if (PyErr_Occurred()) return NULL;
    self->index = Py_MAX(index, 0);
    Py_RETURN_NONE;
}

static PyMethodDef iterator_methods[] = {FUNCTION(__reduce__, METH_NOARGS), FUNCTION(__setstate__, METH_O), {0}};

static int traverse(Iterator *self, visitproc visit, void *arg) {
    Py_VISIT(self->sequence);
    return 0;
}

static void deallocate(Iterator *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->sequence);
    Py_XDECREF(self->last_codes);
    PyObject_GC_Del(self);
}

static PyTypeObject iterator_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lightcoco._kernel._native.iterator",
    .tp_basicsize = sizeof(Iterator),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)deallocate,
    .tp_traverse = (traverseproc)traverse,
    .tp_methods = iterator_methods,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)next_item,
};

static PyObject *sequence_iterator(PyObject *Py_UNUSED(module), PyObject *sequence) {
    Iterator *made = (Iterator *)PyType_GenericAlloc(&iterator_type, 0);
    if (made) made->sequence = new_reference(sequence);
    return (PyObject *)made;
}

bool add_lookups(PyObject *module) {
    static PyMethodDef functions[] = {FUNCTION(sequence_item, METH_FASTCALL),
                                      FUNCTION(sequence_iterator, METH_O),
                                      FUNCTION(mapping_item, METH_FASTCALL),
                                      FUNCTION(mapping_has, METH_FASTCALL),
                                      {0}};
    bool ok = PyType_Ready(&iterator_type) == 0;
    for (int name = 0; ok && name < NAMES; name++) ok = (names[name] = PyUnicode_InternFromString(SPELLINGS[name]));
    for (PyMethodDef *each = functions; ok && each->ml_name; each++) {
        OWNED PyObject *function = PyCFunction_New(each, NULL),
                       *method = function ? PyInstanceMethod_New(function) : NULL;
        ok = method && PyObject_SetAttrString(module, each->ml_name, method) == 0;
    }
    return ok;
}
