#include "flat.h"

Vocabulary vocabulary;

enum {
    FLAT_NONE,
    FLAT_FALSE,
    FLAT_TRUE,
    FLAT_INT,    /* a signed varint */
    FLAT_FLOAT,  /* eight bytes */
    FLAT_STRING, /* the size of a character, the size of all, and the characters */
    FLAT_BYTES,  /* a size, and the bytes */
    FLAT_LIST,   /* a count, and the items */
    FLAT_TUPLE,
    FLAT_DICT,   /* a count, and a key and a value for each */
    FLAT_RECORD, /* the outermost dict. Each member starts with its size, in four bytes */
    FLAT_SCALAR, /* a place among `scalar_types`, and a FLAT_INT or FLAT_FLOAT */
    FLAT_ARRAY,  /* a layout, and the data as FLAT_BYTES has it */
    FLAT_VIEW,   /* a layout, the strides, an offset, and the array that it is a view of */
    FLAT_SYMBOL, /* a place among the symbols */
    FLAT_LINK,   /* a Link */
    FLAT_SHARED, /* comes before a part that the record has in several places */
    FLAT_AGAIN,  /* the number of such a part */
};

enum {
    DEEPEST = 32,
    FLOAT_BYTES = 9, /* with the tag */
    FLOAT_TYPES = 2, /* of `scalar_types`. The rest are integers */
    LONG_TEXT = 256,
    HEAD_BYTES = 32, /* enough for a tag and what follows it, apart from contents */
};

typedef struct {
    Context *context;
    Flat *flat;
    Buffer *out;        /* its bytes */
    Map shared;         /* by address, the numbers of the parts that have several owners */
    Py_ssize_t missing; /* how many of those owners the walk has not met */
} Writer;

static bool write_value(Writer *writer, PyObject *value, int depth, bool is_private);

static inline bool write_head(Writer *writer, int tag, uint64_t number) {
    if (!reserve(writer->out, HEAD_BYTES)) return false;
    put_byte(writer->out, (uint8_t)tag);
    put_varint(writer->out, number);
    return true;
}

static inline bool write_float(Buffer *out, double number) {
    put_byte(out, FLAT_FLOAT);
    put_bytes(out, &number, sizeof number);
    return true;
}

static bool write_int(Buffer *out, PyObject *value) {
    int overflows;
    int64_t number = PyLong_AsLongLongAndOverflow(value, &overflows);
    put_byte(out, FLAT_INT);
    put_signed(out, number);
    return !overflows;
}

static bool write_string(Buffer *out, PyObject *text) {
    if (!PyUnicode_IS_COMPACT(text)) return false;
    size_t width = (size_t)PyUnicode_KIND(text), size = width * (size_t)PyUnicode_GET_LENGTH(text);
    if (!reserve(out, HEAD_BYTES + size)) return false;
    put_byte(out, FLAT_STRING);
    put_byte(out, (uint8_t)width);
    put_varint(out, size);
    put_bytes(out, PyUnicode_DATA(text), size);
    return true;
}

/* Most of a record is runs of floats. Returns how many there were. `out` has room for them. */
static Py_ssize_t write_floats(Buffer *out, PyObject *const *items, Py_ssize_t most) {
    uint8_t *at = out->data + out->size; /* or the compiler reads the fields again after each store */
    Py_ssize_t count = 0;
    for (; count < most && items[count] && PyFloat_CheckExact(items[count]); count++, at += FLOAT_BYTES) {
        double number = PyFloat_AS_DOUBLE(items[count]);
        if (isnan(number)) break;
        *at = FLAT_FLOAT;
        memcpy(at + 1, &number, sizeof number);
    }
    out->size = (size_t)(at - out->data);
    return count;
}

static bool write_items(Writer *writer, int tag, PyObject *sequence, int depth, bool is_private) {
    PyObject **items = PySequence_Fast_ITEMS(sequence);
    Py_ssize_t count = Py_SIZE(sequence);
    if (!write_head(writer, tag, (uint64_t)count)) return false;
    for (Py_ssize_t index = 0; index < count; index++) {
        if (!reserve(writer->out, FLOAT_BYTES * (size_t)(count - index))) return false;
        if ((index += write_floats(writer->out, items + index, count - index)) == count) break;
        /* An item is missing while C code is still filling the list. */
        if (!items[index] || !write_value(writer, items[index], depth + 1, is_private)) return false;
    }
    return true;
}

static bool write_dict(Writer *writer, PyObject *dict, int depth) {
    Buffer *out = writer->out;
    if (!write_head(writer, depth ? FLAT_DICT : FLAT_RECORD, (uint64_t)PyDict_GET_SIZE(dict))) return false;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
        uint32_t size = 0;
        if (!depth && !append(out, &size, sizeof size)) return false;
        size_t start = out->size;
        if (!write_value(writer, key, depth + 1, true) || !write_value(writer, value, depth + 1, true)) return false;
        if (out->size - start > UINT32_MAX) return false;
        size = (uint32_t)(out->size - start);
        if (!depth) memcpy(out->data + start - sizeof size, &size, sizeof size);
    }
    return true;
}

/* A reference that the array keeps alive. */
static PyObject *borrowed_attribute(PyObject *array, const char *spelling, PyObject **name) {
    PyObject *value = *name || (*name = PyUnicode_InternFromString(spelling)) ? PyObject_GetAttr(array, *name) : NULL;
    Py_XDECREF(value);
    return value;
}

static bool write_sizes(Buffer *out, const Py_ssize_t *sizes, int count) {
    if (!reserve(out, MAX_VARINT * (size_t)count)) return false;
    for (int index = 0; index < count; index++) put_signed(out, sizes[index]);
    return true;
}

static bool write_layout(Writer *writer, int tag, PyObject *array, const Py_buffer *memory) {
    static PyObject *name;
    uint64_t *dtype = map_find(&writer->context->symbol_places, (uintptr_t)borrowed_attribute(array, "dtype", &name));
    if (!dtype || !write_head(writer, tag, *dtype)) return false;
    put_byte(writer->out, !memory->readonly);
    put_byte(writer->out, (uint8_t)memory->ndim);
    return write_sizes(writer->out, memory->shape, memory->ndim);
}

static bool write_view(Writer *writer, PyObject *view, const Py_buffer *memory, PyObject *base, int depth) {
    Py_buffer whole;
    if (PyObject_GetBuffer(base, &whole, PyBUF_ANY_CONTIGUOUS) < 0) return false;
    Py_ssize_t offset = (char *)memory->buf - (char *)whole.buf;
    bool can_be_made = memory->len && (memory->readonly || !whole.readonly);
    PyBuffer_Release(&whole);
    return can_be_made && write_layout(writer, FLAT_VIEW, view, memory) &&
           write_sizes(writer->out, memory->strides, memory->ndim) && write_sizes(writer->out, &offset, 1) &&
           write_value(writer, base, depth + 1, true);
}

static bool write_array(Writer *writer, PyObject *array, int depth) {
    static PyObject *name;
    Py_buffer memory;
    PyObject *base = borrowed_attribute(array, "base", &name);
    if (!base || PyObject_GetBuffer(array, &memory, PyBUF_STRIDES) < 0) return false;
    /* Whatever else has an array's memory (a tensor, a mapped file) can change the array. */
    bool is_own = base == Py_None || PyBytes_CheckExact(base) || (PyByteArray_CheckExact(base) && Py_REFCNT(base) == 1);
    bool done = (PyObject *)Py_TYPE(base) == vocabulary.array_type
                    ? write_view(writer, array, &memory, base, depth)
                    : is_own && PyBuffer_IsContiguous(&memory, 'C') &&
                          write_layout(writer, FLAT_ARRAY, array, &memory) &&
                          write_head(writer, FLAT_BYTES, (uint64_t)memory.len) &&
                          (!memory.len || append(writer->out, memory.buf, (size_t)memory.len));
    PyBuffer_Release(&memory);
    return done;
}

static bool write_scalar(Writer *writer, PyObject *scalar, Py_ssize_t place) {
    if (!write_head(writer, FLAT_SCALAR, (uint64_t)place)) return false;
    if (place < FLOAT_TYPES) return write_float(writer->out, PyFloat_AsDouble(scalar));
    PyObject *number = PyNumber_Index(scalar);
    bool done = number && write_int(writer->out, number);
    Py_XDECREF(number);
    return done;
}

static bool write_new_symbol(Writer *writer, PyObject *value) {
    Context *context = writer->context;
    uint64_t place = (uint64_t)PyList_GET_SIZE(context->symbols);
    if (!map_reserve(&context->symbol_places) || PyList_Append(context->symbols, value) < 0) return false;
    map_put(&context->symbol_places, (uintptr_t)value, place);
    return write_head(writer, FLAT_SYMBOL, place);
}

/* Of an object that matters by its identity. */
static bool write_contents(Writer *writer, PyObject *value, int depth) {
    if (PyList_CheckExact(value)) return write_items(writer, FLAT_LIST, value, depth, true);
    if (PyDict_CheckExact(value)) return write_dict(writer, value, depth);
    if (PyTuple_CheckExact(value)) return write_items(writer, FLAT_TUPLE, value, depth, true);
    if (PyFloat_CheckExact(value))
        return reserve(writer->out, HEAD_BYTES) && write_float(writer->out, PyFloat_AS_DOUBLE(value));
    return (PyObject *)Py_TYPE(value) == vocabulary.array_type && write_array(writer, value, depth);
}

static bool write_text(Writer *writer, PyObject *text, bool is_private) {
    Buffer *out = writer->out;
    size_t start = out->size;
    bool done = PyUnicode_CheckExact(text) ? write_string(out, text)
                                           : write_head(writer, FLAT_BYTES, (uint64_t)Py_SIZE(text)) &&
                                                 append(out, PyBytes_AS_STRING(text), (size_t)Py_SIZE(text));
    if (out->size - start >= LONG_TEXT && is_private && Py_REFCNT(text) > 1)
        writer->flat->borrowed += out->size - start;
    return done;
}

static bool write_shared(Writer *writer, PyObject *value, int depth) {
    uint64_t *number = map_find(&writer->shared, (uintptr_t)value);
    writer->missing += number ? -1 : Py_REFCNT(value) - 1;
    if (number) return write_head(writer, FLAT_AGAIN, *number);
    if (!map_reserve(&writer->shared)) return false;
    put_byte(writer->out, FLAT_SHARED);
    map_put(&writer->shared, (uintptr_t)value, writer->shared.count);
    return write_contents(writer, value, depth);
}

/* A value is not private if it stands in a tuple that has several owners. */
static bool write_value(Writer *writer, PyObject *value, int depth, bool is_private) {
    Buffer *out = writer->out;
    PyTypeObject *kind = Py_TYPE(value);
    if (depth > DEEPEST || !reserve(out, HEAD_BYTES)) return false;
    if (kind == &PyLong_Type) return write_int(out, value);
    /* A NaN equals nothing, so a program finds one only by its identity. */
    if (kind == &PyFloat_Type && !isnan(PyFloat_AS_DOUBLE(value))) return write_float(out, PyFloat_AS_DOUBLE(value));
    if (kind == &PyUnicode_Type || kind == &PyBytes_Type) return write_text(writer, value, is_private);
    if (value == Py_None || kind == &PyBool_Type) {
        put_byte(out, value == Py_None ? FLAT_NONE : value == Py_True ? FLAT_TRUE : FLAT_FALSE);
        return true;
    }
    for (Py_ssize_t place = 0; place < PyTuple_GET_SIZE(vocabulary.scalar_types); place++) {
        if (PyTuple_GET_ITEM(vocabulary.scalar_types, place) == (PyObject *)kind)
            return write_scalar(writer, value, place);
    }
    if (Py_REFCNT(value) == 1 && is_private) return write_contents(writer, value, depth);

    Link link;
    uint64_t *symbol = map_find(&writer->context->symbol_places, (uintptr_t)value);
    if (symbol) return write_head(writer, FLAT_SYMBOL, *symbol);
    if (PyType_IsSubtype(kind, (PyTypeObject *)vocabulary.enum_type)) return write_new_symbol(writer, value);
    if (writer->context->find_link(writer->context, value, &link)) {
        put_byte(out, FLAT_LINK);
        put_bytes(out, &link, sizeof link);
        return append(&writer->flat->links, &link, sizeof link);
    }
    if (kind != &PyTuple_Type) return is_private && write_shared(writer, value, depth);
    size_t start = out->size;
    bool done = write_items(writer, FLAT_TUPLE, value, depth, false);
    if (is_private) writer->flat->borrowed += out->size - start;
    return done;
}

Flatness flatten(Context *context, PyObject *record, Flat *flat) {
    Writer writer = {context, flat, &flat->bytes, {0}, 0};
    flat->bytes.size = flat->links.size = flat->borrowed = 0;
    if (Py_REFCNT(record) != 1) return IN_USE;
    bool done = write_value(&writer, record, 0, true);
    map_clear(&writer.shared);
    if (!done) PyErr_Clear(); /* pickle will meet the same obstacle, or get past it */
    return !done ? ODD : writer.missing ? IN_USE : FLAT;
}

/* Reading. The bytes are trusted no more than a store's, since a file may have held them. */

typedef struct {
    Context *context;
    Cursor cursor;
    PyObject *shared; /* a list, made on first use */
} Reader;

static PyObject *read_value(Reader *reader, int depth, Py_ssize_t shared_place);

static PyObject *unreadable(void) {
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "the kept edit of a record is unreadable");
}

/* A new reference to the item of a list or tuple whose place comes next. */
static PyObject *read_choice(Reader *reader, PyObject *choices) {
    uint64_t place;
    if (!choices || !read_varint(&reader->cursor, &place) || place >= (uint64_t)Py_SIZE(choices)) return unreadable();
    return PySequence_GetItem(choices, (Py_ssize_t)place);
}

/* Most strings are keys, which all records should share. */
static PyObject *string_of(int width, const Token *text) {
    enum { REMEMBERED = 256, SHORT = 32 };
    static PyObject *recent[REMEMBERED];
    if (width == 1 && text->count && text->count <= SHORT) {
        const uint8_t *letters = text->bytes;
        PyObject **known = recent + (text->count * 37 + letters[0] * 5u + letters[text->count - 1]) % REMEMBERED;
        if (!*known || (size_t)PyUnicode_GET_LENGTH(*known) != text->count ||
            memcmp(PyUnicode_DATA(*known), letters, text->count)) {
            Py_XSETREF(*known, PyUnicode_DecodeLatin1((const char *)letters, (Py_ssize_t)text->count, NULL));
        }
        Py_XINCREF(*known);
        return *known;
    }
    if (width != 1 && width != 2 && width != 4) return unreadable();
    void *aligned = PyMem_Malloc(text->count + 1);
    if (!aligned) return PyErr_NoMemory();
    memcpy(aligned, text->bytes, text->count);
    PyObject *string = PyUnicode_FromKindAndData(width, aligned, (Py_ssize_t)text->count / width);
    PyMem_Free(aligned);
    return string;
}

/* Before its contents are read, since they may lead back to it. */
static PyObject *remembered(Reader *reader, Py_ssize_t shared_place, PyObject *value) {
    if (value && shared_place >= 0) {
        Py_INCREF(value);
        PyList_SetItem(reader->shared, shared_place, value);
    }
    return value;
}

static PyObject *read_list(Reader *reader, int depth, Py_ssize_t shared_place) {
    size_t count;
    if (!read_count(&reader->cursor, 1, &count)) return unreadable();
    PyObject *list = remembered(reader, shared_place, PyList_New((Py_ssize_t)count));
    for (size_t index = 0; list && index < count; index++) {
        PyObject *item = read_value(reader, depth + 1, -1);
        if (item) PyList_SET_ITEM(list, (Py_ssize_t)index, item);
        else Py_CLEAR(list);
    }
    return list;
}

static PyObject *read_dict(Reader *reader, int tag, int depth, Py_ssize_t shared_place) {
    size_t count;
    const uint8_t *size;
    if (!read_count(&reader->cursor, 1, &count)) return unreadable();
    PyObject *dict = remembered(reader, shared_place, PyDict_New());
    while (dict && count--) {
        bool has_size = read_bytes(&reader->cursor, tag == FLAT_RECORD ? sizeof(uint32_t) : 0, &size);
        PyObject *key = has_size ? read_value(reader, depth + 1, -1) : unreadable();
        PyObject *value = key ? read_value(reader, depth + 1, -1) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0) Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *read_sizes(Reader *reader, int count) {
    PyObject *sizes = PyTuple_New(count);
    for (int index = 0; sizes && index < count; index++) {
        int64_t size;
        PyObject *item = read_signed(&reader->cursor, &size) ? PyLong_FromLongLong(size) : unreadable();
        if (item) PyTuple_SET_ITEM(sizes, index, item);
        else Py_CLEAR(sizes);
    }
    return sizes;
}

static PyObject *read_array(Reader *reader, int tag, int depth) {
    int is_writeable = 0, dimensions = 0;
    int64_t offset = 0;
    PyObject *dtype = read_choice(reader, reader->context->symbols), *strides = NULL, *content = NULL, *array = NULL;
    bool has_head = dtype && read_byte(&reader->cursor, &is_writeable) && read_byte(&reader->cursor, &dimensions);
    PyObject *shape = has_head ? read_sizes(reader, dimensions) : NULL, *flag = is_writeable ? Py_True : Py_False;
    if (shape && tag == FLAT_ARRAY && (content = read_value(reader, depth + 1, -1))) {
        array = PyObject_CallFunctionObjArgs(vocabulary.make_array, content, shape, dtype, flag, NULL);
    }
    if (shape && tag == FLAT_VIEW && (strides = read_sizes(reader, dimensions)) &&
        read_signed(&reader->cursor, &offset) && (content = read_value(reader, depth + 1, -1))) {
        array = PyObject_CallFunction(vocabulary.make_view, "OLOOOO", content, (long long)offset, shape, strides, dtype,
                                      flag);
    }
    Py_XDECREF(dtype);
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    Py_XDECREF(content);
    return array ? array : unreadable();
}

static PyObject *read_scalar(Reader *reader, int depth) {
    PyObject *kind = read_choice(reader, vocabulary.scalar_types),
             *number = kind ? read_value(reader, depth + 1, -1) : NULL;
    PyObject *scalar = number ? PyObject_CallFunctionObjArgs(kind, number, NULL) : NULL;
    Py_XDECREF(kind);
    Py_XDECREF(number);
    return scalar;
}

static PyObject *read_shared(Reader *reader, int depth) {
    if (!reader->shared && !(reader->shared = PyList_New(0))) return NULL;
    Py_ssize_t place = PyList_GET_SIZE(reader->shared);
    return PyList_Append(reader->shared, Py_None) ? NULL
                                                  : remembered(reader, place, read_value(reader, depth + 1, place));
}

/* `shared_place` is the value's place in `shared`, or -1. */
static PyObject *read_value(Reader *reader, int depth, Py_ssize_t shared_place) {
    Cursor *cursor = &reader->cursor;
    Token token;
    Link link;
    PyObject *value;
    int tag, width;
    if (depth > 3 * DEEPEST || !read_byte(cursor, &tag)) return unreadable();
    switch (tag) {
    case FLAT_NONE: Py_RETURN_NONE;
    case FLAT_FALSE: Py_RETURN_FALSE;
    case FLAT_TRUE: Py_RETURN_TRUE;
    case FLAT_INT: return read_signed(cursor, &token.integer) ? PyLong_FromLongLong(token.integer) : unreadable();
    case FLAT_FLOAT:
        if (!read_bytes(cursor, sizeof token.real, &token.bytes)) return unreadable();
        memcpy(&token.real, token.bytes, sizeof token.real);
        return PyFloat_FromDouble(token.real);
    case FLAT_STRING:
        return read_byte(cursor, &width) && read_string(cursor, &token) ? string_of(width, &token) : unreadable();
    case FLAT_BYTES:
        if (!read_string(cursor, &token)) return unreadable();
        return PyBytes_FromStringAndSize((const char *)token.bytes, (Py_ssize_t)token.count);
    case FLAT_LIST: return read_list(reader, depth, shared_place);
    case FLAT_TUPLE:
        if ((value = read_list(reader, depth, -1))) Py_SETREF(value, PyList_AsTuple(value));
        return value;
    case FLAT_DICT:
    case FLAT_RECORD: return read_dict(reader, tag, depth, shared_place);
    case FLAT_SCALAR: return read_scalar(reader, depth);
    case FLAT_ARRAY:
    case FLAT_VIEW: return read_array(reader, tag, depth);
    case FLAT_SYMBOL: return read_choice(reader, reader->context->symbols);
    case FLAT_LINK:
        if (!read_bytes(cursor, sizeof link, &token.bytes)) return unreadable();
        memcpy(&link, token.bytes, sizeof link);
        return reader->context->follow_link(reader->context, link);
    case FLAT_SHARED: return read_shared(reader, depth);
    case FLAT_AGAIN: return read_choice(reader, reader->shared);
    default: return unreadable();
    }
}

PyObject *unflatten(Context *context, Cursor flat) {
    Reader reader = {context, flat, NULL};
    PyObject *record = read_value(&reader, 0, -1);
    Py_XDECREF(reader.shared);
    return record;
}

/* The bytes of a record's member, which are none if it lacks the key. The key is short and ASCII. */
static bool find_member(Cursor flat, PyObject *key, Cursor *member) {
    size_t length = (size_t)PyUnicode_GET_LENGTH(key), count;
    const uint8_t head[] = {FLAT_STRING, 1, (uint8_t)length}, *bytes;
    int tag;
    if (!read_byte(&flat, &tag) || tag != FLAT_RECORD || !read_count(&flat, 1, &count)) return false;
    for (uint32_t size; read_bytes(&flat, sizeof size, &bytes);) {
        memcpy(&size, bytes, sizeof size);
        if (!read_bytes(&flat, size, &bytes)) return false;
        *member = (Cursor){bytes, bytes + size};
        if (size > sizeof head + length && !memcmp(bytes, head, sizeof head) &&
            !memcmp(bytes + sizeof head, PyUnicode_DATA(key), length)) {
            return true;
        }
    }
    *member = (Cursor){flat.end, flat.end};
    return true;
}

bool have_same_member(Cursor one, Cursor other, PyObject *key) {
    Cursor ours, theirs;
    return find_member(one, key, &ours) && find_member(other, key, &theirs) && are_equal(ours, theirs);
}
