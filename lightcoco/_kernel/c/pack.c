/* Checking one JSON value, and packing it in the same pass. */
#include "numbers.h"
#include "scan.h"

enum { NUMBERS_AT_ONCE = 1 << 20 }; /* a longer list is packed item by item, which bounds the memory */

/* As skip_space, after a comma or a colon. Separate branches let the processor guess the one space, and run ahead. */
static inline const uint8_t *skip_padding(const uint8_t *at) {
    if (*at > ' ') return at;
    if (*at == ' ' && at[1] > ' ') return at + 1;
    return skip_space(at);
}

/* A count is known only after what it counts. It gets one byte, and the rest moves up if it needs more. */
static bool begin_counted(Buffer *out, uint8_t tag, size_t *count_at) {
    if (!reserve(out, 2)) return false;
    put_byte(out, tag);
    *count_at = out->size++;
    return true;
}

static bool end_counted(Buffer *out, size_t count_at, size_t count) {
    if (count < 128) {
        out->data[count_at] = (uint8_t)count;
        return true;
    }
    uint8_t bytes[MAX_VARINT];
    Buffer varint = {.data = bytes};
    put_varint(&varint, count);
    if (!reserve(out, varint.size)) return false;
    memmove(out->data + count_at + varint.size, out->data + count_at + 1, out->size - count_at - 1);
    memcpy(out->data + count_at, bytes, varint.size);
    out->size += varint.size - 1;
    return true;
}

/* The length of the UTF-8 sequence at `at`, or 0 if it is cut short, overlong, a surrogate or past U+10FFFF. */
static int utf8_length(const uint8_t *at) {
    int length = at[0] < 0xC2 ? 0 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : at[0] < 0xF5 ? 4 : 0;
    for (int index = 1; index < length; index++) {
        if ((at[index] & 0xC0) != 0x80) return 0;
    }
    if ((at[0] == 0xE0 && at[1] < 0xA0) || (at[0] == 0xED && at[1] >= 0xA0)) return 0;
    if ((at[0] == 0xF0 && at[1] < 0x90) || (at[0] == 0xF4 && at[1] >= 0x90)) return 0;
    return length;
}

/* The code of a \uXXXX at `at`, or -1. */
static int escaped_code(const uint8_t *at) {
    if (at[0] != '\\' || at[1] != 'u') return -1;
    int code = 0;
    for (int index = 2; index < 6; index++) {
        int letter = (at[index] | 32) - 'a';
        if (!is_digit(at[index]) && (letter < 0 || letter > 5)) return -1;
        code = code * 16 + (is_digit(at[index]) ? at[index] - '0' : letter + 10);
    }
    return code;
}

static void put_utf8(Buffer *out, int code) {
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    put_byte(out, (uint8_t)(leads[following] | code >> 6 * following));
    while (following--) put_byte(out, (uint8_t)(0x80 | (code >> 6 * following & 0x3F)));
}

static bool pack_escape(Packer *packer) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, packer->at[1], sizeof letters - 1);
    int code = letter ? meanings[letter - letters] : escaped_code(packer->at);
    if (code < 0 || !reserve(&packer->out, 4)) return false;
    packer->at += letter ? 2 : 6;
    if ((code & 0xFC00) == 0xD800 && (escaped_code(packer->at) & ~0x3FF) == 0xDC00) {
        code = 0x10000 + ((code & 0x3FF) << 10) + (escaped_code(packer->at) & 0x3FF);
        packer->at += 6;
    }
    packer->is_odd |= code >= 0xD800 && code < 0xE000;
    put_utf8(&packer->out, code);
    return true;
}

/* Of eight bytes, the first that is not ASCII, or is a control character, a quote or a backslash, has the lowest bit of
 * the result. Each subtraction sets the top bit of a byte that is too small, and an exclusive or makes the byte that is
 * sought zero. */
static inline uint64_t special_bytes(const uint8_t *at) {
    const uint64_t each = 0x0101010101010101;
    uint64_t word;
    memcpy(&word, at, 8);
    return (word | (word - each * ' ') | ((word ^ each * '"') - each) | ((word ^ each * '\\') - each)) & each * 0x80;
}

/* The end of the run of characters that need no unescaping. */
static inline const uint8_t *plain_characters(const uint8_t *at, const uint8_t *end) {
    uint64_t special = 0;
    while (end - at >= 8 && !(special = special_bytes(at))) at += 8;
    if (special) at += __builtin_ctzll(special) / 8;
    for (int length = 0;; at += length) {
        while ((uint8_t)(*at - ' ') < 0x60 && *at != '"' && *at != '\\') at++;
        if (*at < 0x80 || !(length = utf8_length(at))) return at;
    }
}

static bool pack_string(Packer *packer, uint8_t tag) {
    size_t count_at;
    if (!begin_counted(&packer->out, tag, &count_at)) return false;
    packer->at++;
    do {
        const uint8_t *first = packer->at;
        packer->at = plain_characters(first, packer->end);
        if (!append(&packer->out, first, (size_t)(packer->at - first))) return false;
    } while (*packer->at == '\\' && pack_escape(packer));
    if (*packer->at != '"') return false;
    packer->at++;
    return end_counted(&packer->out, count_at, packer->out.size - count_at - 1);
}

static inline uint8_t key_number(const Keys *keys, const uint8_t *spelling, size_t size) {
    return keys->slots[key_slot(keys, spelling, size)];
}

/* It reads sixteen bytes. */
static inline bool opens_with(const uint8_t *text, const Opening *opening) {
    uint64_t words[2];
    memcpy(words, text, sizeof words);
    return opening->size && (words[0] & opening->masks[0]) == opening->words[0] &&
           (words[1] & opening->masks[1]) == opening->words[1];
}

/* `number` gets the key's number if it is written without escapes, and otherwise SPELLED_KEY. */
static bool pack_key(Packer *packer, uint8_t *number) {
    Buffer *out = &packer->out;
    const uint8_t *quote = packer->at;
    size_t start = out->size;
    if (*quote != '"' || !pack_string(packer, SPELLED_KEY)) return false;
    size_t size = out->size - start - 2; /* no key of the table needs a second byte for its length */
    uint8_t key = size < 128 ? key_number(packer->keys, out->data + start + 2, size) : SPELLED_KEY;
    *number = (size_t)(packer->at - quote) == size + 2 ? key : SPELLED_KEY;
    if (key == SPELLED_KEY) return true;
    out->size = start;
    put_byte(out, key);
    return true;
}

/* If `byte` comes next, pass it and the space after it. */
static inline bool take(Packer *packer, uint8_t byte) {
    if (*packer->at != byte && *(packer->at = skip_space(packer->at)) != byte) return false;
    packer->at = skip_padding(packer->at + 1);
    return true;
}

static bool close_with(Packer *packer, uint8_t bracket) {
    if (*packer->at != bracket) return false;
    packer->at++;
    return true;
}

/* Records mostly repeat the order of their keys, so the key that came next last time is tried first. */
static inline bool pack_key_and_colon(Packer *packer) {
    uint8_t *key = packer->next_keys + packer->last_key;
    const Opening *expected = packer->keys->openings + *key;
    if (packer->end - packer->at >= 16 && opens_with(packer->at, expected)) {
        packer->at = skip_padding(packer->at + expected->size);
        if (!append(&packer->out, key, 1)) return false;
    } else if (!pack_key(packer, key) || !take(packer, ':')) {
        return false;
    }
    packer->last_key = *key;
    return true;
}

static inline __attribute__((always_inline)) bool pack_lone_number(Packer *packer) {
    Number number;
    const uint8_t *end = read_number(packer->at, packer->end, &number);
    if (!end) return false;
    packer->at = end;
    packer->is_odd |= number.kind == NUMBER_ODD;
    return pack_number(&packer->out, &number);
}

static __attribute__((noinline)) bool pack_object(Packer *packer, int depth) {
    size_t count_at, count = 0;
    if (!begin_counted(&packer->out, TAG_OBJECT, &count_at)) return false;
    packer->at = skip_space(packer->at + 1);
    for (bool more = *packer->at != '}'; more; more = take(packer, ',')) {
        if (!pack_key_and_colon(packer)) return false;
        if (!(is_digit(*packer->at) ? pack_lone_number(packer) : pack_value(packer, depth + 1))) return false;
        count++;
    }
    return close_with(packer, '}') && end_counted(&packer->out, count_at, count);
}

/* Read the numbers that a list starts with, and return how many. `more` tells whether another item follows them. */
static size_t read_leading_numbers(Packer *packer, bool *more) {
    const uint8_t *at = packer->at, *text_end = packer->end, *end;
    size_t count = 0, room = 0;
    Number *numbers = NULL;
    bool follows = *at != ']';
    for (; follows && *at != '['; count++) {
        if (count == room) {
            room = 2 * room + 256;
            if (room > NUMBERS_AT_ONCE || !reserve(&packer->numbers, room * sizeof(Number))) break;
            numbers = (Number *)packer->numbers.data;
        }
        if (!(end = read_number(at, text_end, numbers + count)) || numbers[count].kind == NUMBER_ODD) break;
        at = *end == ',' ? end : skip_space(end);
        if ((follows = *at == ',')) at = skip_padding(at + 1);
    }
    packer->at = at;
    *more = follows;
    return count;
}

static __attribute__((noinline)) bool pack_items(Packer *packer, int depth) {
    bool more;
    size_t count_at, count = read_leading_numbers(packer, &more);
    Number *numbers = (Number *)packer->numbers.data;
    if (!more && count && pack_numbers(&packer->out, numbers, count)) return close_with(packer, ']');

    if (!begin_counted(&packer->out, TAG_LIST, &count_at)) return false;
    for (size_t index = 0; index < count; index++) {
        if (!pack_number(&packer->out, numbers + index)) return false;
    }
    for (; more; more = take(packer, ',')) {
        if (!pack_value(packer, depth + 1)) return false;
        count++;
    }
    return close_with(packer, ']') && end_counted(&packer->out, count_at, count);
}

static bool pack_list(Packer *packer, int depth) {
    const uint8_t *first = packer->at = skip_space(packer->at + 1);
    bool is_worth_trying = packer->uses_avx2 && is_digit(*first) && first - packer->start >= 8;
    const uint8_t *closer = is_worth_trying ? pack_short_numbers(&packer->out, first, packer->end) : NULL;
    if (!closer) return pack_items(packer, depth);
    packer->at = closer + 1;
    return true;
}

static bool pack_word(Packer *packer, const char *word, uint8_t tag) {
    if (strncmp((const char *)packer->at, word, strlen(word))) return false;
    packer->at += strlen(word);
    return append(&packer->out, &tag, 1);
}

static bool pack_odd_word(Packer *packer, const char *word) {
    packer->is_odd = true;
    return pack_word(packer, word, TAG_NULL);
}

bool pack_value(Packer *packer, int depth) {
    switch (*packer->at) {
    case '{':
    case '[':
        if ((packer->is_too_deep = depth >= MAX_DEPTH)) return false;
        return *packer->at == '{' ? pack_object(packer, depth) : pack_list(packer, depth);
    case '"': return pack_string(packer, TAG_STRING);
    case 'n': return pack_word(packer, "null", TAG_NULL);
    case 'f': return pack_word(packer, "false", TAG_FALSE);
    case 't': return pack_word(packer, "true", TAG_TRUE);
    case 'N': return pack_odd_word(packer, "NaN");
    case 'I': return pack_odd_word(packer, "Infinity");
    }
    if (packer->at[0] == '-' && packer->at[1] == 'I') return pack_odd_word(packer, "-Infinity");
    return pack_lone_number(packer);
}
