/* Loops over Python objects, for the stand-ins. _containers/references.py says what their reference counts mean. */
#include "objects.h"

#include <stdbool.h>

enum { DEEPEST = 16, BYTES_A_NOTE = 8 };

static inline bool is_simple(PyObject *value) {
    PyTypeObject *kind = Py_TYPE(value);
    return kind == &PyFloat_Type || kind == &PyLong_Type || kind == &PyUnicode_Type || kind == &PyBool_Type ||
           kind == &PyBytes_Type || value == Py_None;
}

static int add_part(PyObject *part, void *found) { return is_simple(part) ? 0 : PyList_Append(found, part); }

PyObject *parts_of(PyObject *Py_UNUSED(module), PyObject *level) {
    if (!PyList_Check(level)) return PyErr_Format(PyExc_TypeError, "parts_of(list)");
    PyObject *found = PyList_New(0);
    for (Py_ssize_t index = 0; found && index < PyList_GET_SIZE(level); index++) {
        PyObject *each = PyList_GET_ITEM(level, index);
        PyTypeObject *kind = Py_TYPE(each);
        bool has_parts = PyType_IS_GC(kind) && (!kind->tp_is_gc || kind->tp_is_gc(each)) && kind->tp_traverse;
        if (has_parts && kind->tp_traverse(each, add_part, found)) Py_CLEAR(found);
    }
    return found;
}

PyObject *place_among(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2 || !PyMemoryView_Check(arguments[0])) return PyErr_Format(PyExc_TypeError, "place_among(view, int)");
    int64_t wanted = PyLong_AsLongLong(arguments[1]), number;
    Py_buffer numbers;
    if (PyErr_Occurred() || PyObject_GetBuffer(arguments[0], &numbers, PyBUF_SIMPLE) < 0) return NULL;
    Py_ssize_t low = 0, high = numbers.len / 8;
    while (low < high) {
        Py_ssize_t middle = low + (high - low) / 2;
        memcpy(&number, (const char *)numbers.buf + 8 * middle, 8);
        if (number < wanted) low = middle + 1;
        else high = middle;
    }
    PyBuffer_Release(&numbers);
    return PyLong_FromSsize_t(low);
}

/* One walk both takes a snapshot and checks one, so the two cannot disagree about what a record consists of. */
typedef struct {
    bool is_checking;
    PyObject **notes;
    Py_ssize_t count, room, bytes;
    PyObject *array_type, *value_types, *links; /* the last two only for taking */
} Walk;

static bool is_same(PyObject *one, PyObject *other) {
    if (!is_simple(one) || Py_TYPE(one) != Py_TYPE(other)) return false;
    if (!PyFloat_CheckExact(one)) return PyObject_RichCompareBool(one, other, Py_EQ) == 1;
    double numbers[] = {PyFloat_AS_DOUBLE(one), PyFloat_AS_DOUBLE(other)};
    return memcmp(numbers, numbers + 1, sizeof(double)) == 0;
}

static inline bool note(Walk *walk, PyObject *value) {
    if (walk->is_checking) {
        if (walk->count == walk->room) return false;
        PyObject *noted = walk->notes[walk->count++];
        return noted == value || is_same(noted, value);
    }
    if (walk->count == walk->room) {
        PyObject **notes = PyMem_Realloc(walk->notes, (size_t)(walk->room = 2 * walk->room + 64) * sizeof *notes);
        if (!notes) return false;
        walk->notes = notes;
    }
    Py_INCREF(value);
    walk->notes[walk->count++] = value;
    if (PyUnicode_CheckExact(value)) walk->bytes += PyUnicode_GET_LENGTH(value);
    if (PyBytes_CheckExact(value)) walk->bytes += PyBytes_GET_SIZE(value);
    return true;
}

static bool note_new(Walk *walk, PyObject *value) {
    bool done = value && note(walk, value);
    Py_XDECREF(value);
    return done;
}

static bool note_bytes(Walk *walk, const void *data, Py_ssize_t size) {
    if (!walk->is_checking) return note_new(walk, PyBytes_FromStringAndSize(data, size));
    PyObject *noted = walk->count < walk->room ? walk->notes[walk->count++] : Py_None;
    return PyBytes_CheckExact(noted) && PyBytes_GET_SIZE(noted) == size &&
           (!size || memcmp(PyBytes_AS_STRING(noted), data, (size_t)size) == 0);
}

static bool visit(Walk *walk, PyObject *part, int depth);

static PyObject *attribute(PyObject *value, const char *spelling, PyObject **name) {
    return value && (*name || (*name = PyUnicode_InternFromString(spelling))) ? PyObject_GetAttr(value, *name) : NULL;
}

/* Other dtypes hold pointers, or have fields that can be renamed. */
static bool is_plain_dtype(PyObject *dtype) {
    static PyObject *name;
    PyObject *kind = attribute(dtype, "kind", &name);
    const char *letter = kind ? PyUnicode_AsUTF8(kind) : NULL;
    bool is_plain = letter && strspn(letter, "biufcSU");
    Py_XDECREF(kind);
    return is_plain;
}

static bool enter_array(Walk *walk, PyObject *array) {
    static PyObject *base_name, *dtype_name;
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_ND) < 0) return false; /* it is not contiguous */
    PyObject *base = attribute(array, "base", &base_name), *dtype = attribute(base ? array : NULL, "dtype", &dtype_name);
    bool done = dtype && note(walk, dtype) && (walk->is_checking || is_plain_dtype(dtype)) &&
                note_new(walk, PyBool_FromLong(view.readonly)) &&
                note_bytes(walk, view.shape, view.ndim * (Py_ssize_t)sizeof *view.shape);
    if (done && (PyObject *)Py_TYPE(base) == walk->array_type) { /* a view, which is fine if it is of a link's target */
        done = visit(walk, base, 0) && note_new(walk, PyLong_FromVoidPtr(view.buf));
    } else if (done) { /* the array and our variable are the two owners of a private bytearray */
        done = (base == Py_None || PyBytes_CheckExact(base) || (PyByteArray_CheckExact(base) && Py_REFCNT(base) == 2)) &&
               note_bytes(walk, view.buf, view.len);
    }
    Py_XDECREF(base);
    Py_XDECREF(dtype);
    PyBuffer_Release(&view);
    return done;
}

static bool enter(Walk *walk, PyObject *value, int depth) {
    if (depth > DEEPEST || !note(walk, (PyObject *)Py_TYPE(value))) return false;
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
        if (!note_new(walk, PyLong_FromSsize_t(Py_SIZE(value)))) return false;
        for (Py_ssize_t index = 0; index < Py_SIZE(value); index++) {
            PyObject *part = PySequence_Fast_GET_ITEM(value, index);
            if (!(is_simple(part) ? note(walk, part) : visit(walk, part, depth))) return false;
        }
        return true;
    }
    if (PyDict_CheckExact(value)) {
        if (!note_new(walk, PyLong_FromSsize_t(PyDict_GET_SIZE(value)))) return false;
        PyObject *key, *part;
        for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &part);) {
            if (!is_simple(key) || !note(walk, key)) return false;
            if (!(is_simple(part) ? note(walk, part) : visit(walk, part, depth))) return false;
        }
        return true;
    }
    return (PyObject *)Py_TYPE(value) == walk->array_type && enter_array(walk, value);
}

static bool is_link(Walk *walk, PyObject *part) {
    PyObject *id = PyLong_FromVoidPtr(part);
    bool found = id && PySequence_Contains(walk->links, id) == 1;
    Py_XDECREF(id);
    return found;
}

static bool visit(Walk *walk, PyObject *part, int depth) {
    PyObject *kind = (PyObject *)Py_TYPE(part);
    bool is_plain = PyList_CheckExact(part) || PyDict_CheckExact(part) || PyTuple_CheckExact(part);
    if (Py_REFCNT(part) == 1 && (is_plain || kind == walk->array_type)) return enter(walk, part, depth + 1);
    if (PyType_Check(part)) return false; /* among the notes, a type starts a container */
    if (walk->is_checking) return note(walk, part);
    Py_INCREF(part); /* hashing its type may run Python code */
    bool done = (is_link(walk, part) || (PyTuple_CheckExact(part) && !Py_SIZE(part)) ||
                 PySequence_Contains(walk->value_types, kind) == 1) &&
                note(walk, part);
    Py_DECREF(part);
    return done;
}

/* A walk that fails only sends the record the slow way, so its error is dropped. */
PyObject *snapshot(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "snapshot(array_type, value_types, item, links)");
    Walk walk = {.array_type = arguments[0], .value_types = arguments[1], .links = arguments[3]};
    bool done = enter(&walk, arguments[2], 0) &&
                note_new(&walk, PyLong_FromSsize_t(walk.bytes + BYTES_A_NOTE * walk.count));
    PyObject *notes = done ? PyTuple_New(walk.count) : NULL;
    for (Py_ssize_t index = 0; index < walk.count; index++) {
        if (notes) PyTuple_SET_ITEM(notes, index, walk.notes[index]);
        else Py_DECREF(walk.notes[index]);
    }
    PyMem_Free(walk.notes);
    PyErr_Clear();
    return notes ? notes : PyTuple_New(0);
}

PyObject *is_untouched(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4 || !PyDict_Check(arguments[1]) || !PyTuple_Check(arguments[3])) {
        return PyErr_Format(PyExc_TypeError, "is_untouched(array_type, held, key, snapshot)");
    }
    Walk walk = {true, PySequence_Fast_ITEMS(arguments[3]), .room = Py_SIZE(arguments[3]) - 1, .array_type = arguments[0]};
    PyObject *item = PyDict_GetItemWithError(arguments[1], arguments[2]);
    bool is_equal = item && Py_REFCNT(item) == 1 && walk.room > 0 && enter(&walk, item, 0) && walk.count == walk.room;
    PyErr_Clear();
    return PyBool_FromLong(is_equal);
}
