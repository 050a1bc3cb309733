#include "numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

enum {
    EXACT_DIGITS = 19,    /* always fit in 64 bits */
    TELLING_DIGITS = 800, /* later ones affect the rounding only by being zero or not */
    PYTHON_DIGITS = 4300, /* Python refuses a longer integer */
    MAX_FIVES = 27,       /* 5^27 is below 2^63 */
};

/* digits / 10^places, correctly rounded. The integer quotient has ten bits to spare, and the last says "and more". */
static double divide_exactly(uint64_t digits, int places) {
    uint64_t fives = 1, square = 5;
    for (int bits = places; bits; bits >>= 1, square *= square) fives *= bits & 1 ? square : 1;
    int up = __builtin_clzll(digits), down = __builtin_clzll(fives);
    __uint128_t dividend = (__uint128_t)(digits << up) << 63;
    uint64_t divisor = fives << down, quotient = (uint64_t)(dividend / divisor);
    quotient |= (__uint128_t)quotient * divisor != dividend;
    return ldexp((double)quotient, down - up - 63 - places);
}

/* The digits from `first` to `end`, less any point, times 10^exponent. Without a point, strtod ignores the locale. */
static double by_the_c_library(const uint8_t *first, const uint8_t *end, int64_t exponent) {
    char text[TELLING_DIGITS + 32];
    size_t size = 0;
    for (; first < end; first++) {
        if (*first == '.' || (*first == '0' && !size)) continue;
        if (size < TELLING_DIGITS) {
            text[size++] = (char)*first;
            continue;
        }
        exponent++;
        if (*first != '0') text[size - 1] = '1'; /* stands for all the rest */
    }
    snprintf(text + size, sizeof text - size, "e%lld", (long long)exponent);
    return strtod(text, NULL);
}

static const uint8_t *read_exponent(const uint8_t *at, int64_t *exponent) {
    bool negative = *at == '-';
    int64_t value = 0;
    at += negative || *at == '+';
    if (!is_digit(*at)) return NULL;
    for (; is_digit(*at); at++) {
        if (value < INT32_MAX) value = value * 10 + (*at - '0');
    }
    *exponent += negative ? -value : value;
    return at;
}

/* Too many digits wrap around, which the caller tells by their number. */
static const uint8_t *read_digits(const uint8_t *at, uint64_t *digits) {
    uint64_t value = *digits;
    for (; is_digit(*at); at++) value = value * 10 + (*at - '0');
    *digits = value;
    return at;
}

const uint8_t *read_any_number(const uint8_t *text, Number *number) {
    bool negative = *text == '-';
    uint64_t digits = 0;
    const uint8_t *first = text + negative, *at = read_digits(first, &digits), *point = at;
    if (at == first || (*first == '0' && at > first + 1)) return NULL;
    bool is_float = *point == '.';
    if (is_float && (at = read_digits(point + 1, &digits)) == point + 1) return NULL;
    int64_t exponent = is_float ? point + 1 - at : 0, significant = at - first - is_float;
    for (const uint8_t *zero = first; zero < at && (*zero == '0' || *zero == '.'); zero++) significant -= *zero == '0';
    const uint8_t *digits_end = at;
    if ((*at | 32) == 'e') {
        is_float = true;
        if (!(at = read_exponent(at + 1, &exponent))) return NULL;
    }

    number->places = 0;
    if (!is_float) {
        bool fits = significant <= EXACT_DIGITS && digits <= (uint64_t)INT64_MAX + negative;
        number->kind = fits ? NUMBER_INT : NUMBER_ODD;
        number->digits = (int64_t)(negative ? 0 - digits : digits);
        return significant > PYTHON_DIGITS ? NULL : at;
    }
    if (significant && significant <= 15 && exponent <= 0 && exponent >= -MAX_PLACES) {
        number->kind = NUMBER_DECIMAL;
        number->digits = negative ? -(int64_t)digits : (int64_t)digits;
        number->places = (int)-exponent;
        return at;
    }
    double real = 0;
    if (significant && significant <= EXACT_DIGITS && exponent <= 0 && exponent >= -MAX_FIVES) {
        real = divide_exactly(digits, (int)-exponent);
    } else if (significant) {
        real = by_the_c_library(first, digits_end, exponent);
    }
    number->kind = isfinite(real) ? NUMBER_REAL : NUMBER_ODD;
    number->real = negative ? -real : real;
    return at;
}

void put_real(Buffer *out, double real) {
    if (fabs(real) <= FLT_MAX && (float)real == real) {
        float narrow = (float)real;
        put_byte(out, TAG_FLOAT32);
        put_bytes(out, &narrow, 4);
    } else {
        put_byte(out, TAG_FLOAT64);
        put_bytes(out, &real, 8);
    }
}

bool pack_numbers(Buffer *out, Number *numbers, size_t count) {
    int places = 0, kinds = 0;
    for (size_t index = 0; index < count; index++) {
        kinds |= numbers[index].kind;
        places = numbers[index].places > places ? numbers[index].places : places;
    }
    if (kinds & ~(NUMBER_INT | NUMBER_DECIMAL)) return false;
    /* Below 2^53 these products are exact. */
    double least = INFINITY, greatest = -INFINITY;
    for (size_t index = 0; index < count; index++) {
        double scaled = (double)numbers[index].digits * POWERS_OF_TEN[places - numbers[index].places];
        numbers[index].scaled = scaled;
        least = scaled < least ? scaled : least;
        greatest = scaled > greatest ? scaled : greatest;
    }
    if (least <= -0x1p53 || greatest >= 0x1p53 || !reserve(out, 8 * count + 4 * MAX_VARINT)) return false;

    int tag = kinds == NUMBER_INT ? TAG_INTS : kinds == NUMBER_DECIMAL ? TAG_DECIMALS : TAG_MIXED;
    int width = put_numbers_head(out, tag, count, places, (int64_t)least, (int64_t)greatest);
    for (size_t index = 0; tag == TAG_MIXED && index < count; index++) {
        if (index % 8 == 0) put_byte(out, 0);
        out->data[out->size - 1] |= (uint8_t)((numbers[index].kind == NUMBER_INT) << index % 8);
    }
    BitWriter writer = {.at = out->data + out->size};
    for (size_t index = 0; index < count; index++) {
        put_bits(&writer, (uint64_t)((int64_t)numbers[index].scaled - (int64_t)least), width);
    }
    out->size += (count * (size_t)width + 7) / 8;
    return true;
}
