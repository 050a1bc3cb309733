/* A record as bytes that say all that a program can tell about it, so that equal bytes mean an unedited record. */
#include "keeper.h"

Vocabulary vocabulary;

enum {
    FLAT_NONE,
    FLAT_FALSE,
    FLAT_TRUE,
    FLAT_INT,   /* a signed varint */
    FLAT_FLOAT, /* eight bytes */
    FLAT_BYTES, /* a size, and the bytes */
    FLAT_LIST,  /* a count, and the items */
    FLAT_TUPLE,
    FLAT_DICT,   /* a count, and a key and a value for each */
    FLAT_RECORD, /* the outermost dict. Each member starts with its size, in four bytes */
    FLAT_CALL,   /* a place among the makers, and the argument or a tuple of them */
    FLAT_SYMBOL, /* a place among the symbols */
    FLAT_LINK,   /* 0 for this keeper, or one more than another's place among the symbols; and a record's number */
    FLAT_SHARED, /* comes before a part that the record has in several places */
    FLAT_AGAIN,  /* the number of such a part */
    FLAT_ASCII,  /* as FLAT_BYTES. For any other string, the tag is higher by the size of a character */
};

enum { MAKE_ARRAY, MAKE_VIEW, FIRST_FLOAT_TYPE, FIRST_INT_TYPE = FIRST_FLOAT_TYPE + 2 }; /* the makers */

enum {
    DEEPEST = 32,
    FLOAT_BYTES = 9, /* with the tag */
    LONG_TEXT = 256,
    HEAD_BYTES = 32, /* enough for a tag and what follows it, apart from contents */
};

typedef struct {
    Keeper *keeper;
    int64_t number; /* of the record */
    Buffer *out;
    Ties *ties;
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

static bool write_bytes(Writer *writer, int tag, const void *bytes, size_t size) {
    return write_head(writer, tag, size) && (!size || append(writer->out, bytes, size));
}

static bool write_text(Writer *writer, PyObject *text, bool is_private) {
    bool is_bytes = PyBytes_CheckExact(text);
    if (!is_bytes && !PyUnicode_IS_COMPACT(text)) return false;
    size_t size = (size_t)(is_bytes ? Py_SIZE(text) : PyUnicode_KIND(text) * PyUnicode_GET_LENGTH(text));
    if (size >= LONG_TEXT && is_private && Py_REFCNT(text) > 1) writer->ties->borrowed += size;
    if (is_bytes) return write_bytes(writer, FLAT_BYTES, PyBytes_AS_STRING(text), size);
    int tag = FLAT_ASCII + (PyUnicode_IS_ASCII(text) ? 0 : (int)PyUnicode_KIND(text));
    return write_bytes(writer, tag, PyUnicode_DATA(text), size);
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

static bool write_size(Writer *writer, Py_ssize_t size) {
    return write_head(writer, FLAT_INT, (uint64_t)size << 1 ^ (size < 0 ? UINT64_MAX : 0)); /* as put_signed does */
}

static bool write_sizes(Writer *writer, const Py_ssize_t *sizes, int count) {
    bool done = write_head(writer, FLAT_TUPLE, (uint64_t)count);
    for (int index = 0; done && index < count; index++) done = write_size(writer, sizes[index]);
    return done;
}

/* The call of `codec.view_of`, up to the strides. */
static bool write_view(Writer *writer, const Py_buffer *memory, PyObject *base, int depth) {
    Py_buffer whole;
    if (PyObject_GetBuffer(base, &whole, PyBUF_ANY_CONTIGUOUS) < 0) return false;
    Py_ssize_t offset = (char *)memory->buf - (char *)whole.buf;
    bool can_be_made = memory->len && (memory->readonly || !whole.readonly);
    PyBuffer_Release(&whole); /* now, or it would count as an owner of the base */
    return can_be_made && write_head(writer, FLAT_CALL, MAKE_VIEW) && write_head(writer, FLAT_TUPLE, 6) &&
           write_value(writer, base, depth + 1, true) && write_size(writer, offset) &&
           write_sizes(writer, memory->shape, memory->ndim) && write_sizes(writer, memory->strides, memory->ndim);
}

/* The call of `keeper._array_from`, up to the shape. */
static bool write_own_array(Writer *writer, const Py_buffer *memory, PyObject *base) {
    /* Whatever else has an array's memory (a tensor, a mapped file) can change the array. */
    bool is_own = base == Py_None || PyBytes_CheckExact(base) || (PyByteArray_CheckExact(base) && Py_REFCNT(base) == 1);
    return is_own && PyBuffer_IsContiguous(memory, 'C') && write_head(writer, FLAT_CALL, MAKE_ARRAY) &&
           write_head(writer, FLAT_TUPLE, 4) && write_bytes(writer, FLAT_BYTES, memory->buf, (size_t)memory->len) &&
           write_sizes(writer, memory->shape, memory->ndim);
}

static bool write_array(Writer *writer, PyObject *array, int depth) {
    static PyObject *base_name, *dtype_name;
    RELEASED Py_buffer memory = {0};
    PyObject *base = borrowed_attribute(array, "base", &base_name);
    uint64_t *found =
        map_find(&writer->keeper->symbol_places, (uintptr_t)borrowed_attribute(array, "dtype", &dtype_name));
    if (!base || !found || PyObject_GetBuffer(array, &memory, PyBUF_STRIDES) < 0) return false;
    uint64_t dtype = *found;
    bool is_view = (PyObject *)Py_TYPE(base) == vocabulary.array_type;
    return (is_view ? write_view(writer, &memory, base, depth) : write_own_array(writer, &memory, base)) &&
           write_head(writer, FLAT_SYMBOL, dtype) && write_value(writer, memory.readonly ? Py_False : Py_True, 0, true);
}

static bool write_scalar(Writer *writer, PyObject *scalar, Py_ssize_t maker) {
    if (!write_head(writer, FLAT_CALL, (uint64_t)maker)) return false;
    if (maker < FIRST_INT_TYPE) return write_float(writer->out, PyFloat_AsDouble(scalar));
    OWNED PyObject *number = PyNumber_Index(scalar);
    return number && write_int(writer->out, number);
}

bool add_symbol(Keeper *keeper, PyObject *symbol) {
    uint64_t place = (uint64_t)Py_SIZE(keeper->symbols);
    if (!map_reserve(&keeper->symbol_places) || !reserve(&keeper->linked_keepers, sizeof place))
        return PyErr_NoMemory();
    if (PyList_Append(keeper->symbols, symbol) < 0) return false;
    map_put(&keeper->symbol_places, (uintptr_t)symbol, place);
    if (PyObject_TypeCheck(symbol, &keeper_type)) put_bytes(&keeper->linked_keepers, &place, sizeof place);
    return true;
}

/* Write a link, if the part is a held record of this keeper or of one that it links to. `out` has room for it. */
static bool write_link(Writer *writer, PyObject *part) {
    const Keeper *self = writer->keeper;
    const uint64_t *places = (const uint64_t *)self->linked_keepers.data;
    uint64_t which = 0, *number = map_find(&self->numbers, (uintptr_t)part);
    for (size_t at = 0; !number && at < self->linked_keepers.size / sizeof *places; at++) {
        which = places[at] + 1;
        number = map_find(&((Keeper *)PyList_GET_ITEM(self->symbols, places[at]))->numbers, (uintptr_t)part);
    }
    if (!number) return false;
    bool ends_there = which || ((int64_t)*number < self->first_linked && self->first_linked <= writer->number);
    writer->ties->chains += ends_there ? 0 : mixed(*number + 1);
    writer->ties->links++;
    put_byte(writer->out, FLAT_LINK);
    put_varint(writer->out, which);
    put_varint(writer->out, *number);
    return true;
}

/* Of an object that matters by its identity. */
static bool write_contents(Writer *writer, PyObject *value, int depth) {
    if (PyList_CheckExact(value)) return write_items(writer, FLAT_LIST, value, depth, true);
    if (PyDict_CheckExact(value)) return write_dict(writer, value, depth);
    if (PyTuple_CheckExact(value)) return write_items(writer, FLAT_TUPLE, value, depth, true);
    if (PyFloat_CheckExact(value)) return write_float(writer->out, PyFloat_AS_DOUBLE(value));
    return (PyObject *)Py_TYPE(value) == vocabulary.array_type && write_array(writer, value, depth);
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
    for (Py_ssize_t maker = FIRST_FLOAT_TYPE; maker < Py_SIZE(vocabulary.makers); maker++) {
        if (PyTuple_GET_ITEM(vocabulary.makers, maker) == (PyObject *)kind) return write_scalar(writer, value, maker);
    }
    if (Py_REFCNT(value) == 1 && is_private) return write_contents(writer, value, depth);

    uint64_t *symbol = map_find(&writer->keeper->symbol_places, (uintptr_t)value);
    if (symbol) return write_head(writer, FLAT_SYMBOL, *symbol);
    if (PyType_IsSubtype(kind, (PyTypeObject *)vocabulary.enum_type)) {
        return add_symbol(writer->keeper, value) && write_value(writer, value, depth, is_private);
    }
    if (write_link(writer, value)) return true;
    if (kind != &PyTuple_Type) return is_private && write_shared(writer, value, depth);
    size_t start = out->size;
    bool done = write_items(writer, FLAT_TUPLE, value, depth, false);
    if (is_private) writer->ties->borrowed += out->size - start;
    return done;
}

Flatness flatten(Keeper *keeper, int64_t number, PyObject *record, Buffer *out, Ties *ties) {
    Writer writer = {keeper, number, out, ties, {0}, 0};
    out->size = 0;
    *ties = (Ties){0};
    if (Py_REFCNT(record) != 1) return IN_USE;
    bool done = write_value(&writer, record, 0, true);
    map_clear(&writer.shared);
    if (!done) PyErr_Clear(); /* pickle will meet the same obstacle, or get past it */
    return !done ? ODD : writer.missing ? IN_USE : FLAT;
}

/* Reading. The bytes are trusted no more than a store's, since a file may have held them. A function that meets damage
 * returns NULL with no exception, and `unflatten` sets one. */

typedef struct {
    Keeper *keeper;
    Cursor cursor;
    PyObject *shared; /* a list, made on first use */
} Reader;

static PyObject *read_value(Reader *reader, int depth, Py_ssize_t shared_place);

/* A new reference to the item of a list or tuple whose place comes next. */
static PyObject *read_choice(Reader *reader, PyObject *choices) {
    uint64_t place;
    if (!choices || !read_varint(&reader->cursor, &place) || place >= (uint64_t)Py_SIZE(choices)) return NULL;
    return PySequence_GetItem(choices, (Py_ssize_t)place);
}

static PyObject *read_text(Reader *reader, int tag) {
    enum { BUCKETS = 64, SHORT = 32 };
    static Table keys; /* most short strings are keys, which all records should share */
    Token text;
    int width = tag == FLAT_ASCII ? 1 : tag - FLAT_ASCII;
    if (!read_string(&reader->cursor, &text)) return NULL;
    if (tag == FLAT_ASCII && text.count <= SHORT) {
        return open_table(&keys, BUCKETS) ? equal_string(&keys, text.bytes, text.count) : NULL;
    }
    OWNED PyObject *bytes = bytes_of(cursor_on(text.bytes, text.count)); /* which aligns the characters */
    if (!bytes || tag == FLAT_BYTES) return new_reference(bytes);
    return PyUnicode_FromKindAndData(width, PyBytes_AS_STRING(bytes), Py_SIZE(bytes) / width);
}

/* Before its contents are read, since they may lead back to it. */
static PyObject *remembered(Reader *reader, Py_ssize_t shared_place, PyObject *value) {
    if (value && shared_place >= 0) PyList_SetItem(reader->shared, shared_place, new_reference(value));
    return value;
}

static PyObject *read_items(Reader *reader, int tag, int depth, Py_ssize_t shared_place) {
    size_t count;
    if (!read_count(&reader->cursor, 1, &count)) return NULL;
    PyObject *items = tag == FLAT_TUPLE ? PyTuple_New((Py_ssize_t)count)
                                        : remembered(reader, shared_place, PyList_New((Py_ssize_t)count));
    for (size_t index = 0; items && index < count; index++) {
        PyObject *item = read_value(reader, depth + 1, -1);
        if (item) PySequence_Fast_ITEMS(items)[index] = item;
        else Py_CLEAR(items);
    }
    return items;
}

static PyObject *read_dict(Reader *reader, int tag, int depth, Py_ssize_t shared_place) {
    size_t count;
    const uint8_t *size;
    PyObject *dict = read_count(&reader->cursor, 1, &count) ? remembered(reader, shared_place, PyDict_New()) : NULL;
    while (dict && count--) {
        bool has_size = read_bytes(&reader->cursor, tag == FLAT_RECORD ? sizeof(uint32_t) : 0, &size);
        PyObject *key = has_size ? read_value(reader, depth + 1, -1) : NULL;
        if (!set_new(dict, key, key ? read_value(reader, depth + 1, -1) : NULL)) Py_CLEAR(dict);
    }
    return dict;
}

static PyObject *read_call(Reader *reader, int depth) {
    OWNED PyObject *maker = read_choice(reader, vocabulary.makers);
    OWNED PyObject *given = maker ? read_value(reader, depth + 1, -1) : NULL;
    if (!given) return NULL;
    return PyTuple_Check(given) ? PyObject_CallObject(maker, given) : PyObject_CallFunctionObjArgs(maker, given, NULL);
}

static PyObject *read_link(Reader *reader) {
    PyObject *symbols = reader->keeper->symbols;
    uint64_t which, number;
    if (!read_varint(&reader->cursor, &which) || !read_varint(&reader->cursor, &number)) return NULL;
    if (which > (uint64_t)Py_SIZE(symbols)) return NULL;
    PyObject *keeper = which ? PyList_GET_ITEM(symbols, which - 1) : (PyObject *)reader->keeper;
    return PyObject_TypeCheck(keeper, &keeper_type) ? keeper_record((Keeper *)keeper, (int64_t)number) : NULL;
}

static PyObject *read_shared(Reader *reader, int depth) {
    if (!reader->shared && !(reader->shared = PyList_New(0))) return NULL;
    Py_ssize_t place = Py_SIZE(reader->shared);
    if (PyList_Append(reader->shared, Py_None) < 0) return NULL;
    return remembered(reader, place, read_value(reader, depth + 1, place));
}

/* `shared_place` is the value's place in `shared`, or -1. */
static PyObject *read_value(Reader *reader, int depth, Py_ssize_t shared_place) {
    Cursor *cursor = &reader->cursor;
    const uint8_t *bytes;
    Bits bits;
    int tag;
    if (depth > 4 * DEEPEST || !read_byte(cursor, &tag)) return NULL;
    switch (tag) {
    case FLAT_NONE: Py_RETURN_NONE;
    case FLAT_FALSE: Py_RETURN_FALSE;
    case FLAT_TRUE: Py_RETURN_TRUE;
    case FLAT_INT: return read_signed(cursor, &bits.integer) ? PyLong_FromLongLong(bits.integer) : NULL;
    case FLAT_FLOAT:
        if (!read_bytes(cursor, sizeof bits, &bytes)) return NULL;
        memcpy(&bits, bytes, sizeof bits);
        return PyFloat_FromDouble(bits.real);
    case FLAT_LIST:
    case FLAT_TUPLE: return read_items(reader, tag, depth, shared_place);
    case FLAT_DICT:
    case FLAT_RECORD: return read_dict(reader, tag, depth, shared_place);
    case FLAT_CALL: return read_call(reader, depth);
    case FLAT_SYMBOL: return read_choice(reader, reader->keeper->symbols);
    case FLAT_LINK: return read_link(reader);
    case FLAT_SHARED: return read_shared(reader, depth);
    case FLAT_AGAIN: return read_choice(reader, reader->shared);
    default: return read_text(reader, tag); /* Python refuses a size of character that there is not */
    }
}

PyObject *unflatten(Keeper *keeper, Cursor flat) {
    Reader reader = {keeper, flat, NULL};
    PyObject *record = read_value(&reader, 0, -1);
    Py_XDECREF(reader.shared);
    return record || PyErr_Occurred() ? record
                                      : PyErr_Format(PyExc_ValueError, "the kept edit of a record is unreadable");
}

/* The bytes of a record's member, which are none if it lacks the key. */
static bool find_member(Cursor flat, PyObject *key, Cursor *member) {
    Cursor wanted = cursor_on(PyUnicode_DATA(key), (size_t)PyUnicode_GET_LENGTH(key));
    const uint8_t *bytes;
    size_t count;
    int tag;
    if (!read_byte(&flat, &tag) || tag != FLAT_RECORD || !read_count(&flat, 1, &count)) return false;
    for (uint32_t size; read_bytes(&flat, sizeof size, &bytes);) {
        memcpy(&size, bytes, sizeof size);
        if (!read_bytes(&flat, size, &bytes)) return false;
        Cursor rest = *member = cursor_on(bytes, size);
        Token name;
        bool has_name = read_byte(&rest, &tag) && tag == FLAT_ASCII && read_string(&rest, &name);
        if (has_name && are_equal(cursor_on(name.bytes, name.count), wanted)) return true;
    }
    *member = (Cursor){0};
    return true;
}

bool have_same_member(Cursor one, Cursor other, PyObject *key) {
    Cursor ours, theirs;
    return find_member(one, key, &ours) && find_member(other, key, &theirs) && are_equal(ours, theirs);
}
