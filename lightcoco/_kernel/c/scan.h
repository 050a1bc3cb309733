/* What scan.c, pack.c and facts.c share. None of it needs Python. */
#pragma once

#include "packed.h"

enum { KEY_SLOTS = 1024 };

/* How a member starts in the text, as in "id": with its quotes and colon. `size` is 0 if that is too long to hold. */
typedef struct {
    uint64_t words[2], masks[2];
    size_t size;
} Opening;

/* Turns a key into its number. */
typedef struct {
    const uint8_t *spellings[SPELLED_KEY];
    size_t sizes[SPELLED_KEY];
    uint8_t slots[KEY_SLOTS]; /* a hash table of key numbers, in which SPELLED_KEY is free */
    Opening openings[SPELLED_KEY + 1];
} Keys;

/* The slot that holds the key, or the free one where it belongs. */
static inline size_t key_slot(const Keys *keys, const uint8_t *spelling, size_t size) {
    size_t slot = size ? size * 131 + spelling[0] * 31u + spelling[size / 2] * 7u + spelling[size - 1] : 0;
    for (;; slot++) {
        int key = keys->slots[slot %= KEY_SLOTS];
        if (key == SPELLED_KEY || (keys->sizes[key] == size && !memcmp(keys->spellings[key], spelling, size))) {
            return slot;
        }
    }
}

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

/* Move past the value at `packer->at`. If it is not valid, return false with `at` near the fault. */
bool pack_value(Packer *packer, int depth);

/* Laid out as ROW in layout.py. */
typedef struct {
    int64_t key, check, position, id, category_id;
    double area, bbox[4];
    int32_t size, flags, width, height, visible_keypoints, rec_fill;
    uint8_t iscrowd, pending, padding[6];
} Row;

/* What is left to Python. */
enum { PENDING_NOTHING, PENDING_IDS, PENDING_ALL };

typedef enum { ROLE_NONE, ROLE_ITEMS, ROLE_IMAGES, ROLE_ANNOTATIONS, ROLE_TRACKS } Role;

typedef struct {
    Role role;
    int64_t key_counts[SPELLED_KEY]; /* how many records have each numbered key, unless they are PENDING_ALL */
    Buffer spelled_keys;             /* the other keys of each such record, as a packed object of nulls */
} Indexer;

/* Fill a zeroed row from its packed record. */
void index_record(Indexer *indexer, Cursor record, Row *row);
