/* The packed encoding of JSON values (docs/reference/format.md), and reading it a token at a time.
 * The bytes may be damaged, so every read is bounded. */
#pragma once

#include "buffer.h"

enum {
    TAG_NULL,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INT,
    TAG_FLOAT32,
    TAG_FLOAT64,
    TAG_STRING,
    TAG_LIST,
    TAG_OBJECT,
    TAG_TEXT,
    TAG_INTS,
    TAG_DECIMALS,
    TAG_MIXED,
    TAG_DECIMAL = 32,    /* plus the number of places */
    TAG_SMALL_INT = 128, /* plus the value */
};

enum {
    MAX_DEPTH = 100,
    MAX_PLACES = 22, /* higher powers of ten are not exact as doubles */
    MAX_WIDTH = 56,  /* so that one 8-byte load holds a number at any bit offset */
    MAX_VARINT = 10,
    SPELLED_KEY = 255, /* in place of a key's number: the key itself follows */
};

/* Every table starts with the keys that the index is derived from, in this order: see INDEXED_KEYS in layout.py. */
enum {
    KEY_ID,
    KEY_IMAGE_ID,
    KEY_VIDEO_ID,
    KEY_CATEGORY_ID,
    KEY_AREA,
    KEY_BBOX,
    KEY_ISCROWD,
    KEY_IGNORE,
    KEY_SEGMENTATION,
    KEY_COUNTS,
    KEY_SIZE,
    KEY_KEYPOINTS,
    KEY_FILE_NAME,
    KEY_WIDTH,
    KEY_HEIGHT,
    KEY_COCO_URL,
    KEY_BEZIER_PTS,
    KEY_REC,
    KEY_LANGUAGE,
    INDEXED_KEYS,
};

static const double POWERS_OF_TEN[MAX_PLACES + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                     1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                     1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* A value's head. The items of a LIST and the members of an OBJECT follow it. Any other value is whole. */
typedef struct {
    int tag;         /* small integers read as TAG_INT, and all decimals as TAG_DECIMAL */
    size_t count;    /* of items, members or bytes */
    int64_t integer; /* an INT, a DECIMAL's digits, or the least of a list of numbers */
    double real;     /* a FLOAT32, FLOAT64 or DECIMAL */
    int places, width;
    const uint8_t *bytes, *int_mask, *end;
} Token;

static inline void put_varint(Buffer *buffer, uint64_t value) {
    uint8_t *at = buffer->data + buffer->size; /* or the compiler reads the fields again after each store */
    for (; value >= 128; value >>= 7) *at++ = (uint8_t)(value | 128);
    *at++ = (uint8_t)value;
    buffer->size = (size_t)(at - buffer->data);
}

static inline void put_signed(Buffer *buffer, int64_t value) {
    put_varint(buffer, ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0));
}

static inline bool read_bytes(Cursor *cursor, size_t size, const uint8_t **bytes) {
    if (size > size_of(*cursor)) return false;
    *bytes = cursor->at;
    cursor->at += size;
    return true;
}

static inline bool read_byte(Cursor *cursor, int *byte) {
    if (cursor->at == cursor->end) return false;
    *byte = *cursor->at++;
    return true;
}

static inline bool read_varint(Cursor *cursor, uint64_t *value) {
    if (cursor->at != cursor->end && *cursor->at < 128) {
        *value = *cursor->at++;
        return true;
    }
    *value = 0;
    for (int shift = 0, byte; shift < 64 && read_byte(cursor, &byte); shift += 7) {
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return shift < 63 || byte < 2; /* the tenth byte has room for one bit */
    }
    return false;
}

static inline bool read_signed(Cursor *cursor, int64_t *value) {
    uint64_t folded;
    if (!read_varint(cursor, &folded)) return false;
    *value = (int64_t)((folded >> 1) ^ (0 - (folded & 1)));
    return true;
}

/* A count of what follows, of which at most `per_byte` fit in a byte. That bounds what a damaged count asks for. */
static inline bool read_count(Cursor *cursor, size_t per_byte, size_t *count) {
    uint64_t value;
    if (!read_varint(cursor, &value) || value > per_byte * (uint64_t)size_of(*cursor)) return false;
    *count = (size_t)value;
    return true;
}

static inline bool read_string(Cursor *cursor, Token *token) {
    return read_count(cursor, 1, &token->count) && read_bytes(cursor, token->count, &token->bytes);
}

/* `key` is its number. If that is SPELLED_KEY, `spelling` holds it. */
static inline bool read_key(Cursor *cursor, int *key, Token *spelling) {
    spelling->bytes = NULL, spelling->count = 0;
    return read_byte(cursor, key) && (*key != SPELLED_KEY || read_string(cursor, spelling));
}

static inline __attribute__((always_inline)) bool read_numbers(Cursor *cursor, Token *token) {
    token->end = cursor->end;
    return read_count(cursor, 8, &token->count) && (token->tag == TAG_INTS || read_byte(cursor, &token->places)) &&
           token->places <= MAX_PLACES && read_signed(cursor, &token->integer) && read_byte(cursor, &token->width) &&
           token->width >= 1 && token->width <= MAX_WIDTH &&
           read_bytes(cursor, token->tag == TAG_MIXED ? (token->count + 7) / 8 : 0, &token->int_mask) &&
           read_bytes(cursor, (token->count * (size_t)token->width + 7) / 8, &token->bytes);
}

static inline __attribute__((always_inline)) bool read_token(Cursor *cursor, Token *token) {
    float narrow;
    *token = (Token){0};
    if (!read_byte(cursor, &token->tag)) return false;
    if (token->tag >= TAG_SMALL_INT) {
        token->integer = token->tag - TAG_SMALL_INT;
        token->tag = TAG_INT;
        return true;
    }
    if (token->tag >= TAG_DECIMAL) {
        token->places = token->tag - TAG_DECIMAL;
        token->tag = TAG_DECIMAL;
        if (token->places > MAX_PLACES || !read_signed(cursor, &token->integer)) return false;
        token->real = (double)token->integer / POWERS_OF_TEN[token->places];
        return true;
    }
    switch (token->tag) {
    case TAG_NULL:
    case TAG_FALSE:
    case TAG_TRUE: return true;
    case TAG_INT: return read_signed(cursor, &token->integer);
    case TAG_FLOAT32:
        if (!read_bytes(cursor, 4, &token->bytes)) return false;
        memcpy(&narrow, token->bytes, 4);
        token->real = narrow;
        return true;
    case TAG_FLOAT64:
        if (!read_bytes(cursor, 8, &token->bytes)) return false;
        memcpy(&token->real, token->bytes, 8);
        return true;
    case TAG_STRING:
    case TAG_TEXT: return read_string(cursor, token);
    case TAG_LIST:
    case TAG_OBJECT: return read_count(cursor, 1, &token->count);
    case TAG_INTS:
    case TAG_DECIMALS:
    case TAG_MIXED: return read_numbers(cursor, token);
    default: return false;
    }
}

static inline bool is_numbers(const Token *token) { return token->tag >= TAG_INTS && token->tag <= TAG_MIXED; }

/* An item of a list of numbers, times ten to the list's places. */
static inline int64_t scaled_item(const Token *numbers, size_t index) {
    size_t bit = index * (size_t)numbers->width;
    const uint8_t *first = numbers->bytes + bit / 8;
    uint64_t word = 0;
    if (numbers->end - first >= 8) memcpy(&word, first, 8);
    else memcpy(&word, first, (size_t)(numbers->end - first));
    return (int64_t)((uint64_t)numbers->integer + ((word >> bit % 8) & ((1ULL << numbers->width) - 1)));
}

/* Both operands are exact, so the quotient is the correctly rounded double of the decimal. */
static inline double real_item(const Token *numbers, size_t index) {
    return (double)scaled_item(numbers, index) / POWERS_OF_TEN[numbers->places];
}

static inline bool is_int_item(const Token *numbers, size_t index) {
    return numbers->tag == TAG_INTS || (numbers->tag == TAG_MIXED && numbers->int_mask[index / 8] >> index % 8 & 1);
}

static inline int64_t int_item(const Token *numbers, size_t index) {
    int64_t scaled = scaled_item(numbers, index);
    /* The division is exact, and faster than one of integers. */
    return numbers->places ? (int64_t)((double)scaled / POWERS_OF_TEN[numbers->places]) : scaled;
}

static inline bool skip_items(Cursor *cursor, const Token *head, int depth);

/* Pass over what follows a token's head. */
static inline bool skip_contents(Cursor *cursor, const Token *head, int depth) {
    return (head->tag != TAG_LIST && head->tag != TAG_OBJECT) || skip_items(cursor, head, depth);
}

static inline bool skip_items(Cursor *cursor, const Token *head, int depth) {
    if (depth >= MAX_DEPTH) return false;
    for (size_t index = 0; index < head->count; index++) {
        Token token;
        int key;
        if (head->tag == TAG_OBJECT && !read_key(cursor, &key, &token)) return false;
        if (!read_token(cursor, &token) || !skip_contents(cursor, &token, depth + 1)) return false;
    }
    return true;
}
