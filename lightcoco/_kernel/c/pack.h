/* Checking one JSON value, and packing it in the same pass. */
#ifndef PACK_H
#define PACK_H

#include "keys.h"

typedef struct {
    const uint8_t *at, *end; /* of the text. A NUL stands at the end, where it stops every loop. */
    const Keys *keys;
    Buffer out, numbers;
    bool is_odd; /* the value holds NaN, Infinity, a huge number or a lone surrogate, so `out` does not equal it */
    bool is_too_deep;
} Packer;

static inline const uint8_t *skip_space(const uint8_t *at) {
    while (*at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

/* Move past the value at `packer->at`. If it is not valid, return false with `at` near the fault. */
bool pack_value(Packer *packer, int depth);

#endif
