/* From packed bytes to Python's values. Damage raises ValueError. */
#include "equal.h"

static PyObject *small_ints[256], *parse_text;

bool prepare_unpacking(void) {
    for (int value = 0; value < 256; value++) {
        if (!(small_ints[value] = PyLong_FromLong(value))) return false;
    }
    OWNED PyObject *json = PyImport_ImportModule("json");
    return json && (parse_text = PyObject_GetAttrString(json, "loads"));
}

static inline PyObject *unpack_int(int64_t value) {
    if (value < 0 || value >= 256) return PyLong_FromLongLong(value);
    Py_INCREF(small_ints[value]);
    return small_ints[value];
}

static PyObject *unpack_string(Unpacker *unpacker, const Token *token) {
    if (unpacker->table) return equal_string(unpacker->table, token->bytes, token->count);
    return PyUnicode_DecodeUTF8((const char *)token->bytes, (Py_ssize_t)token->count, NULL);
}

enum { RUN = 32 }; /* the buckets of this many numbers are fetched from memory together, which halves the time */

/* Fill `items` from the table. Returns how many it got. */
static __attribute__((noinline)) size_t equal_numbers(Table *table, const Token numbers, PyObject **items) {
    for (size_t start = 0; start < numbers.count; start += RUN) {
        Bits bits[RUN];
        size_t end = Py_MIN(start + RUN, numbers.count);
        for (size_t index = start; index < end; index++) {
            if (is_int_item(&numbers, index)) bits[index - start].integer = int_item(&numbers, index);
            else bits[index - start].real = real_item(&numbers, index);
            __builtin_prefetch(bucket_of(table, bits[index - start].key));
        }
        for (size_t index = start; index < end; index++) {
            if (!(items[index] = equal_number(table, bits[index - start], is_int_item(&numbers, index)))) return index;
        }
    }
    return numbers.count;
}

static inline bool are_small_ints(const Token *numbers) {
    return numbers->tag == TAG_INTS && numbers->integer >= 0 && numbers->integer <= 256 - (1LL << numbers->width);
}

static PyObject *unpack_list(Unpacker *unpacker, const Token *head, int depth) {
    const Token numbers = *head; /* a copy can stay in registers across the calls into Python */
    PyObject *list = PyList_New((Py_ssize_t)numbers.count), **items = list ? PySequence_Fast_ITEMS(list) : NULL;
    size_t index = 0, count = list ? numbers.count : 0;
    /* A loop for each kind of list, since these are where reading spends its time. */
    if (numbers.tag == TAG_LIST) {
        while (index < count && (items[index] = unpack_value(unpacker, depth + 1))) index++;
    } else if (list && unpacker->table && !are_small_ints(&numbers)) {
        index = equal_numbers(unpacker->table, numbers, items);
    } else if (numbers.tag == TAG_INTS) {
        while (index < count && (items[index] = unpack_int(scaled_item(&numbers, index)))) index++;
    } else if (numbers.tag == TAG_DECIMALS) {
        while (index < count && (items[index] = PyFloat_FromDouble(real_item(&numbers, index)))) index++;
    } else {
        while (index < count &&
               (items[index] = is_int_item(&numbers, index) ? unpack_int(int_item(&numbers, index))
                                                            : PyFloat_FromDouble(real_item(&numbers, index)))) {
            index++;
        }
    }
    if (index < count) Py_CLEAR(list);
    return list;
}

/* Growing a dict past five keys costs as much as filling it. One that is made large takes more memory. */
static PyObject *new_dict(size_t count) {
#if PY_VERSION_HEX < 0x030E0000
    if (count > 5 && count < 64) return _PyDict_NewPresized((Py_ssize_t)count);
#endif
    (void)count;
    return PyDict_New();
}

static PyObject *key_object(Unpacker *unpacker, int key, const Token *spelling) {
    if (key == SPELLED_KEY) return unpack_string(unpacker, spelling);
    if (key >= PyTuple_GET_SIZE(unpacker->keys)) return raise_damaged();
    return new_reference(PyTuple_GET_ITEM(unpacker->keys, key));
}

enum { MOST_CHARACTERS = 6, RUN_BITS = 29 }; /* six characters hold the difference of two such runs */

/* pycocotools' string for the runs of a mask. From the fourth on, a run is written as its difference from the run two
 * before it. That takes a character for every five bits, lowest first, and bit 5 says that another follows. */
static PyObject *compressed_runs(const Token runs) {
    char *text = PyMem_Malloc(MOST_CHARACTERS * runs.count + 8), *end = text;
    if (!text) return PyErr_NoMemory();
    int32_t last = 0, before_last = 0;
    for (size_t index = 0; index < runs.count; index++) {
        int32_t run = (int32_t)scaled_item(&runs, index), difference = index > 2 ? run - before_last : run;
        before_last = last, last = run;
        /* All six are made, since the length of a loop would be hard to predict. */
        int size = (32 - __builtin_clrsb(difference) + 4) / 5;
        uint64_t characters = 0x202020202020 >> 8 * (MOST_CHARACTERS + 1 - size);
        for (int at = 0; at < MOST_CHARACTERS; at++) characters |= (uint64_t)(difference >> 5 * at & 31) << 8 * at;
        characters += 0x303030303030; /* the alphabet starts at "0" */
        memcpy(end, &characters, 8);
        end += size;
    }
    PyObject *bytes = PyBytes_FromStringAndSize(text, end - text);
    PyMem_Free(text);
    return bytes;
}

/* Pass over an object that has only a size and a list of runs. False for any other value. */
static bool read_uncompressed_rle(Cursor *cursor, Token *size, Token *runs) {
    Token token;
    if (!read_token(cursor, &token) || token.tag != TAG_OBJECT || token.count != 2) return false;
    for (int member = 0, key; member < 2; member++) {
        if (!read_key(cursor, &key, &token) || !read_token(cursor, &token) || token.tag != TAG_INTS) return false;
        if (token.integer < 0 || token.integer > (1LL << RUN_BITS) - (1LL << token.width)) return false;
        if (key == KEY_SIZE) *size = token;
        if (key == KEY_COUNTS) *runs = token;
    }
    return size->count == 2 && runs->count;
}

static __attribute__((noinline)) PyObject *unpack_segmentation(Unpacker *unpacker, int depth) {
    Cursor after = unpacker->cursor;
    Token size = {0}, runs = {0};
    if (!read_uncompressed_rle(&after, &size, &runs)) return unpack_value(unpacker, depth);
    unpacker->cursor = after;
    PyObject *rle = PyDict_New();
    if (rle && !(set_new(rle, key_object(unpacker, KEY_SIZE, NULL), unpack_list(unpacker, &size, depth)) &&
                 set_new(rle, key_object(unpacker, KEY_COUNTS, NULL), compressed_runs(runs)))) {
        Py_CLEAR(rle);
    }
    return rle;
}

static inline PyObject *unpack_member(Unpacker *unpacker, int key, int depth) {
    const Cursor *cursor = &unpacker->cursor;
    bool may_be_rle = key == KEY_SEGMENTATION && depth == 1 && cursor->at < cursor->end && *cursor->at == TAG_OBJECT;
    if (may_be_rle && unpacker->compresses_rle) return unpack_segmentation(unpacker, depth);
    return unpack_value(unpacker, depth);
}

static PyObject *unpack_object(Unpacker *unpacker, size_t count, const uint8_t *choice, int depth) {
    struct {
        int key;
        PyObject *value;
    } placed[MAX_PLACED];
    int places = 0, key;
    Token token;
    PyObject *dict = unpacker->table ? PyDict_New() : new_dict(count);
    bool ok = dict != NULL;
    while (ok && count--) {
        if (!(ok = read_key(&unpacker->cursor, &key, &token))) break;
        int place = choice ? choice[key] : CHOICE_KEEP;
        if (place == CHOICE_KEEP) {
            PyObject *name = key_object(unpacker, key, &token);
            ok = set_new(dict, name, name ? unpack_member(unpacker, key, depth + 1) : NULL);
        } else if (place == CHOICE_SKIP || place > MAX_PLACED || key == SPELLED_KEY) {
            ok = read_token(&unpacker->cursor, &token) && skip_contents(&unpacker->cursor, &token, depth + 1);
        } else {
            while (places < place) placed[places++].value = NULL;
            Py_XDECREF(placed[place - 1].value);
            placed[place - 1].key = key;
            ok = (placed[place - 1].value = unpack_member(unpacker, key, depth + 1)) != NULL;
        }
    }
    for (int place = 0; place < places; place++) {
        if (!placed[place].value) continue;
        ok = set_new(dict, ok ? key_object(unpacker, placed[place].key, NULL) : NULL, placed[place].value);
    }
    if (ok) return dict;
    Py_XDECREF(dict);
    return raise_damaged();
}

PyObject *unpack_value(Unpacker *unpacker, int depth) {
    Table *table = unpacker->table;
    Token token;
    if (depth > MAX_DEPTH || !read_token(&unpacker->cursor, &token)) return raise_damaged();
    switch (token.tag) {
    case TAG_NULL: Py_RETURN_NONE;
    case TAG_FALSE: Py_RETURN_FALSE;
    case TAG_TRUE: Py_RETURN_TRUE;
    case TAG_INT:
        return table ? equal_number(table, (Bits){.integer = token.integer}, true) : unpack_int(token.integer);
    case TAG_DECIMAL:
    case TAG_FLOAT32:
    case TAG_FLOAT64:
        return table ? equal_number(table, (Bits){.real = token.real}, false) : PyFloat_FromDouble(token.real);
    case TAG_STRING: return unpack_string(unpacker, &token);
    case TAG_OBJECT: return unpack_object(unpacker, token.count, NULL, depth);
    case TAG_TEXT: return raise_damaged(); /* only a whole record is kept as text */
    default: return unpack_list(unpacker, &token, depth);
    }
}

PyObject *unpack_record(Unpacker *unpacker) {
    Token token;
    if (!read_token(&unpacker->cursor, &token)) return raise_damaged();
    if (token.tag == TAG_OBJECT) return unpack_object(unpacker, token.count, unpacker->choice, 0);
    if (token.tag != TAG_TEXT) return raise_damaged();
    OWNED PyObject *record = PyObject_CallFunction(parse_text, "s#", token.bytes, (Py_ssize_t)token.count);
    return record && PyDict_Check(record) ? new_reference(record) : raise_damaged();
}
