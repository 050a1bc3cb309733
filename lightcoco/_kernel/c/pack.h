/* Checking one JSON value, and packing it in the same pass. */
#ifndef PACK_H
#define PACK_H

#include "keys.h"

typedef struct {
    const uint8_t *start, *at, *end; /* of the text. A NUL stands at the end, where it stops every loop. */
    const Keys *keys;
    uint8_t last_key, next_keys[SPELLED_KEY + 1]; /* for each key, the one that followed it last time */
    Buffer out, numbers;
    bool is_odd; /* the value holds NaN, Infinity, a huge number or a lone surrogate, so `out` does not equal it */
    bool is_too_deep, uses_avx2;
} Packer;

static inline const uint8_t *skip_space(const uint8_t *at) {
    while (*at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

/* As skip_space, after a comma or a colon. Separate branches let the processor guess the one space, and run ahead. */
static inline const uint8_t *skip_padding(const uint8_t *at) {
    if (*at > ' ') return at;
    if (*at == ' ' && at[1] > ' ') return at + 1;
    return skip_space(at);
}

/* Move past the value at `packer->at`. If it is not valid, return false with `at` near the fault. */
bool pack_value(Packer *packer, int depth);

#endif
