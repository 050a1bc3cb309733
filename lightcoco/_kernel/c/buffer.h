/* A byte buffer that grows. It needs no Python, so it works while the GIL is released. */
#ifndef BUFFER_H
#define BUFFER_H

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

#endif
