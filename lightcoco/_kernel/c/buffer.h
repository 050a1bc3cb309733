/* A byte buffer that grows, and a cursor on bytes. They need no Python, so they work while the GIL is released. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel copies numbers as they lie in memory, and the format is little-endian."
#endif

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool exhausted; /* an allocation has failed */
} Buffer;

typedef struct {
    const uint8_t *at, *end;
} Cursor;

/* Make room for `more` bytes. The put_ functions rely on it, and check nothing. */
static inline bool reserve(Buffer *buffer, size_t more) {
    if (buffer->capacity - buffer->size > more) return true;
    size_t capacity = 2 * (buffer->size + more) + 256;
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->exhausted = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

static inline void put_byte(Buffer *buffer, uint8_t byte) { buffer->data[buffer->size++] = byte; }

static inline void put_bytes(Buffer *buffer, const void *bytes, size_t size) {
    memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
}

static inline bool append(Buffer *buffer, const void *bytes, size_t size) {
    if (!reserve(buffer, size)) return false;
    put_bytes(buffer, bytes, size);
    return true;
}

static inline void free_buffer(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

static inline size_t size_of(Cursor bytes) { return (size_t)(bytes.end - bytes.at); }

static inline Cursor cursor_on(const void *first, size_t size) {
    return (Cursor){first, size ? (const uint8_t *)first + size : first};
}

static inline Cursor contents_of(const Buffer *buffer) { return cursor_on(buffer->data, buffer->size); }

static inline bool are_equal(Cursor one, Cursor other) {
    return size_of(one) == size_of(other) && (!size_of(one) || !memcmp(one.at, other.at, size_of(one)));
}
