#include "values.h"

static PyObject *unpack_value(Unpacker *unpacker, int depth);

static PyObject *unpack_string(const Token *token) {
    return PyUnicode_DecodeUTF8((const char *)token->bytes, (Py_ssize_t)token->count, NULL);
}

static PyObject *small_ints[256];

bool prepare_unpacking(void) {
    for (int value = 0; value < 256; value++) {
        if (!(small_ints[value] = PyLong_FromLong(value))) return false;
    }
    return true;
}

static inline PyObject *unpack_int(int64_t value) {
    if (value < 0 || value >= 256) return PyLong_FromLongLong(value);
    Py_INCREF(small_ints[value]);
    return small_ints[value];
}

static PyObject *unpack_list(Unpacker *unpacker, const Token *head, int depth) {
    const Token numbers = *head; /* a copy can stay in registers across the calls into Python */
    PyObject *list = PyList_New((Py_ssize_t)numbers.count), **items = list ? PySequence_Fast_ITEMS(list) : NULL;
    size_t index = 0, count = list ? numbers.count : 0;
    /* A loop for each kind of list, since these are where reading spends its time. */
    if (numbers.tag == TAG_LIST) {
        while (index < count && (items[index] = unpack_value(unpacker, depth + 1))) index++;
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

/* Growing a dict past five keys costs as much as filling it. */
static PyObject *new_dict(size_t count) {
#if PY_VERSION_HEX < 0x030E0000
    if (count > 5 && count < 64) return _PyDict_NewPresized((Py_ssize_t)count);
#endif
    (void)count;
    return PyDict_New();
}

/* Takes over the references to `key` and `value`, either of which may be NULL after an error. */
static bool set_member(PyObject *dict, PyObject *key, PyObject *value) {
    bool done = key && value && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return done;
}

static PyObject *key_object(Unpacker *unpacker, int key, const Token *spelling) {
    if (key == SPELLED_KEY) return unpack_string(spelling);
    if (key >= PyTuple_GET_SIZE(unpacker->keys)) return raise_damaged();
    PyObject *name = PyTuple_GET_ITEM(unpacker->keys, key);
    Py_INCREF(name);
    return name;
}

static PyObject *unpack_object(Unpacker *unpacker, size_t count, const uint8_t *choice, int depth) {
    struct {
        int key;
        PyObject *value;
    } placed[MAX_PLACED];
    int places = 0, key;
    Token token;
    PyObject *dict = new_dict(count);
    bool ok = dict != NULL;
    while (ok && count--) {
        if (!(ok = read_key(&unpacker->cursor, &key, &token))) break;
        int place = choice ? choice[key] : CHOICE_KEEP;
        if (place == CHOICE_KEEP) {
            PyObject *name = key_object(unpacker, key, &token);
            ok = set_member(dict, name, name ? unpack_value(unpacker, depth + 1) : NULL);
        } else if (place == CHOICE_SKIP || place > MAX_PLACED || key == SPELLED_KEY) {
            ok = read_token(&unpacker->cursor, &token) && skip_contents(&unpacker->cursor, &token, depth + 1);
        } else {
            while (places < place) placed[places++].value = NULL;
            Py_XDECREF(placed[place - 1].value);
            placed[place - 1].key = key;
            ok = (placed[place - 1].value = unpack_value(unpacker, depth + 1)) != NULL;
        }
    }
    for (int place = 0; place < places; place++) {
        if (!placed[place].value) continue;
        ok = set_member(dict, ok ? key_object(unpacker, placed[place].key, NULL) : NULL, placed[place].value);
    }
    if (ok) return dict;
    Py_XDECREF(dict);
    return PyErr_Occurred() ? NULL : raise_damaged();
}

static PyObject *unpack_value(Unpacker *unpacker, int depth) {
    Token token;
    if (depth > MAX_DEPTH || !read_token(&unpacker->cursor, &token)) return raise_damaged();
    switch (token.tag) {
    case TAG_NULL: Py_RETURN_NONE;
    case TAG_FALSE: Py_RETURN_FALSE;
    case TAG_TRUE: Py_RETURN_TRUE;
    case TAG_INT: return unpack_int(token.integer);
    case TAG_DECIMAL:
    case TAG_FLOAT32:
    case TAG_FLOAT64: return PyFloat_FromDouble(token.real);
    case TAG_STRING: return unpack_string(&token);
    case TAG_OBJECT: return unpack_object(unpacker, token.count, NULL, depth);
    case TAG_TEXT: return raise_damaged(); /* only a whole record is kept as text */
    default: return unpack_list(unpacker, &token, depth);
    }
}

PyObject *unpack_record(Unpacker *unpacker, const uint8_t *choice) {
    Token token;
    if (!read_token(&unpacker->cursor, &token)) return raise_damaged();
    if (token.tag == TAG_OBJECT) return unpack_object(unpacker, token.count, choice, 0);
    if (token.tag != TAG_TEXT) return raise_damaged();
    PyObject *record = PyObject_CallFunction(unpacker->parse_text, "s#", token.bytes, (Py_ssize_t)token.count);
    if (!record || PyDict_Check(record)) return record;
    Py_DECREF(record);
    return raise_damaged();
}
