/* Scanning a stretch of an array, or of values that follow one another, into packed records and index rows. */
#include "kernel.h"
#include "numbers.h"
#include "scan.h"

/* As Ending in layout.py. */
typedef enum { ENDING_MORE, ENDING_CLOSED, ENDING_STUCK, ENDING_TOO_DEEP } Ending;

typedef struct {
    Packer packer;
    Indexer indexer;
    Buffer spans, rows;
    size_t next; /* where the first element that was not taken starts, or where the array ends */
} Scan;

/* Index the record that has just been packed, from `packed_at` on. */
static bool keep_record(Scan *scan, const int64_t span[2], size_t packed_at) {
    Buffer *out = &scan->packer.out;
    size_t text_size = (size_t)(span[1] - span[0]);
    if (scan->packer.is_odd) {
        out->size = packed_at;
        if (!reserve(out, 1 + MAX_VARINT + text_size)) return false;
        put_byte(out, TAG_TEXT);
        put_varint(out, text_size);
        put_bytes(out, scan->packer.start + span[0], text_size);
    }
    Row row = {.size = (int32_t)(out->size - packed_at)};
    index_record(&scan->indexer, (Cursor){out->data + packed_at, out->data + out->size}, &row);
    return append(&scan->rows, &row, sizeof row);
}

/* Take the element at `packer.at`, and those that start before `stop`. */
static Ending scan_elements(Scan *scan, size_t stop, bool in_array, bool is_last_text) {
    Packer *packer = &scan->packer;
    while (true) {
        packer->at = skip_space(packer->at);
        scan->next = (size_t)(packer->at - packer->start);
        if (scan->spans.size && scan->next >= stop) return ENDING_MORE;

        size_t packed_at = packer->out.size;
        packer->is_odd = false;
        bool is_whole = pack_value(packer, 0), closes = false;
        int64_t span[2] = {(int64_t)scan->next, packer->at - packer->start};
        if (is_whole) {
            /* Only what follows a value shows that the text did not cut it short. */
            packer->at = skip_space(packer->at);
            closes = in_array ? *packer->at == ']' : packer->at == packer->end;
            is_whole = in_array ? closes || *packer->at == ',' : !closes || is_last_text;
        }
        if (!is_whole || scan->indexer.role == ROLE_NONE) packer->out.size = packed_at;
        if (!is_whole) return packer->is_too_deep ? ENDING_TOO_DEEP : ENDING_STUCK;
        if (scan->indexer.role != ROLE_NONE && !keep_record(scan, span, packed_at)) return ENDING_STUCK;
        if (!append(&scan->spans, span, sizeof span)) return ENDING_STUCK;
        packer->at += in_array;
        if (closes) break;
    }
    scan->next = (size_t)(packer->at - packer->start);
    return ENDING_CLOSED;
}

static void add_key(Keys *keys, uint8_t key, const uint8_t *spelling, size_t size) {
    keys->spellings[key] = spelling;
    keys->sizes[key] = size;
    keys->slots[key_slot(keys, spelling, size)] = key;
    Opening *opening = keys->openings + key;
    uint8_t *text = (uint8_t *)opening->words;
    if (size + 3 > sizeof opening->words) return;
    text[0] = '"';
    memcpy(text + 1, spelling, size);
    memcpy(text + 1 + size, "\":", 2);
    memset(opening->masks, 0xFF, opening->size = size + 3);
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
    PyObject *text, *names;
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
    state.packer.uses_avx2 = may_use_vectors && has_avx2();
    Ending ending;
    Py_BEGIN_ALLOW_THREADS;
    /* The usual sizes, so that the buffers are seldom moved. Room that is not used costs no memory. */
    size_t expected = role != ROLE_NONE && start < stop && stop <= size ? (size_t)(stop - start) / 5 : 0;
    reserve(&state.packer.out, expected);
    reserve(&state.rows, expected);
    ending = scan_elements(&state, (size_t)stop, in_array, is_last_text);
    Py_END_ALLOW_THREADS;

    FREED Buffer spans = state.spans, rows = state.rows, packed = state.packer.out, numbers = state.packer.numbers,
                 spelled = state.indexer.spelled_keys;
    if (spans.exhausted || rows.exhausted || packed.exhausted || numbers.exhausted || spelled.exhausted)
        return PyErr_NoMemory();
    return Py_BuildValue("innNNNNy#", ending, (Py_ssize_t)state.next, (Py_ssize_t)(state.packer.at - first),
                         bytes_of(contents_of(&spans)), bytes_of(contents_of(&rows)), bytes_of(contents_of(&packed)),
                         bytes_of(contents_of(&spelled)), (const char *)state.indexer.key_counts,
                         (Py_ssize_t)sizeof state.indexer.key_counts);
}

PyMethodDef scan_functions[] = {FUNCTION(scan, METH_VARARGS), {0}};
