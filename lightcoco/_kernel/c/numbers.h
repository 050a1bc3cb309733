/* Reading JSON numbers exactly as Python does, and packing them singly or as a list. */
#ifndef NUMBERS_H
#define NUMBERS_H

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

bool pack_number(Buffer *out, const Number *number);

/* Pack a list's numbers at one scale and bit width. False, with nothing written, if they do not fit. */
bool pack_numbers(Buffer *out, Number *numbers, size_t count);

#endif
