/* Hashes, and a hash table from one non-negative 64-bit integer to another. It never runs Python code. */
#pragma once

#include "buffer.h"

static inline uint64_t mixed(uint64_t bits) {
    __uint128_t product = (__uint128_t)bits * 0x9E3779B97F4A7C15;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* Two words at a time, since each product takes a few cycles. The last two may overlap earlier ones. */
static inline uint64_t hash_of(const uint8_t *data, size_t size) {
    uint64_t hash = size, words[2];
    if (size < 8) {
        while (size--) hash = hash << 8 | *data++;
        return mixed(hash);
    }
    for (size_t at = 0; at < size; at += 16) {
        memcpy(words, data + (at + 8 < size ? at : size - 8), 8);
        memcpy(words + 1, data + (at + 16 < size ? at + 8 : size - 8), 8);
        hash = mixed(hash ^ words[0]) + mixed(~words[1]);
    }
    return hash;
}

typedef struct {
    uint64_t key_plus_one, value; /* so that zeroed memory is free */
} Pair;

typedef struct {
    Pair *pairs;
    size_t count, capacity; /* the capacity is 0 or a power of two */
} Map;

static inline size_t map_home(const Map *map, uint64_t key_plus_one) {
    return (size_t)(key_plus_one * 0x9E3779B97F4A7C15 >> (64 - __builtin_ctzll(map->capacity)));
}

/* The pair that has the key, or the free one where it belongs. */
static inline Pair *map_place(const Map *map, uint64_t key) {
    size_t at = map_home(map, key + 1);
    while (map->pairs[at].key_plus_one && map->pairs[at].key_plus_one != key + 1) at = (at + 1) & (map->capacity - 1);
    return map->pairs + at;
}

static inline uint64_t *map_find(const Map *map, uint64_t key) {
    Pair *pair = map->count ? map_place(map, key) : NULL;
    return pair && pair->key_plus_one ? &pair->value : NULL;
}

static inline bool map_resize(Map *map, size_t capacity) {
    Map resized = {calloc(capacity, sizeof(Pair)), map->count, capacity};
    if (!resized.pairs) return false;
    for (size_t at = 0; at < map->capacity; at++) {
        if (map->pairs[at].key_plus_one) *map_place(&resized, map->pairs[at].key_plus_one - 1) = map->pairs[at];
    }
    free(map->pairs);
    *map = resized;
    return true;
}

/* Make room for one more pair, after which `map_put` cannot fail. */
static inline bool map_reserve(Map *map) {
    return 2 * map->count < map->capacity || map_resize(map, map->capacity ? 2 * map->capacity : 16);
}

static inline void map_put(Map *map, uint64_t key, uint64_t value) {
    Pair *pair = map_place(map, key);
    map->count += !pair->key_plus_one;
    *pair = (Pair){key + 1, value};
}

/* The key must be there. Pairs after it move up, so that no search meets a gap before its key. */
static inline void map_remove(Map *map, uint64_t key) {
    size_t mask = map->capacity - 1, gap = (size_t)(map_place(map, key) - map->pairs);
    for (size_t at = (gap + 1) & mask; map->pairs[at].key_plus_one; at = (at + 1) & mask) {
        if (((at - map_home(map, map->pairs[at].key_plus_one)) & mask) >= ((at - gap) & mask)) {
            map->pairs[gap] = map->pairs[at];
            gap = at;
        }
    }
    map->pairs[gap] = (Pair){0};
    if (16 * --map->count < map->capacity && map->capacity > 1024) map_resize(map, map->capacity / 4);
}

static inline void map_clear(Map *map) {
    free(map->pairs);
    *map = (Map){0};
}
