/* The walk over the data that is about to be moved, and the renewal of what stays.
 *
 * _move/result/numbering.py has the walk in plain Python, and says what each function does. Renewal runs no Python code
 * and keeps the GIL, so neither another thread nor a signal handler sees it under way. The caller pauses the collector.
 */
#include "kernel.h"

enum { DEEPEST = 32, FEW = 32, NOT_NUMBERED = -1, FAILED = -2, LARGEST_RENEWED = 4096 };

static inline bool is_simple(PyObject *value) {
    PyTypeObject *kind = Py_TYPE(value);
    return kind == &PyFloat_Type || kind == &PyLong_Type || kind == &PyUnicode_Type || kind == &PyBool_Type ||
           kind == &PyBytes_Type || value == Py_None;
}

static inline bool is_builtin(PyObject *value) {
    return PyList_CheckExact(value) || PyDict_CheckExact(value) || PyTuple_CheckExact(value);
}

static bool is_constant(PyObject *value, int depth) {
    if (!PyTuple_CheckExact(value) || Py_SIZE(value) >= FEW || depth > DEEPEST) return is_simple(value);
    for (Py_ssize_t index = 0; index < Py_SIZE(value); index++) {
        if (!is_constant(PyTuple_GET_ITEM(value, index), depth + 1)) return false;
    }
    return true;
}

static int add_part(PyObject *part, void *found) { return is_simple(part) ? 0 : PyList_Append(found, part); }

/* A step of the walks in _containers/graph.py. */
static PyObject *parts_of(PyObject *Py_UNUSED(module), PyObject *level) {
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

/* A hash table by address, in a quarter of the memory of a Map. Each slot is 0, or one more than a place in
 * `objects`. At most half are taken. */
typedef struct {
    PyObject *slots, *objects;
} Numbering;

static uint32_t *slot_of(Numbering table, PyObject *value) {
    uint32_t *slots = (uint32_t *)PyByteArray_AS_STRING(table.slots);
    size_t mask = (size_t)Py_SIZE(table.slots) / sizeof *slots - 1;
    size_t at = (size_t)((uint64_t)(uintptr_t)value * 0x9E3779B97F4A7C15u >> 32) & mask;
    while (slots[at] && PyList_GET_ITEM(table.objects, slots[at] - 1) != value) at = (at + 1) & mask;
    return slots + at;
}

static int64_t number_in(Numbering table, PyObject *value) {
    return Py_SIZE(table.slots) ? (int64_t)*slot_of(table, value) - 1 : NOT_NUMBERED;
}

static int64_t add(Numbering table, PyObject *value) {
    Py_ssize_t count = Py_SIZE(table.objects), size = Py_SIZE(table.slots);
    if (count >= INT32_MAX) return PyErr_NoMemory(), FAILED;
    if (2 * (count + 1) * (Py_ssize_t)sizeof(uint32_t) > size) {
        if (PyByteArray_Resize(table.slots, size = size ? 2 * size : 1024) < 0) return FAILED;
        memset(PyByteArray_AS_STRING(table.slots), 0, (size_t)size);
        for (Py_ssize_t at = 0; at < count; at++)
            *slot_of(table, PyList_GET_ITEM(table.objects, at)) = (uint32_t)at + 1;
    }
    if (PyList_Append(table.objects, value) < 0) return FAILED;
    *slot_of(table, value) = (uint32_t)count + 1;
    return count;
}

static bool add_number(PyObject *numbers, int64_t number) {
    Py_ssize_t size = Py_SIZE(numbers);
    if (PyByteArray_Resize(numbers, size + (Py_ssize_t)sizeof number) < 0) return false;
    memcpy(PyByteArray_AS_STRING(numbers) + size, &number, sizeof number);
    return true;
}

typedef struct {
    Numbering table;
    PyObject *stops, *inner, *others;
} Walk;

static int64_t meet(Walk *walk, PyObject *value, int depth);

static inline bool meet_part(Walk *walk, PyObject *part, int depth) {
    int64_t number = is_simple(part) ? NOT_NUMBERED : meet(walk, part, depth);
    return number == NOT_NUMBERED || (number != FAILED && add_number(walk->inner, number));
}

static bool enter(Walk *walk, PyObject *value, int depth) {
    if (!is_builtin(value) || depth > DEEPEST) return PyList_Append(walk->others, value) == 0;
    if (PyDict_CheckExact(value)) {
        PyObject *key, *part;
        for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &part);) {
            if (!meet_part(walk, key, depth + 1) || !meet_part(walk, part, depth + 1)) return false;
        }
        return true;
    }
    for (Py_ssize_t index = 0; index < Py_SIZE(value); index++) {
        if (!meet_part(walk, PySequence_Fast_GET_ITEM(value, index), depth + 1)) return false;
    }
    return true;
}

static int64_t meet(Walk *walk, PyObject *value, int depth) {
    int64_t number = NOT_NUMBERED;
    if (is_constant(value, 0)) return number;
    if (Py_REFCNT(value) > (depth ? 1 : 2)) { /* the list that the walk was given is no owner */
        if ((number = number_in(walk->table, value)) != NOT_NUMBERED) return number;
        OWNED PyObject *id = PyLong_FromVoidPtr(value);
        int is_stop = id ? PySet_Contains(walk->stops, id) : -1;
        if (is_stop < 0 || (number = add(walk->table, value)) == FAILED) return FAILED;
        if (is_stop) return number;
    }
    return enter(walk, value, depth) ? number : FAILED;
}

static PyObject *walk_level(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Walk walk;
    PyObject *level;
    if (!PyArg_ParseTuple(arguments, "YO!O!O!", &walk.table.slots, &PyList_Type, &walk.table.objects, &PyList_Type,
                          &level, &PySet_Type, &walk.stops)) {
        return NULL;
    }
    PyObject *result =
        Py_BuildValue("NN[]", PyByteArray_FromStringAndSize("", 0), PyByteArray_FromStringAndSize("", 0));
    if (!result) return NULL;
    walk.inner = PyTuple_GET_ITEM(result, 1);
    walk.others = PyTuple_GET_ITEM(result, 2);
    for (Py_ssize_t index = 0; result && index < Py_SIZE(level); index++) {
        int64_t number = meet(&walk, PyList_GET_ITEM(level, index), 0);
        if (number == FAILED || !add_number(PyTuple_GET_ITEM(result, 0), number)) Py_CLEAR(result);
    }
    return result;
}

static bool is_table(PyObject *const *arguments) {
    return PyByteArray_Check(arguments[0]) && PyList_Check(arguments[1]);
}

static PyObject *number_of(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3 || !is_table(arguments)) return PyErr_Format(PyExc_TypeError, "number_of(table, objects, value)");
    return PyLong_FromLongLong(number_in((Numbering){arguments[0], arguments[1]}, arguments[2]));
}

static PyObject *link_to(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 5 || !is_table(arguments) || !PyByteArray_Check(arguments[2])) {
        return PyErr_Format(PyExc_TypeError, "link_to(table, objects, records, otherwise, part)");
    }
    PyObject *part = arguments[4];
    if (is_simple(part)) Py_RETURN_NONE;
    int64_t number = number_in((Numbering){arguments[0], arguments[1]}, part), record = NOT_NUMBERED;
    if (number == NOT_NUMBERED && is_builtin(part)) Py_RETURN_NONE;
    if (number != NOT_NUMBERED && number < Py_SIZE(arguments[2]) / 8) {
        memcpy(&record, PyByteArray_AS_STRING(arguments[2]) + 8 * number, 8);
    }
    return record >= 0 ? PyLong_FromLongLong(record) : PyObject_CallFunctionObjArgs(arguments[3], part, NULL);
}

/* Renewal. What is replaced is either immutable, or has no other owner that could tell the copy from the original. */
typedef struct {
    PyObject *array_type, *copies; /* by id, what has replaced each string that has several owners */
    PyObject *retired;             /* the originals. Were one freed at once, the next copy would take its place */
} Renewal;

static PyObject *renewed(Renewal *renewal, PyObject *value, int depth);

/* NULL if it cannot be copied, perhaps with an exception. */
static PyObject *copy_of_array(PyObject *array) {
    RELEASED Py_buffer from = {0}, to = {0};
    OWNED PyObject *base = PyObject_GetAttrString(array, "base"), *dtype = PyObject_GetAttrString(array, "dtype"),
                   *shape = PyObject_GetAttrString(array, "shape");
    bool has_weak_references = *(PyObject **)((char *)array + Py_TYPE(array)->tp_weaklistoffset);
    if (base != Py_None || !dtype || !shape || has_weak_references) return NULL;
    if (PyObject_GetBuffer(array, &from, PyBUF_CONTIG | PyBUF_FORMAT) < 0) return NULL; /* read-only, or with gaps */
    if (from.len > LARGEST_RENEWED || strchr(from.format, 'O')) return NULL;
    OWNED PyObject *copy = PyObject_CallFunctionObjArgs((PyObject *)Py_TYPE(array), shape, dtype, NULL);
    if (!copy || PyObject_GetBuffer(copy, &to, PyBUF_CONTIG) < 0) return NULL;
    memcpy(to.buf, from.buf, (size_t)from.len);
    return new_reference(copy);
}

static PyObject *copy_of_leaf(Renewal *renewal, PyObject *value) {
    if ((PyObject *)Py_TYPE(value) == renewal->array_type) {
        PyObject *copy = copy_of_array(value);
        PyErr_Clear();
        if (copy) return copy;
    }
    if (PyFloat_CheckExact(value) && !isnan(PyFloat_AS_DOUBLE(value)))
        return PyFloat_FromDouble(PyFloat_AS_DOUBLE(value));
    if (PyLong_CheckExact(value)) {
        int is_huge;
        long long number = PyLong_AsLongLongAndOverflow(value, &is_huge);
        if (!is_huge) return PyLong_FromLongLong(number);
    }
    if (PyUnicode_CheckExact(value) && !PyUnicode_CHECK_INTERNED(value) &&
        PyUnicode_GetLength(value) <= LARGEST_RENEWED) {
        return PyUnicode_FromKindAndData((int)PyUnicode_KIND(value), PyUnicode_DATA(value),
                                         PyUnicode_GET_LENGTH(value));
    }
    return new_reference(value);
}

static bool renew_list(Renewal *renewal, PyObject *list) {
    for (Py_ssize_t index = 0; index < Py_SIZE(list); index++) {
        PyObject *old = PyList_GET_ITEM(list, index), *fresh = renewed(renewal, old, 1);
        if (!fresh || PyList_Append(renewal->retired, old) < 0) return Py_XDECREF(fresh), false;
        PyList_SetItem(list, index, fresh);
    }
    return true;
}

/* A key of another type might run Python code to be hashed. With a gap, a refill would lead an iterator astray. */
static bool can_refill(PyObject *dict) {
    PyObject *key;
    Py_ssize_t at = 0;
    while (PyDict_Next(dict, &at, &key, NULL)) {
        if (!is_constant(key, 0)) return false;
    }
    return at == PyDict_GET_SIZE(dict);
}

static PyObject *copy_of_dict(Renewal *renewal, PyObject *dict, int depth) {
    PyObject *copy = PyDict_New(), *key, *value;
    for (Py_ssize_t at = 0; copy && PyDict_Next(dict, &at, &key, &value);) {
        key = renewed(renewal, key, depth + 1);
        if (!set_new(copy, key, key ? renewed(renewal, value, depth + 1) : NULL)) Py_CLEAR(copy);
    }
    return copy;
}

static bool renew_dict(Renewal *renewal, PyObject *container) {
    if (!PyDict_Check(container) || PyODict_Check(container) || !can_refill(container)) return true;
    OWNED PyObject *copy = copy_of_dict(renewal, container, 0);
    PyObject *old = copy ? Py_BuildValue("NN", PyDict_Keys(container), PyDict_Values(container)) : NULL;
    if (!append_new(renewal->retired, old)) return false;
    PyDict_Clear(container);
    return PyDict_Update(container, copy) == 0;
}

static PyObject *copy_of(Renewal *renewal, PyObject *value, int depth) {
    if (PyDict_CheckExact(value)) return can_refill(value) ? copy_of_dict(renewal, value, depth) : new_reference(value);
    if (!is_builtin(value)) return copy_of_leaf(renewal, value);
    PyObject *copy = PyList_CheckExact(value) ? PyList_New(Py_SIZE(value)) : PyTuple_New(Py_SIZE(value));
    for (Py_ssize_t index = 0; copy && index < Py_SIZE(value); index++) {
        PyObject *item = renewed(renewal, PySequence_Fast_GET_ITEM(value, index), depth + 1);
        if (item) PySequence_Fast_ITEMS(copy)[index] = item;
        else Py_CLEAR(copy);
    }
    return copy;
}

static PyObject *renewed(Renewal *renewal, PyObject *value, int depth) {
    if (depth > DEEPEST) return new_reference(value);
    if (Py_REFCNT(value) == 1 || PyFloat_CheckExact(value) || PyLong_CheckExact(value))
        return copy_of(renewal, value, depth);
    if (!PyUnicode_CheckExact(value)) return new_reference(value);
    OWNED PyObject *id = PyLong_FromVoidPtr(value), *copy = id ? copy_of_leaf(renewal, value) : NULL;
    return copy ? new_reference(PyDict_SetDefault(renewal->copies, id, copy)) : NULL;
}

/* Only a set that iterates as `range(n)`, as that of detectron2's MapDataset does, is rebuilt in the same order. */
static bool renew_indices(PyObject *set) {
    PyObject *members = PySequence_List(set);
    if (!members) return false;
    Py_ssize_t count = 0;
    for (int is_huge; count < Py_SIZE(members); count++) {
        PyObject *each = PyList_GET_ITEM(members, count);
        if (!PyLong_CheckExact(each) || PyLong_AsLongLongAndOverflow(each, &is_huge) != count) break;
    }
    Py_DECREF(members);
    if (count < PySet_GET_SIZE(set)) return true;
    PySet_Clear(set);
    for (Py_ssize_t index = 0; index < count; index++) {
        OWNED PyObject *number = PyLong_FromSsize_t(index);
        if (!number || PySet_Add(set, number) < 0) return false;
    }
    return true;
}

static PyObject *renew(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Renewal renewal = {0};
    PyObject *containers;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &containers, &renewal.array_type)) return NULL;
    bool done = (renewal.copies = PyDict_New()) && (renewal.retired = PyList_New(0));
    for (Py_ssize_t index = 0; done && index < Py_SIZE(containers); index++) {
        PyObject *each = PyList_GET_ITEM(containers, index);
        if (PyList_CheckExact(each)) done = renew_list(&renewal, each);
        else done = Py_TYPE(each) == &PySet_Type ? renew_indices(each) : renew_dict(&renewal, each);
    }
    Py_XDECREF(renewal.copies), Py_XDECREF(renewal.retired);
    return done ? new_reference(Py_None) : NULL;
}

/* Not in Python, where another thread could run meanwhile, and would crash if we held a tuple that it is still filling.
 */
static PyObject *long_containers(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *get_objects;
    Py_ssize_t longer_than;
    if (!PyArg_ParseTuple(arguments, "On", &get_objects, &longer_than)) return NULL;
    PyObject *found = PyList_New(0);
    OWNED PyObject *all = found ? PyObject_CallObject(get_objects, NULL) : NULL;
    if (!all || !PyList_Check(all)) Py_CLEAR(found);
    for (Py_ssize_t index = 0; found && index < Py_SIZE(all); index++) {
        PyObject *each = PyList_GET_ITEM(all, index);
        Py_ssize_t size = PyList_CheckExact(each) ? Py_SIZE(each) : PyDict_Check(each) ? PyDict_GET_SIZE(each) : 0;
        if (size > longer_than && each != found && PyList_Append(found, each) < 0) Py_CLEAR(found);
    }
    return found;
}

PyMethodDef move_functions[] = {FUNCTION(parts_of, METH_O),
                                FUNCTION(walk_level, METH_VARARGS),
                                FUNCTION(number_of, METH_FASTCALL),
                                FUNCTION(link_to, METH_FASTCALL),
                                FUNCTION(renew, METH_VARARGS),
                                FUNCTION(long_containers, METH_VARARGS),
                                {0}};
