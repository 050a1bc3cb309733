/* Loading JSON text as real lists and dicts. _move/loading.py says what the two functions do.
 *
 * This knows only valid, ordinary JSON. Python's scanner reads each unusual token, and at any fault this gives up, so
 * that Python's parser raises its own error. A function that gives up returns NULL or false with no exception set.
 * With one set, the same result is a real error, such as no memory or Ctrl-C, and load_json raises it.
 */
#include "parts.h" /* first, since Python.h sets what the system's headers declare */

#include "equal.h"
#include "numbers.h"

enum {
    DEEPEST = 200,                   /* Python decides on anything deeper, since its limit depends on its version */
    RUN = 32,                        /* numbers of a list that are read before any is looked up */
    PADDING = 8,                     /* NULs after the text, which end every loop over it */
    MOST_REMEMBERED_BYTES = 8 << 20, /* from earlier texts, whose values their caller may have dropped */
};

typedef struct {
    PyObject *pieces, *scan_token;
    Table *table;
    const uint8_t *at, *end; /* in `text` */
    Buffer text;             /* what was left of the last piece, and this one */
    Buffer items;            /* of the lists that are open, so that each can be made at its exact size */
    Buffer letters;          /* a string without its escapes */
} Loader;

static Table *common_table; /* of the texts that share values with one another */

static PyObject *load_value(Loader *loader, int depth);

static PyObject *give_up_on(PyObject *kind) {
    if (PyErr_ExceptionMatches(kind)) PyErr_Clear();
    return NULL;
}

static bool make_room(Buffer *buffer, size_t more) {
    if (reserve(buffer, more)) return true;
    PyErr_NoMemory();
    return false;
}

/* Append the next piece to what is unread. False if there is none. */
static bool read_more(Loader *loader) {
    PyObject *piece = PyErr_Occurred() || PyErr_CheckSignals() ? NULL : PyIter_Next(loader->pieces);
    if (piece && PyUnicode_Check(piece)) Py_SETREF(piece, PyUnicode_AsEncodedString(piece, "utf-8", "surrogatepass"));
    char *bytes;
    Py_ssize_t size;
    Buffer *text = &loader->text;
    bool is_read = piece && PyBytes_AsStringAndSize(piece, &bytes, &size) == 0;
    if (is_read) {
        text->size = (size_t)(loader->end - loader->at);
        if (text->size && loader->at != text->data) memmove(text->data, loader->at, text->size);
        if ((is_read = make_room(text, (size_t)size + PADDING))) put_bytes(text, bytes, (size_t)size);
    }
    if (is_read) {
        memset(text->data + text->size, 0, PADDING);
        loader->at = text->data;
        loader->end = text->data + text->size;
    }
    Py_XDECREF(piece);
    return is_read;
}

static inline const uint8_t *skip_space(const uint8_t *at) {
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') at++;
    return at;
}

/* Skip to the next token, and give its first byte. That is NUL after the last. */
static inline uint8_t next_token(Loader *loader) {
    do {
        loader->at = skip_space(loader->at);
    } while (loader->at == loader->end && read_more(loader));
    return *loader->at;
}

/* Have Python read the next `size` bytes, which must be one value. */
static PyObject *load_by_python(Loader *loader, size_t size) {
    PyObject *token = PyUnicode_DecodeUTF8((const char *)loader->at, (Py_ssize_t)size, NULL), *value = NULL;
    PyObject *scanned = token ? PyObject_CallFunction(loader->scan_token, "Oi", token, 0) : NULL;
    Py_ssize_t end;
    if (scanned && PyArg_ParseTuple(scanned, "On", &value, &end)) {
        value = end == PyUnicode_GET_LENGTH(token) ? held(value) : NULL;
    }
    loader->at += size;
    Py_XDECREF(scanned);
    Py_XDECREF(token);
    give_up_on(PyExc_StopIteration);
    give_up_on(PyExc_ValueError);
    return value;
}

/* NaN, a huge number, or any word or number that the end of a piece has cut. */
static PyObject *load_odd_token(Loader *loader) {
    size_t size = 0;
    do {
        while (loader->at[size] > ' ' && !strchr(",]}", loader->at[size])) size++;
    } while (loader->at + size == loader->end && read_more(loader));
    return PyErr_Occurred() ? NULL : load_by_python(loader, size);
}

/* Where the number at `at` ends, or NULL if it is an odd token. */
static inline const uint8_t *read_usual_number(const Loader *loader, const uint8_t *at, uint64_t *bits, bool *is_int) {
    Number number;
    const uint8_t *end = read_number(at, loader->end, &number);
    if (!end || end == loader->end || number.kind == NUMBER_ODD) return NULL;
    if (number.kind == NUMBER_DECIMAL) number.real = (double)number.digits / POWERS_OF_TEN[number.places];
    *bits = (uint64_t)number.digits; /* which shares its place with `real` */
    *is_int = number.kind == NUMBER_INT;
    return end;
}

static PyObject *load_number(Loader *loader) {
    uint64_t bits;
    bool is_int;
    const uint8_t *end = read_usual_number(loader, loader->at, &bits, &is_int);
    if (!end) return load_odd_token(loader);
    loader->at = end;
    return equal_number(loader->table, bits, is_int);
}

static PyObject *load_word(Loader *loader, const char *word, PyObject *value) {
    if (memcmp(loader->at, word, strlen(word))) return load_odd_token(loader);
    loader->at += strlen(word);
    return held(value);
}

/* The first quote, backslash or control character. The bytes before it are ORed into `seen`. */
static inline const uint8_t *skip_letters(const uint8_t *at, uint64_t *seen) {
    const uint64_t each = 0x0101010101010101;
    for (uint64_t word;; at += 8, *seen |= word) {
        memcpy(&word, at, 8);
        /* A subtraction borrows from the top bit of a byte that is too small. The lowest such bit is right. */
        uint64_t borrows = ((word ^ each * '"') - each) | ((word ^ each * '\\') - each) | (word - each * ' ');
        uint64_t stops = borrows & ~word & each * 0x80;
        if (stops) {
            *seen |= word & (stops ^ (stops - 1));
            return at + __builtin_ctzll(stops) / 8;
        }
    }
}

/* The four hexadecimal digits of the \u escape at `at`, or -1. */
static int32_t code_at(const uint8_t *at) {
    int32_t code = at[0] == '\\' && at[1] == 'u' ? 0 : -1;
    for (int index = 2; index < 6 && code >= 0; index++) {
        uint8_t letter = (uint8_t)((at[index] | 32) - 'a');
        code = is_digit(at[index]) ? code * 16 + at[index] - '0' : letter < 6 ? code * 16 + letter + 10 : -1;
    }
    return code;
}

/* Write the escape at `at` as UTF-8, and return where it ends. NULL if it is invalid. */
static const uint8_t *put_escape(Buffer *out, const uint8_t *at) {
    static const uint8_t meanings[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                          ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    if (meanings[at[1]]) {
        put_byte(out, meanings[at[1]]);
        return at + 2;
    }
    int32_t code = code_at(at), low;
    if (code < 0) return NULL;
    if (Py_UNICODE_IS_HIGH_SURROGATE(code) && (low = code_at(at + 6)) >= 0xDC00 && low <= 0xDFFF) {
        code = (int32_t)Py_UNICODE_JOIN_SURROGATES(code, low);
        at += 6;
    }
    /* UTF-8: the first byte has a high bit set for each byte, and each byte of the tail holds six bits. */
    int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    put_byte(out, (uint8_t)(tail ? (0xFF80 >> tail) | (code >> (6 * tail)) : code));
    while (tail--) put_byte(out, (uint8_t)(0x80 | ((code >> (6 * tail)) & 0x3F)));
    return at + 6;
}

static bool unescape(Buffer *out, const uint8_t *at, const uint8_t *end) {
    out->size = 0;
    if (!make_room(out, (size_t)(end - at))) return false;
    for (const uint8_t *escape; (escape = memchr(at, '\\', (size_t)(end - at)));) {
        put_bytes(out, at, (size_t)(escape - at));
        if (!(at = put_escape(out, escape))) return false;
    }
    put_bytes(out, at, (size_t)(end - at));
    return true;
}

static PyObject *load_string(Loader *loader) {
    size_t size = 0; /* between the quotes, so far */
    uint64_t seen = 0;
    bool has_escapes = false;
    for (;;) {
        const uint8_t *stop = skip_letters(loader->at + 1 + size, &seen);
        size = (size_t)(stop - loader->at - 1);
        if (*stop == '"') break;
        if (*stop == '\\' && stop + 1 < loader->end) {
            has_escapes = true;
            size += 2;
        } else if (stop + 1 < loader->end || !read_more(loader)) {
            return NULL;
        }
    }
    const uint8_t *letters = loader->at + 1, *after = letters + size + 1;
    PyObject *made = NULL;
    if (has_escapes || seen & 0x8080808080808080) {
        if (has_escapes && !unescape(&loader->letters, letters, letters + size)) return NULL;
        made = PyUnicode_DecodeUTF8((const char *)(has_escapes ? loader->letters.data : letters),
                                    (Py_ssize_t)(has_escapes ? loader->letters.size : size), NULL);
        if (!made) { /* it may have half of a surrogate pair, which JSON allows */
            give_up_on(PyExc_UnicodeDecodeError);
            return PyErr_Occurred() ? NULL : load_by_python(loader, size + 2);
        }
    }
    loader->at = after;
    if (!made) return equal_string(loader->table, letters, size, 1, NULL);
    size_t length = (size_t)PyUnicode_GET_LENGTH(made);
    return equal_string(loader->table, PyUnicode_DATA(made), length, (int)PyUnicode_KIND(made), made);
}

static inline bool take(Loader *loader, uint8_t token) {
    bool is_next = next_token(loader) == token;
    loader->at += is_next;
    return is_next;
}

static inline bool add_item(Loader *loader, PyObject *item) {
    bool is_added = item && make_room(&loader->items, sizeof item);
    if (is_added) put_bytes(&loader->items, &item, sizeof item);
    if (!is_added) Py_XDECREF(item);
    return is_added;
}

/* Add a list's next item, or a run of numbers. Their buckets come from memory together, which halves the time. */
static inline bool load_items(Loader *loader, int depth) {
    uint64_t bits[RUN];
    bool is_int[RUN];
    int count = 0;
    next_token(loader);
    for (const uint8_t *at = loader->at; count < RUN && is_digit(*at); at = skip_space(at + 1)) {
        if (!(at = read_usual_number(loader, at, &bits[count], &is_int[count]))) break;
        __builtin_prefetch(bucket_of(loader->table, bits[count++]));
        loader->at = at;
        if (*at != ',') break;
    }
    for (int index = 0; index < count; index++) {
        if (!add_item(loader, equal_number(loader->table, bits[index], is_int[index]))) return false;
    }
    return count || add_item(loader, load_value(loader, depth));
}

/* If it fails, its items stay in `items`, for load_json to drop. */
static PyObject *load_list(Loader *loader, int depth) {
    Buffer *items = &loader->items;
    size_t start = items->size;
    if (take(loader, ']')) return PyList_New(0);
    do {
        if (!load_items(loader, depth)) return NULL;
    } while (take(loader, ','));
    PyObject *list = take(loader, ']') ? PyList_New((Py_ssize_t)((items->size - start) / sizeof list)) : NULL;
    if (list) {
        memcpy(PySequence_Fast_ITEMS(list), items->data + start, items->size - start);
        items->size = start;
    }
    return list;
}

static bool load_member(Loader *loader, PyObject *dict, int depth) {
    PyObject *key = next_token(loader) == '"' ? load_string(loader) : NULL;
    PyObject *value = key && take(loader, ':') ? load_value(loader, depth) : NULL;
    bool is_set = value && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return is_set;
}

static PyObject *load_dict(Loader *loader, int depth) {
    PyObject *dict = PyDict_New();
    if (!dict || take(loader, '}')) return dict;
    bool is_valid;
    while ((is_valid = load_member(loader, dict, depth)) && take(loader, ',')) continue;
    if (!is_valid || !take(loader, '}')) Py_CLEAR(dict);
    return dict;
}

static PyObject *load_value(Loader *loader, int depth) {
    uint8_t first = next_token(loader);
    switch (first) {
        case '\0': return NULL;
        case '"': return load_string(loader);
        case 't': return load_word(loader, "true", Py_True);
        case 'f': return load_word(loader, "false", Py_False);
        case 'n': return load_word(loader, "null", Py_None);
        case '[':
        case '{': break;
        default: return load_number(loader);
    }
    if (depth >= DEEPEST) return NULL;
    if (Py_EnterRecursiveCall("")) return give_up_on(PyExc_RecursionError);
    loader->at++;
    PyObject *value = first == '[' ? load_list(loader, depth + 1) : load_dict(loader, depth + 1);
    Py_LeaveRecursiveCall();
    return value;
}

static PyObject *load_json(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const uint8_t nothing[PADDING];
    Loader loader = {.at = nothing, .end = nothing};
    PyObject *pieces;
    int is_common;
    if (!PyArg_ParseTuple(arguments, "OOp", &pieces, &loader.scan_token, &is_common)) return NULL;
    if (!(loader.pieces = PyObject_GetIter(pieces))) return NULL;
    if (!(loader.table = is_common ? common_table : new_table())) {
        Py_DECREF(loader.pieces);
        return NULL;
    }
    if (loader.table->remembered_bytes > MOST_REMEMBERED_BYTES) empty_table(loader.table);

    PyObject *value = load_value(&loader, 0);
    bool is_whole = value && !next_token(&loader) && loader.at == loader.end;
    PyObject *result = PyErr_Occurred() ? NULL : is_whole ? PyTuple_Pack(1, value) : PyTuple_New(0);
    Py_XDECREF(value);
    for (size_t index = 0; index < loader.items.size / sizeof value; index++) {
        Py_DECREF(((PyObject **)loader.items.data)[index]);
    }
    if (!is_common) {
        empty_table(loader.table);
        munmap(loader.table, sizeof *loader.table);
    }
    free(loader.text.data);
    free(loader.items.data);
    free(loader.letters.data);
    Py_DECREF(loader.pieces);
    return result;
}

static PyObject *forget_loaded(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    empty_table(common_table);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"load_json", load_json, METH_VARARGS, NULL},
    {"forget_loaded", forget_loaded, METH_NOARGS, NULL},
    {0},
};

bool add_loading(PyObject *module) {
    return (common_table = new_table()) && PyModule_AddFunctions(module, functions) == 0;
}
