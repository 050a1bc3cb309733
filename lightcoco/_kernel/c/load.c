/* Loading JSON text, a piece at a time, as real lists and dicts. _move/loading.py says what the two functions do.
 *
 * Each value is packed and unpacked, as a store's records are. Only a list or dict that the piece cuts short, or that
 * holds what cannot be packed, is taken apart here. Python's scanner reads such a NaN or huge number. At any fault this
 * gives up, so that Python's parser raises its own error. A function that gives up returns NULL or false with no
 * exception set. With one set, the same result is a real error, such as no memory or Ctrl-C, and load_json raises it.
 */
#include "equal.h"
#include "numbers.h"
#include "scan.h"

enum {
    DEEPEST = 200,                   /* Python decides on anything deeper, since its limit depends on its version */
    MOST_REMEMBERED_BYTES = 8 << 20, /* from earlier texts, whose values their caller may have dropped */
};

typedef struct {
    PyObject *pieces, *scan_token;
    Table *table;
    Buffer text;   /* what was left of the last piece, and this one */
    Packer packer; /* which has our place in `text` */
} Loader;

static Table common_table; /* of the texts that share values with one another */

static PyObject *load_value(Loader *loader, int depth);

/* Append the next piece to what is unread. False if there is none. */
static bool read_piece(Loader *loader) {
    Buffer *text = &loader->text;
    Packer *packer = &loader->packer;
    char *bytes;
    Py_ssize_t size;
    OWNED PyObject *piece = PyErr_Occurred() || PyErr_CheckSignals() ? NULL : PyIter_Next(loader->pieces);
    if (piece && PyUnicode_Check(piece)) Py_SETREF(piece, PyUnicode_AsEncodedString(piece, "utf-8", "surrogatepass"));
    if (!piece || PyBytes_AsStringAndSize(piece, &bytes, &size) < 0) return false;
    text->size = (size_t)(packer->end - packer->at);
    if (text->size && packer->at != text->data) memmove(text->data, packer->at, text->size);
    if (!append(text, bytes, (size_t)size + 1)) return PyErr_NoMemory(); /* with its NUL */
    packer->start = packer->at = text->data;
    packer->end = text->data + text->size - 1;
    return true;
}

/* At least double what is unread, so that a long string is not packed again for each piece. False at the end. */
static bool read_more(Loader *loader) {
    const Packer *packer = &loader->packer;
    Py_ssize_t unread = packer->end - packer->at;
    while (packer->end - packer->at <= 2 * unread && read_piece(loader)) continue;
    return packer->end - packer->at > unread;
}

/* Skip to the next token, and give its first byte. That is NUL after the last. */
static uint8_t next_token(Loader *loader) {
    Packer *packer = &loader->packer;
    while ((packer->at = skip_space(packer->at)) == packer->end && read_more(loader)) continue;
    return *packer->at;
}

static bool take(Loader *loader, uint8_t token) {
    bool is_next = next_token(loader) == token;
    loader->packer.at += is_next;
    return is_next;
}

static PyObject *unpack_last(Loader *loader) {
    return unpack_value(&(Unpacker){.cursor = contents_of(&loader->packer.out), .table = loader->table}, 0);
}

/* Take the numbers that come next, with their commas. As one packed list, that takes a third as long as singly. */
static __attribute__((noinline)) bool load_numbers(Loader *loader, PyObject *list) {
    enum { MOST = 127 };
    Packer *packer = &loader->packer;
    Number numbers[MOST];
    size_t count = 0;
    const uint8_t *at = packer->at, *end;
    while (count < MOST && (end = read_number(at, packer->end, numbers + count)) && *end == ',' &&
           numbers[count].kind != NUMBER_ODD) {
        at = skip_space(end + 1), count++;
    }
    packer->out.size = 0;
    if (!count) return true;
    if (!pack_numbers(&packer->out, numbers, count)) {     /* they have no common scale */
        const uint8_t head[] = {TAG_LIST, (uint8_t)count}; /* up to MOST, a count is one byte */
        bool has_room = append(&packer->out, head, sizeof head);
        for (size_t index = 0; has_room && index < count; index++)
            has_room = pack_number(&packer->out, numbers + index);
        if (!has_room) return PyErr_NoMemory();
    }
    packer->at = at;
    OWNED PyObject *items = unpack_last(loader);
    return items && PyList_SetSlice(list, Py_SIZE(list), Py_SIZE(list), items) == 0;
}

static PyObject *load_list(Loader *loader, int depth) {
    OWNED PyObject *list = PyList_New(0);
    if (!list || take(loader, ']')) return new_reference(list);
    do {
        if (is_digit(next_token(loader)) && !load_numbers(loader, list)) return NULL;
        if (!append_new(list, load_value(loader, depth))) return NULL;
    } while (take(loader, ','));
    return take(loader, ']') ? new_reference(list) : NULL;
}

static PyObject *load_dict(Loader *loader, int depth) {
    OWNED PyObject *dict = PyDict_New();
    if (!dict || take(loader, '}')) return new_reference(dict);
    do {
        PyObject *key = next_token(loader) == '"' ? load_value(loader, depth) : NULL;
        if (!set_new(dict, key, key && take(loader, ':') ? load_value(loader, depth) : NULL)) return NULL;
    } while (take(loader, ','));
    return take(loader, '}') ? new_reference(dict) : NULL;
}

static PyObject *load_by_python(Loader *loader, const uint8_t *token, Py_ssize_t size) {
    OWNED PyObject *scanned = PyObject_CallFunction(loader->scan_token, "s#i", token, size, 0);
    if (!scanned && PyErr_ExceptionMatches(PyExc_ValueError)) PyErr_Clear(); /* as for too many digits */
    return scanned ? PySequence_GetItem(scanned, 0) : NULL;
}

/* Pack the next value, and stay at its start. Returns the size of its text, or 0 if that is invalid or cut short. */
static Py_ssize_t pack_next(Packer *packer, int depth) {
    const uint8_t *start = packer->at;
    packer->out.size = 0;
    packer->is_odd = false;
    Py_ssize_t size = pack_value(packer, depth) ? packer->at - start : 0;
    packer->at = start;
    return size;
}

static PyObject *load_value(Loader *loader, int depth) {
    Packer *packer = &loader->packer;
    uint8_t first = next_token(loader);
    bool is_container = first == '[' || first == '{';
    Py_ssize_t size = 0;
    do { /* only what follows a number shows that it is whole */
        if (PyErr_Occurred()) return NULL;
        size = pack_next(packer, depth);
    } while (!is_container && (!size || packer->at + size == packer->end) && read_more(loader));
    if (is_container && (!size || packer->is_odd)) {
        packer->at++;
        return depth >= DEEPEST ? NULL : (first == '[' ? load_list : load_dict)(loader, depth + 1);
    }
    if (!size || PyErr_Occurred()) return NULL;
    packer->at += size;
    if (packer->is_odd) return load_by_python(loader, packer->at - size, size);
    return unpack_last(loader);
}

static PyObject *load_json(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const Keys no_keys = {.slots = {[0 ... KEY_SLOTS - 1] = SPELLED_KEY}};
    static const uint8_t nothing[1];
    Loader loader = {.packer = {nothing, nothing, nothing, &no_keys, .uses_avx2 = has_avx2()}};
    Table own_table = {0};
    PyObject *given;
    int is_common;
    if (!PyArg_ParseTuple(arguments, "OOp", &given, &loader.scan_token, &is_common)) return NULL;
    OWNED PyObject *pieces = loader.pieces = PyObject_GetIter(given);
    loader.table = is_common ? &common_table : &own_table;
    if (!pieces || !open_table(loader.table, MOST_BUCKETS)) return NULL;
    if (loader.table->remembered_bytes > MOST_REMEMBERED_BYTES) empty_table(loader.table);

    OWNED PyObject *value = load_value(&loader, 0);
    bool is_whole = value && !next_token(&loader) && loader.packer.at == loader.packer.end;
    close_table(&own_table);
    free_buffer(&loader.text);
    free_buffer(&loader.packer.out);
    free_buffer(&loader.packer.numbers);
    return PyErr_Occurred() ? NULL : is_whole ? PyTuple_Pack(1, value) : PyTuple_New(0);
}

static PyObject *forget_loaded(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    empty_table(&common_table);
    Py_RETURN_NONE;
}

PyMethodDef load_functions[] = {FUNCTION(load_json, METH_VARARGS), FUNCTION(forget_loaded, METH_NOARGS), {0}};
