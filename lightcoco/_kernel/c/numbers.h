/* Reading JSON numbers exactly as Python does, and packing them singly or as a list. */
#ifndef NUMBERS_H
#define NUMBERS_H

#include "packed.h"

typedef enum {
    NUMBER_INT,
    NUMBER_DECIMAL, /* digits / 10^places */
    NUMBER_REAL,    /* any other finite double */
    NUMBER_ODD,     /* valid, but past int64 or float64 */
} NumberKind;

typedef struct {
    union {
        int64_t digits;
        double real;
    };
    int places;
    NumberKind kind;
} Number;

static inline bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* As read_number, for any spelling. */
const uint8_t *read_any_number(const uint8_t *text, Number *number);

/* Returns where the number ends, or NULL if it is invalid. The text must end in a NUL. */
static inline const uint8_t *read_number(const uint8_t *text, Number *number) {
    bool negative = *text == '-';
    const uint8_t *first = text + negative, *at = first;
    uint64_t digits = 0;
    int places = 0;
    for (; is_digit(*at); at++) digits = digits * 10 + (*at - '0');
    if (at == first || (*first == '0' && at > first + 1)) return NULL;
    number->kind = NUMBER_INT;
    if (*at == '.') {
        const uint8_t *fraction = ++at;
        for (; is_digit(*at); at++) digits = digits * 10 + (*at - '0');
        if (at == fraction) return NULL;
        number->kind = NUMBER_DECIMAL;
        places = (int)(at - fraction);
    }
    if (at - first > 15 || (*at | 32) == 'e' || (negative && !digits)) return read_any_number(text, number);
    if (places == 1 && at[-1] == '0') { /* "12.0" is common, and needs no place */
        digits /= 10;
        places = 0;
    }
    number->digits = negative ? -(int64_t)digits : (int64_t)digits;
    number->places = places;
    return at;
}

bool pack_number(Buffer *out, const Number *number);

/* Pack a list's numbers at one scale and bit width, overwriting them. False, with nothing changed, if they do not fit. */
bool pack_numbers(Buffer *out, Number *numbers, size_t count);

#endif
