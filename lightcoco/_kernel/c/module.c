/* The functions that Python calls. plain.py says what each does. */
#include "values.h" /* first, since Python.h sets what the system's headers declare */

#include "audit.h"
#include "numbers.h"
#include "objects.h"
#include "parts.h"
#include "scan.h"

enum { PLACE_BITS = 40 }; /* as in layout.py */

static PyObject *parse_text;

static PyObject *bytes_of(const Buffer *buffer) {
    return PyBytes_FromStringAndSize((const char *)buffer->data, (Py_ssize_t)buffer->size);
}

static bool fill_keys(Keys *keys, PyObject *names) {
    memset(keys->slots, SPELLED_KEY, sizeof keys->slots);
    for (Py_ssize_t key = 0, size; key < PyTuple_GET_SIZE(names) && key < SPELLED_KEY; key++) {
        const char *spelling = PyUnicode_AsUTF8AndSize(PyTuple_GET_ITEM(names, key), &size);
        if (!spelling) return false;
        add_key(keys, (uint8_t)key, (const uint8_t *)spelling, (size_t)size);
    }
    return true;
}

/* A last argument of False keeps it from using vector instructions, so that tests can compare the two ways. */
static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *text, *names, *result;
    Py_ssize_t start, stop;
    int in_array, is_last_text, role, may_use_vectors = true;
    Keys keys = {0};
    /* Only bytes are sure to end in the NUL that the packer relies on. */
    if (!PyArg_ParseTuple(arguments, "SnnppiO!|p", &text, &start, &stop, &in_array, &is_last_text, &role, &PyTuple_Type,
                          &names, &may_use_vectors) ||
        !fill_keys(&keys, names)) {
        return NULL;
    }
    Py_ssize_t size = PyBytes_GET_SIZE(text);
    if (start < 0 || start > size || stop < 0 || size > INT32_MAX / 4)
        return PyErr_Format(PyExc_ValueError, "bad span");

    const uint8_t *first = (const uint8_t *)PyBytes_AS_STRING(text);
    Scan state = {.packer = {.start = first, .at = first + start, .end = first + size, .keys = &keys},
                  .indexer.role = (Role)role};
    memset(state.packer.next_keys, SPELLED_KEY, sizeof state.packer.next_keys);
    state.packer.uses_avx2 = may_use_vectors && has_avx2();
    Ending ending;
    Py_BEGIN_ALLOW_THREADS;
    /* The usual sizes, so that the buffers are seldom moved. Room that is not used costs no memory. */
    size_t expected = role != ROLE_NONE && start < stop && stop <= size ? (size_t)(stop - start) / 5 : 0;
    reserve(&state.packer.out, expected);
    reserve(&state.rows, expected);
    ending = scan_elements(&state, (size_t)stop, in_array, is_last_text);
    Py_END_ALLOW_THREADS;

    Buffer *buffers[] = {&state.spans, &state.rows, &state.packer.out, &state.indexer.spelled_keys,
                         &state.packer.numbers};
    bool exhausted = false;
    for (int index = 0; index < 5; index++) exhausted |= buffers[index]->exhausted;
    result =
        exhausted
            ? PyErr_NoMemory()
            : Py_BuildValue("innNNNNy#", ending, (Py_ssize_t)state.next, (Py_ssize_t)(state.packer.at - first),
                            bytes_of(buffers[0]), bytes_of(buffers[1]), bytes_of(buffers[2]), bytes_of(buffers[3]),
                            (const char *)state.indexer.key_counts, (Py_ssize_t)sizeof state.indexer.key_counts);
    for (int index = 0; index < 5; index++) free(buffers[index]->data);
    return result;
}

/* Point a cursor at data[start:end], which a damaged index may put anywhere. */
static bool place_cursor(Cursor *cursor, const Py_buffer *data, int64_t start, int64_t end) {
    if (start < 0 || start > end || end > data->len) return raise_damaged();
    *cursor = (Cursor){(const uint8_t *)data->buf + start, (const uint8_t *)data->buf + end};
    return true;
}

static bool append_new(PyObject *list, PyObject *item) {
    bool done = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return done;
}

static int64_t int64_at(const Py_buffer *values, Py_ssize_t index) {
    int64_t value;
    memcpy(&value, (const char *)values->buf + 8 * index, 8);
    return value;
}

/* `unpack` and `unpack_row` are the hot path of training, so they read their arguments by hand. */
static bool read_keys_and_choice(PyObject *const *arguments, Unpacker *unpacker, const uint8_t **choice) {
    bool has_choice = arguments[1] != Py_None;
    if (!PyTuple_Check(arguments[0]) ||
        (has_choice && !(PyBytes_Check(arguments[1]) && PyBytes_GET_SIZE(arguments[1]) == 256))) {
        return PyErr_Format(PyExc_TypeError, "keys is a tuple, and choice is None or 256 bytes");
    }
    *unpacker = (Unpacker){.keys = arguments[0], .parse_text = parse_text};
    *choice = has_choice ? (const uint8_t *)PyBytes_AS_STRING(arguments[1]) : NULL;
    return true;
}

static PyObject *unpack_records(Unpacker *unpacker, const uint8_t *choice) {
    PyObject *records = PyList_New(0);
    while (records && unpacker->cursor.at < unpacker->cursor.end) {
        if (!append_new(records, unpack_record(unpacker, choice))) Py_CLEAR(records);
    }
    return records;
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    Unpacker unpacker;
    const uint8_t *choice = NULL;
    if (count != 5) return PyErr_Format(PyExc_TypeError, "unpack(data, start, end, keys, choice)");
    if (!read_keys_and_choice(arguments + 3, &unpacker, &choice)) return NULL;
    Py_ssize_t start = PyLong_AsSsize_t(arguments[1]), end = PyLong_AsSsize_t(arguments[2]);
    Py_buffer data;
    if (PyErr_Occurred() || PyObject_GetBuffer(arguments[0], &data, PyBUF_SIMPLE) < 0) return NULL;
    PyObject *records = place_cursor(&unpacker.cursor, &data, start, end) ? unpack_records(&unpacker, choice) : NULL;
    PyBuffer_Release(&data);
    return records;
}

static PyObject *unpack_numbered(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4 || !PyTuple_Check(arguments[2])) {
        return PyErr_Format(PyExc_TypeError, "unpack_numbered(blocks, places, keys, number)");
    }
    PyObject *found = PyObject_GetItem(arguments[1], arguments[3]), *record = NULL;
    int64_t place = found ? PyLong_AsLongLong(found) : 0;
    PyObject *index = PyErr_Occurred() ? NULL : PyLong_FromLongLong(place >> PLACE_BITS);
    PyObject *block = index ? PyObject_GetItem(arguments[0], index) : NULL;
    Py_buffer data;
    if (block && PyObject_GetBuffer(block, &data, PyBUF_SIMPLE) == 0) {
        Unpacker unpacker = {.keys = arguments[2], .parse_text = parse_text};
        if (place_cursor(&unpacker.cursor, &data, place & ((1LL << PLACE_BITS) - 1), data.len)) {
            record = unpack_record(&unpacker, NULL);
        }
        PyBuffer_Release(&data);
    }
    Py_XDECREF(found);
    Py_XDECREF(index);
    Py_XDECREF(block);
    return record;
}

enum { IMAGE_OFFSETS, IMAGES, ANNOTATION_OFFSETS, ANNOTATIONS, FLAGS, COLUMNS };

static bool place_at_row(Cursor *cursor, const Py_buffer *offsets, const Py_buffer *data, Py_ssize_t row) {
    if (row < 0 || row >= offsets->len / 8 - 1) return raise_damaged();
    return place_cursor(cursor, data, int64_at(offsets, row), int64_at(offsets, row + 1));
}

/* A random row's parts lie on five pages, none of them in the processor's cache. Here those waits overlap. */
static PyObject *read_row(Unpacker *unpacker, const Py_buffer *columns, Py_ssize_t row, const uint8_t *choice) {
    Unpacker of_image = {.keys = unpacker->keys, .parse_text = parse_text};
    int32_t flags;
    if (row < 0 || row >= columns[FLAGS].len / 4) return raise_damaged();
    memcpy(&flags, (const char *)columns[FLAGS].buf + 4 * row, 4);
    if (!place_at_row(&of_image.cursor, columns + IMAGE_OFFSETS, columns + IMAGES, row) ||
        !place_at_row(&unpacker->cursor, columns + ANNOTATION_OFFSETS, columns + ANNOTATIONS, row)) {
        return NULL;
    }
    const Cursor *own = &unpacker->cursor;
    __builtin_prefetch(of_image.cursor.at);
    for (Py_ssize_t at = 0; at < own->end - own->at && at < 1024; at += 64) __builtin_prefetch(own->at + at);

    PyObject *image = unpack_record(&of_image, NULL);
    if (image && of_image.cursor.at != of_image.cursor.end) Py_SETREF(image, raise_damaged());
    PyObject *annotations = image ? unpack_records(unpacker, choice) : NULL;
    PyObject *bits = annotations ? PyLong_FromLong(flags) : NULL;
    PyObject *result = bits ? PyTuple_Pack(3, image, annotations, bits) : NULL;
    Py_XDECREF(image);
    Py_XDECREF(annotations);
    Py_XDECREF(bits);
    return result;
}

static PyObject *unpack_row(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    Unpacker unpacker;
    const uint8_t *choice = NULL;
    if (count != 5 || !PyTuple_Check(arguments[0]) || PyTuple_GET_SIZE(arguments[0]) < COLUMNS) {
        return PyErr_Format(PyExc_TypeError, "unpack_row(columns, row, keys, choice, compresses_rle)");
    }
    if (!read_keys_and_choice(arguments + 2, &unpacker, &choice)) return NULL;
    unpacker.compresses_rle = arguments[4] == Py_True;
    Py_ssize_t row = PyNumber_AsSsize_t(arguments[1], PyExc_IndexError), held = 0;
    if (PyErr_Occurred()) return NULL;
    Py_buffer columns[COLUMNS];
    while (held < COLUMNS && !PyObject_GetBuffer(PyTuple_GET_ITEM(arguments[0], held), columns + held, PyBUF_SIMPLE)) {
        held++;
    }
    PyObject *result = held == COLUMNS ? read_row(&unpacker, columns, row, choice) : NULL;
    while (held--) PyBuffer_Release(columns + held);
    return result;
}

static PyObject *json_of(Unpacker *unpacker, Buffer *out) {
    out->size = 0;
    if (write_json(unpacker, out, 0)) return bytes_of(out);
    return PyErr_Occurred() ? NULL : out->exhausted ? PyErr_NoMemory() : raise_damaged();
}

static PyObject *unpack_each(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Unpacker unpacker = {.parse_text = parse_text};
    Py_buffer data, starts;
    int as_json;
    if (!PyArg_ParseTuple(arguments, "y*y*O!p", &data, &starts, &PyTuple_Type, &unpacker.keys, &as_json)) return NULL;
    Buffer out = {0};
    PyObject *results = PyList_New(0);
    for (Py_ssize_t index = 0; results && index < starts.len / 8; index++) {
        if (!place_cursor(&unpacker.cursor, &data, int64_at(&starts, index), data.len) ||
            !append_new(results, as_json ? json_of(&unpacker, &out) : unpack_record(&unpacker, NULL))) {
            Py_CLEAR(results);
        }
    }
    free(out.data);
    PyBuffer_Release(&data);
    PyBuffer_Release(&starts);
    return results;
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data, starts, sizes;
    if (!PyArg_ParseTuple(arguments, "y*y*y*", &data, &starts, &sizes)) return NULL;
    Py_ssize_t count = starts.len / 8, total = 0;
    bool valid = starts.len == sizes.len;
    for (Py_ssize_t index = 0; valid && index < count; index++) {
        int64_t start = int64_at(&starts, index), size = int64_at(&sizes, index);
        valid = start >= 0 && size >= 0 && size <= data.len - start && !__builtin_add_overflow(total, size, &total);
    }
    PyObject *joined = valid ? PyBytes_FromStringAndSize(NULL, total) : PyErr_Format(PyExc_ValueError, "bad span");
    if (joined) {
        char *at = PyBytes_AS_STRING(joined);
        Py_BEGIN_ALLOW_THREADS;
        for (Py_ssize_t index = 0; index < count; at += int64_at(&sizes, index++)) {
            memcpy(at, (const char *)data.buf + int64_at(&starts, index), (size_t)int64_at(&sizes, index));
        }
        Py_END_ALLOW_THREADS;
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&sizes);
    return joined;
}

static PyObject *sample_curves(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *curves;
    Py_buffer weights, out;
    if (!PyArg_ParseTuple(arguments, "O!y*w*", &PyList_Type, &curves, &weights, &out)) return NULL;
    Py_ssize_t points = weights.len / 32, each = 8 + 6 * points, words = PyList_GET_SIZE(curves);
    bool ok = out.len / 8 / each == words || PyErr_Format(PyExc_ValueError, "bad shape");
    for (Py_ssize_t word = 0; ok && word < words; word++) {
        ok = sample_word(PyList_GET_ITEM(curves, word), weights.buf, (size_t)points, (double *)out.buf + word * each);
    }
    PyBuffer_Release(&weights);
    PyBuffer_Release(&out);
    if (!ok) return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"watch_files", watch_files, METH_O, NULL},
    {"scan", scan, METH_VARARGS, NULL},
    {"unpack", (PyCFunction)(void (*)(void))unpack, METH_FASTCALL, NULL},
    {"unpack_row", (PyCFunction)(void (*)(void))unpack_row, METH_FASTCALL, NULL},
    {"unpack_numbered", (PyCFunction)(void (*)(void))unpack_numbered, METH_FASTCALL, NULL},
    {"unpack_each", unpack_each, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"sample_curves", sample_curves, METH_VARARGS, NULL},
    {"parts_of", parts_of, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = functions};

/* setup.py hides all other symbols, and before Python 3.9 PyMODINIT_FUNC does not export this one. */
__attribute__((visibility("default"))) PyMODINIT_FUNC PyInit__native(void) {
    PyObject *json = PyImport_ImportModule("json");
    parse_text = json ? PyObject_GetAttrString(json, "loads") : NULL;
    Py_XDECREF(json);
    PyObject *module = parse_text && prepare_unpacking() ? PyModule_Create(&definition) : NULL;
    if (module && !(add_keeping(module) && add_lookups(module) && add_loading(module) && add_moving(module))) {
        Py_CLEAR(module);
    }
    return module;
}
