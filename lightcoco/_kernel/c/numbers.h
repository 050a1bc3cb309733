/* Reading JSON numbers exactly as Python does, and packing them singly or as a list. */
#pragma once

#include "packed.h"

typedef enum {
    NUMBER_INT = 1,
    NUMBER_DECIMAL = 2, /* digits / 10^places */
    NUMBER_REAL = 4,    /* any other finite double */
    NUMBER_ODD = 8,     /* valid, but past int64 or float64 */
} NumberKind;

typedef struct {
    union {
        int64_t digits;
        double real;
    };
    double scaled; /* room for pack_numbers to work in */
    int places;
    NumberKind kind;
} Number;

static inline bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* As read_number, for any spelling. */
const uint8_t *read_any_number(const uint8_t *text, Number *number);

/* The value of eight digits, a byte each and the first in the lowest. Each step joins neighbouring groups. */
static inline uint64_t eight_digits(uint64_t bytes) {
    bytes = (bytes * 10 + (bytes >> 8)) & 0x00FF00FF00FF00FF;
    bytes = (bytes * 100 + (bytes >> 16)) & 0x0000FFFF0000FFFF;
    return (bytes * 10000 + (bytes >> 32)) & 0xFFFFFFFF;
}

/* Returns where the number ends, or NULL if it is invalid. A NUL must stand at `end`.
 * Most numbers are short and have no sign. Those are read as one word, since a loop's exit is hard to predict. */
static inline const uint8_t *read_number(const uint8_t *text, const uint8_t *end, Number *number) {
    uint64_t word;
    if (end - text < 8) return read_any_number(text, number);
    memcpy(&word, text, 8);
    word ^= 0x3030303030303030;                                                  /* a digit becomes its value */
    uint64_t others = ((word + 0x7676767676767676) | word) & 0x8080808080808080; /* a bit for each byte above 9 */
    unsigned whole = others ? (unsigned)__builtin_ctzll(others) / 8 : 0, size = whole, used = whole;
    number->kind = NUMBER_INT;
    number->places = 0;
    if (text[whole] == '.') {
        others &= others - 1;
        size = others ? (unsigned)__builtin_ctzll(others) / 8 : 0;
        if (size <= whole + 1) return read_any_number(text, number);
        number->kind = NUMBER_DECIMAL;
        if ((size > whole + 2) | (text[whole + 1] != '0')) { /* "12.0" is common, and needs no place */
            uint64_t before_point = (1ULL << 8 * whole) - 1;
            word = (word & before_point) << 8 | (word & ~before_point << 8);
            number->places = (int)(size - whole - 1);
            used = size;
        }
    }
    if (!whole || (text[0] == '0' && whole > 1) || (text[size] | 32) == 'e') return read_any_number(text, number);
    number->digits = (int64_t)eight_digits(word << (64 - 8 * used));
    return text + size;
}

/* Write what precedes a list's bit fields, and return the width of its numbers. */
static inline int put_numbers_head(Buffer *out, int tag, size_t count, int places, int64_t least, int64_t greatest) {
    int width = 64 - __builtin_clzll((uint64_t)(greatest - least) | 1);
    put_byte(out, (uint8_t)tag);
    put_varint(out, count);
    if (tag != TAG_INTS) put_byte(out, (uint8_t)places);
    put_signed(out, least);
    put_byte(out, (uint8_t)width);
    return width;
}

typedef struct {
    uint8_t *at;
    uint64_t word;   /* the bits of the byte at `at` */
    unsigned filled; /* and how many those are */
} BitWriter;

/* Append at most MAX_WIDTH bits. It stores eight bytes each time. */
static inline void put_bits(BitWriter *writer, uint64_t value, int width) {
    writer->word |= value << writer->filled;
    writer->filled += (unsigned)width;
    memcpy(writer->at, &writer->word, 8);
    writer->at += writer->filled / 8;
    writer->word >>= writer->filled / 8 * 8;
    writer->filled %= 8;
}

void put_real(Buffer *out, double real);

static inline bool pack_number(Buffer *out, const Number *number) {
    if (!reserve(out, 1 + MAX_VARINT)) return false;
    if (number->kind == NUMBER_INT && number->digits >= 0 && number->digits < 256 - TAG_SMALL_INT) {
        put_byte(out, (uint8_t)(TAG_SMALL_INT + number->digits));
    } else if (number->kind != NUMBER_REAL) {
        put_byte(out, (uint8_t)(number->kind == NUMBER_DECIMAL ? TAG_DECIMAL + number->places : TAG_INT));
        put_signed(out, number->digits);
    } else {
        put_real(out, number->real);
    }
    return true;
}

/* Pack a list's numbers at one scale and bit width. False, with nothing written, if they do not fit. */
bool pack_numbers(Buffer *out, Number *numbers, size_t count);

bool has_avx2(void);

/* Pack the list whose first item is at `text`, and return where its closing bracket is. NULL, with nothing written,
 * unless all items are short numbers. It needs AVX2, and reads the eight bytes before `text`. */
const uint8_t *pack_short_numbers(Buffer *out, const uint8_t *text, const uint8_t *end);
