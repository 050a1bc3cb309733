/* Packed values as JSON. Strings are written in ASCII, because pycocotools reads a file in the locale's encoding.
 * A record that was kept as text is copied as its source had it. */
#include "kernel.h"

static bool write_text(Buffer *out, const char *text) { return append(out, text, strlen(text)); }

/* digits / 10^places, without trailing zeros. An int has no places to write. */
static bool write_decimal(Buffer *out, int64_t digits, int places, bool is_int) {
    char text[64], *end = text + sizeof text, *at = end;
    uint64_t rest = digits < 0 ? 0 - (uint64_t)digits : (uint64_t)digits;
    for (; places && rest % 10 == 0; places--) rest /= 10;
    if (!is_int) {
        if (!places) *--at = '0';
        for (; places; places--, rest /= 10) *--at = (char)('0' + rest % 10);
        *--at = '.';
    }
    do *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (digits < 0) *--at = '-';
    return append(out, at, (size_t)(end - at));
}

static bool write_real(Buffer *out, double real) {
    char *text = isfinite(real) ? PyOS_double_to_string(real, 'r', 0, Py_DTSF_ADD_DOT_0, NULL) : NULL;
    bool done = text && write_text(out, text);
    PyMem_Free(text);
    return done;
}

static void put_escape(Buffer *out, uint32_t code) {
    put_bytes(out, "\\u", 2);
    for (int shift = 12; shift >= 0; shift -= 4) put_byte(out, (uint8_t)"0123456789abcdef"[code >> shift & 15]);
}

static bool write_string(Buffer *out, const uint8_t *at, size_t size) {
    if (!reserve(out, 6 * size + 2)) return false; /* no byte takes more than one escape */
    put_byte(out, '"');
    for (const uint8_t *end = at + size; at < end;) {
        uint32_t code = *at++;
        if (code >= ' ' && code < 0x80) {
            if (code == '"' || code == '\\') put_byte(out, '\\');
            put_byte(out, (uint8_t)code);
            continue;
        }
        int following = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0);
        if (following > end - at || (code >= 0x80 && !following)) return false;
        if (following) code &= 0x3Fu >> following;
        while (following--) code = code << 6 | (*at++ & 0x3F);
        if (code >= 0x10000) put_escape(out, 0xD800 | ((code - 0x10000) >> 10 & 0x3FF));
        put_escape(out, code >= 0x10000 ? 0xDC00 | (code & 0x3FF) : code);
    }
    put_byte(out, '"');
    return true;
}

static bool write_key(Unpacker *unpacker, Buffer *out) {
    Token spelling;
    int key;
    if (!read_key(&unpacker->cursor, &key, &spelling)) return false;
    if (key == SPELLED_KEY) return write_string(out, spelling.bytes, spelling.count);
    if (key >= PyTuple_GET_SIZE(unpacker->keys)) return false;
    Py_ssize_t size;
    const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GET_ITEM(unpacker->keys, key), &size);
    return name && write_string(out, (const uint8_t *)name, (size_t)size);
}

static bool write_container(Unpacker *unpacker, Buffer *out, const Token *head, int depth) {
    bool is_object = head->tag == TAG_OBJECT, ok = append(out, is_object ? "{" : "[", 1);
    for (size_t index = 0; ok && index < head->count; index++) {
        if (index && !append(out, ", ", 2)) return false;
        if (is_object && !(write_key(unpacker, out) && append(out, ": ", 2))) return false;
        if (is_numbers(head)) ok = write_decimal(out, scaled_item(head, index), head->places, is_int_item(head, index));
        else ok = write_json(unpacker, out, depth + 1);
    }
    return ok && append(out, is_object ? "}" : "]", 1);
}

bool write_json(Unpacker *unpacker, Buffer *out, int depth) {
    Token token;
    if (depth > MAX_DEPTH || !read_token(&unpacker->cursor, &token)) return false;
    switch (token.tag) {
    case TAG_NULL: return write_text(out, "null");
    case TAG_FALSE: return write_text(out, "false");
    case TAG_TRUE: return write_text(out, "true");
    case TAG_INT: return write_decimal(out, token.integer, 0, true);
    case TAG_DECIMAL: return write_decimal(out, token.integer, token.places, false);
    case TAG_FLOAT32:
    case TAG_FLOAT64: return write_real(out, token.real);
    case TAG_STRING: return write_string(out, token.bytes, token.count);
    case TAG_TEXT: return !depth && append(out, token.bytes, token.count);
    default: return write_container(unpacker, out, &token, depth);
    }
}
