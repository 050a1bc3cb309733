/* The ways in which Python asks for a store's records. plain.py says what each does. */
#include "kernel.h"

enum { PLACE_BITS = 40 }; /* as in layout.py */

/* Point a cursor at data[start:end], which a damaged index may put anywhere. */
static bool place_cursor(Cursor *cursor, const Py_buffer *data, int64_t start, int64_t end) {
    if (start < 0 || start > end || end > data->len) return raise_damaged();
    *cursor = (Cursor){(const uint8_t *)data->buf + start, (const uint8_t *)data->buf + end};
    return true;
}

static int64_t int64_at(const Py_buffer *values, Py_ssize_t index) {
    int64_t value;
    memcpy(&value, (const char *)values->buf + 8 * index, 8);
    return value;
}

static bool get_bytes(PyObject *owner, Py_buffer *bytes) {
    return owner && !PyObject_GetBuffer(owner, bytes, PyBUF_SIMPLE);
}

/* The first three functions are the hot path of training, so they read their arguments by hand. */
static bool set_keys_and_choice(Unpacker *unpacker, PyObject *keys, PyObject *choice) {
    if (!PyTuple_Check(keys) || (choice != Py_None && !(PyBytes_Check(choice) && PyBytes_GET_SIZE(choice) == 256))) {
        return PyErr_Format(PyExc_TypeError, "keys is a tuple, and choice is None or 256 bytes");
    }
    *unpacker = (Unpacker){.keys = keys, .choice = choice == Py_None ? NULL : (uint8_t *)PyBytes_AS_STRING(choice)};
    return true;
}

static PyObject *unpack_records(Unpacker *unpacker) {
    PyObject *records = PyList_New(0);
    while (records && size_of(unpacker->cursor)) {
        if (!append_new(records, unpack_record(unpacker))) Py_CLEAR(records);
    }
    return records;
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    Unpacker unpacker;
    RELEASED Py_buffer data = {0};
    if (count != 5) return PyErr_Format(PyExc_TypeError, "unpack(data, start, end, keys, choice)");
    if (!set_keys_and_choice(&unpacker, arguments[3], arguments[4]) || !get_bytes(arguments[0], &data)) return NULL;
    Py_ssize_t start = PyLong_AsSsize_t(arguments[1]), end = PyLong_AsSsize_t(arguments[2]);
    return place_cursor(&unpacker.cursor, &data, start, end) ? unpack_records(&unpacker) : NULL;
}

static PyObject *unpack_numbered(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    Unpacker unpacker;
    RELEASED Py_buffer data = {0};
    if (count != 4) return PyErr_Format(PyExc_TypeError, "unpack_numbered(blocks, places, keys, number)");
    OWNED PyObject *found = PyObject_GetItem(arguments[1], arguments[3]);
    int64_t place = found ? PyLong_AsLongLong(found) : 0, start = place & ((1LL << PLACE_BITS) - 1);
    OWNED PyObject *index = PyErr_Occurred() ? NULL : PyLong_FromLongLong(place >> PLACE_BITS);
    OWNED PyObject *block = index ? PyObject_GetItem(arguments[0], index) : NULL;
    if (!get_bytes(block, &data) || !set_keys_and_choice(&unpacker, arguments[2], Py_None)) return NULL;
    return place_cursor(&unpacker.cursor, &data, start, data.len) ? unpack_record(&unpacker) : NULL;
}

/* `columns` starts with the offsets and the bytes of one table. `data` keeps those bytes for the cursor. */
static bool place_at_row(Cursor *cursor, PyObject *const *columns, Py_buffer *data, Py_ssize_t row) {
    RELEASED Py_buffer offsets = {0};
    if (!get_bytes(columns[0], &offsets) || !get_bytes(columns[1], data) || row >= offsets.len / 8 - 1) return false;
    return place_cursor(cursor, data, int64_at(&offsets, row), int64_at(&offsets, row + 1));
}

static PyObject *unpack_row(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    Unpacker unpacker;
    RELEASED Py_buffer images = {0}, annotations = {0}, all_flags = {0};
    if (count != 5 || !PyTuple_Check(arguments[0]) || PyTuple_GET_SIZE(arguments[0]) < 5) {
        return PyErr_Format(PyExc_TypeError, "unpack_row(columns, row, keys, choice, compresses_rle)");
    }
    if (!set_keys_and_choice(&unpacker, arguments[2], arguments[3])) return NULL;
    unpacker.compresses_rle = arguments[4] == Py_True;
    Unpacker of_image = {.keys = unpacker.keys};
    PyObject **columns = PySequence_Fast_ITEMS(arguments[0]);
    Py_ssize_t row = PyNumber_AsSsize_t(arguments[1], PyExc_IndexError);
    if (row < 0 || !get_bytes(columns[4], &all_flags) || row >= all_flags.len / 4) return raise_damaged();

    /* A random row's parts lie on five pages, none of them in the processor's cache. Here those waits overlap. */
    int32_t flags;
    memcpy(&flags, (const char *)all_flags.buf + 4 * row, 4);
    if (!place_at_row(&of_image.cursor, columns, &images, row)) return raise_damaged();
    __builtin_prefetch(of_image.cursor.at);
    if (!place_at_row(&unpacker.cursor, columns + 2, &annotations, row)) return raise_damaged();
    for (size_t at = 0; at < size_of(unpacker.cursor) && at < 1024; at += 64)
        __builtin_prefetch(unpacker.cursor.at + at);

    OWNED PyObject *image = unpack_record(&of_image);
    OWNED PyObject *records = image && !size_of(of_image.cursor) ? unpack_records(&unpacker) : raise_damaged();
    OWNED PyObject *bits = records ? PyLong_FromLong(flags) : NULL;
    return bits ? PyTuple_Pack(3, image, records, bits) : NULL;
}

static PyObject *json_of(Unpacker *unpacker, Buffer *out) {
    out->size = 0;
    return write_json(unpacker, out, 0) ? bytes_of(contents_of(out))
           : out->exhausted             ? PyErr_NoMemory()
                                        : raise_damaged();
}

static PyObject *unpack_each(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Unpacker unpacker = {0};
    RELEASED Py_buffer data = {0}, starts = {0};
    FREED Buffer out = {0};
    int as_json;
    if (!PyArg_ParseTuple(arguments, "y*y*O!p", &data, &starts, &PyTuple_Type, &unpacker.keys, &as_json)) return NULL;
    PyObject *results = PyList_New(0);
    for (Py_ssize_t index = 0; results && index < starts.len / 8; index++) {
        if (!place_cursor(&unpacker.cursor, &data, int64_at(&starts, index), data.len) ||
            !append_new(results, as_json ? json_of(&unpacker, &out) : unpack_record(&unpacker))) {
            Py_CLEAR(results);
        }
    }
    return results;
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *arguments) {
    RELEASED Py_buffer data = {0}, starts = {0}, sizes = {0};
    if (!PyArg_ParseTuple(arguments, "y*y*y*", &data, &starts, &sizes)) return NULL;
    Py_ssize_t count = starts.len / 8, total = 0;
    bool valid = starts.len == sizes.len;
    for (Py_ssize_t index = 0; valid && index < count; index++) {
        int64_t start = int64_at(&starts, index), size = int64_at(&sizes, index);
        valid = start >= 0 && size >= 0 && size <= data.len - start && !__builtin_add_overflow(total, size, &total);
    }
    PyObject *joined = valid ? PyBytes_FromStringAndSize(NULL, total) : PyErr_Format(PyExc_ValueError, "bad span");
    if (!joined) return NULL;
    char *at = PyBytes_AS_STRING(joined);
    Py_BEGIN_ALLOW_THREADS;
    for (Py_ssize_t index = 0; index < count; at += int64_at(&sizes, index++)) {
        memcpy(at, (const char *)data.buf + int64_at(&starts, index), (size_t)int64_at(&sizes, index));
    }
    Py_END_ALLOW_THREADS;
    return joined;
}

PyMethodDef read_functions[] = {FUNCTION(unpack, METH_FASTCALL),     FUNCTION(unpack_numbered, METH_FASTCALL),
                                FUNCTION(unpack_row, METH_FASTCALL), FUNCTION(unpack_each, METH_VARARGS),
                                FUNCTION(gather, METH_VARARGS),      {0}};
