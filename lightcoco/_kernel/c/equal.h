/* One object for equal numbers and strings, from a table of those that were used last.
 *
 * A bucket fills one cache line, and a new value pushes out the one that has gone unused longest. So the table's size
 * and the cost of a look-up are fixed. 1 and 1.0 differ by type, and 0.0 and -0.0 by their bits.
 *
 * Which values of a text are one object depends on that text alone: not on addresses, a seed, or what the table held
 * before. It shows in a pickle, and ranks share a moved file only if their pickles are the same.
 */
#ifndef EQUAL_H
#define EQUAL_H

#include "parts.h"

#include <sys/mman.h>

enum { BUCKET_BITS = 16, BUCKET_SIZE = 4, OBJECT_BYTES = 32 };

typedef struct {
    uint64_t key; /* a number's bits, or a string's hash */
    PyObject *value;
} Entry;

typedef struct {
    Entry buckets[1 << BUCKET_BITS][BUCKET_SIZE];
    size_t remembered_bytes; /* of all that was put in it since it was empty, roughly */
} Table;

/* Unlike malloc's, this memory is aligned, and surely goes back to the system. */
static Table *new_table(void) {
    Table *table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return table != MAP_FAILED ? table : (Table *)PyErr_NoMemory();
}

static void empty_table(Table *table) {
    if (!table->remembered_bytes) return;
    for (size_t index = 0; index < 1 << BUCKET_BITS; index++) {
        for (int place = 0; place < BUCKET_SIZE; place++) Py_CLEAR(table->buckets[index][place].value);
    }
    table->remembered_bytes = 0;
    madvise(table, sizeof *table, MADV_DONTNEED);
}

static inline uint64_t mixed(uint64_t bits) {
    __uint128_t product = (__uint128_t)bits * 0x9E3779B97F4A7C15;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

static inline Entry *bucket_of(Table *table, uint64_t key) {
    return table->buckets[mixed(key) * 0xD6E8FEB86659FD93 >> (64 - BUCKET_BITS)];
}

static inline PyObject *held(PyObject *value) {
    Py_INCREF(value);
    return value;
}

static inline PyObject *use_again(Entry *bucket, Entry *entry) {
    Entry found = *entry;
    for (; entry > bucket; entry--) entry[0] = entry[-1];
    *bucket = found;
    return held(found.value);
}

/* Passes on the reference to `value`, which is NULL after an error. */
static PyObject *remember(Table *table, uint64_t key, PyObject *value, size_t size) {
    if (!value) return NULL;
    Entry *bucket = bucket_of(table, key), *last = bucket + BUCKET_SIZE - 1;
    Py_XDECREF(last->value);
    *last = (Entry){key, value};
    table->remembered_bytes += OBJECT_BYTES + size;
    return use_again(bucket, last);
}

/* `bits` are those of a double, or of an int64. */
static inline PyObject *equal_number(Table *table, uint64_t bits, bool is_int) {
    if (is_int && bits <= 256) return PyLong_FromLong((long)bits); /* Python has one of each */
    PyTypeObject *type = is_int ? &PyLong_Type : &PyFloat_Type;
    Entry *bucket = bucket_of(table, bits);
    for (Entry *entry = bucket; entry < bucket + BUCKET_SIZE; entry++) {
        if (entry->key == bits && entry->value && Py_TYPE(entry->value) == type) return use_again(bucket, entry);
    }
    double real;
    memcpy(&real, &bits, 8);
    return remember(table, bits, is_int ? PyLong_FromLongLong((int64_t)bits) : PyFloat_FromDouble(real), 0);
}

static inline uint64_t hash_of(const uint8_t *data, size_t size) {
    uint64_t hash = size, word;
    for (; size >= 8; data += 8, size -= 8) {
        memcpy(&word, data, 8);
        hash = mixed(hash ^ word);
    }
    for (word = 0; size; size--) word = word << 8 | *data++;
    return mixed(hash ^ word);
}

/* `data` holds the letters as Python keeps them, each `width` bytes wide. They are those of `made`, whose reference
 * this takes over, or else ASCII. */
static inline PyObject *equal_string(Table *table, const uint8_t *data, size_t length, int width, PyObject *made) {
    size_t size = length * (size_t)width;
    uint64_t hash = hash_of(data, size);
    Entry *bucket = bucket_of(table, hash);
    for (Entry *entry = bucket; entry < bucket + BUCKET_SIZE; entry++) {
        PyObject *other = entry->value;
        if (entry->key == hash && other && PyUnicode_CheckExact(other) && (int)PyUnicode_KIND(other) == width &&
            (size_t)PyUnicode_GET_LENGTH(other) == length && !memcmp(PyUnicode_DATA(other), data, size)) {
            Py_XDECREF(made);
            return use_again(bucket, entry);
        }
    }
    if (!made) made = PyUnicode_DecodeASCII((const char *)data, (Py_ssize_t)size, NULL);
    return remember(table, hash, made, OBJECT_BYTES + size);
}

#endif
