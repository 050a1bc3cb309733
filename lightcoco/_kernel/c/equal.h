/* One object for equal numbers and strings, from a table of those that were used last. It runs no Python code.
 *
 * A bucket fills one cache line, and a new value pushes out the one that has gone unused longest. So the table's size
 * and the cost of a look-up are fixed. 1 and 1.0 differ by type, and 0.0 and -0.0 by their bits.
 *
 * Which values of a text are one object depends on that text alone: not on addresses, a seed, or what the table held
 * before. It shows in a pickle, and ranks share a moved file only if their pickles are the same.
 */
#pragma once

#include "kernel.h"
#include "map.h"

#include <sys/mman.h>

enum { MOST_BUCKETS = 1 << 16, BUCKET_SIZE = 4, OBJECT_BYTES = 32, DEEPEST_POOLED = 8 };

typedef struct {
    uint64_t key; /* a number's bits, or a string's hash */
    PyObject *value;
} Entry;

typedef struct Table {
    Entry (*buckets)[BUCKET_SIZE];
    size_t count;            /* of buckets: a power of two, or 0 before `open_table` */
    size_t remembered_bytes; /* of all that was put in it since it was empty, roughly */
} Table;

/* Unlike malloc's, this memory is aligned, and surely goes back to the system. */
static inline bool open_table(Table *table, size_t count) {
    if (table->count) return true;
    void *memory = mmap(NULL, count * sizeof *table->buckets, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) return PyErr_NoMemory();
    *table = (Table){memory, count, 0};
    return true;
}

static inline void empty_table(Table *table) {
    if (!table->remembered_bytes) return;
    for (size_t index = 0; index < table->count; index++) {
        for (int place = 0; place < BUCKET_SIZE; place++) Py_CLEAR(table->buckets[index][place].value);
    }
    table->remembered_bytes = 0;
    madvise(table->buckets, table->count * sizeof *table->buckets, MADV_DONTNEED);
}

static inline void close_table(Table *table) {
    empty_table(table);
    if (table->count) munmap(table->buckets, table->count * sizeof *table->buckets);
    table->count = 0;
}

static inline Entry *bucket_of(const Table *table, uint64_t key) {
    return table->buckets[mixed(key) * 0xD6E8FEB86659FD93 >> 48 & (table->count - 1)];
}

static inline Entry *find_entry(Entry *bucket, uint64_t key, PyTypeObject *type) {
    for (Entry *entry = bucket; entry < bucket + BUCKET_SIZE; entry++) {
        if (entry->key == key && entry->value && Py_TYPE(entry->value) == type) return entry;
    }
    return NULL;
}

static inline PyObject *use_again(Entry *bucket, Entry *entry) {
    Entry found = *entry;
    for (; entry > bucket; entry--) entry[0] = entry[-1];
    *bucket = found;
    return new_reference(found.value);
}

/* Passes on the reference to `value`, which is NULL after an error. */
static inline PyObject *remember(Table *table, uint64_t key, PyObject *value, size_t size) {
    if (!value) return NULL;
    Entry *bucket = bucket_of(table, key), *last = bucket + BUCKET_SIZE - 1;
    Py_XDECREF(last->value);
    *last = (Entry){key, value};
    table->remembered_bytes += OBJECT_BYTES + size;
    return use_again(bucket, last);
}

typedef union {
    int64_t integer;
    double real;
    uint64_t key;
} Bits;

static inline PyObject *equal_number(Table *table, Bits bits, bool is_int) {
    if (is_int && bits.key <= 256) return PyLong_FromLong((long)bits.integer); /* Python has one of each */
    Entry *bucket = bucket_of(table, bits.key),
          *entry = find_entry(bucket, bits.key, is_int ? &PyLong_Type : &PyFloat_Type);
    if (entry) return use_again(bucket, entry);
    return remember(table, bits.key, is_int ? PyLong_FromLongLong(bits.integer) : PyFloat_FromDouble(bits.real), 0);
}

static inline PyObject *equal_string(Table *table, const uint8_t *utf8, size_t size) {
    uint64_t hash = hash_of(utf8, size);
    Entry *bucket = bucket_of(table, hash), *entry = find_entry(bucket, hash, &PyUnicode_Type);
    if (entry && PyUnicode_IS_ASCII(entry->value)) { /* so its letters are its UTF-8 */
        Cursor letters = cursor_on(PyUnicode_DATA(entry->value), (size_t)PyUnicode_GET_LENGTH(entry->value));
        if (are_equal(letters, cursor_on(utf8, size))) return use_again(bucket, entry);
    }
    PyObject *made = PyUnicode_DecodeUTF8((const char *)utf8, (Py_ssize_t)size, NULL);
    if (!made || !entry || PyUnicode_Compare(made, entry->value))
        return remember(table, hash, made, OBJECT_BYTES + size);
    Py_DECREF(made);
    return use_again(bucket, entry);
}

/* False for what the pool does not take. */
static inline bool bits_of(PyObject *value, Bits *bits) {
    int overflows = true;
    if (PyFloat_CheckExact(value)) return !isnan(bits->real = PyFloat_AS_DOUBLE(value));
    if (PyLong_CheckExact(value)) bits->integer = PyLong_AsLongLongAndOverflow(value, &overflows);
    return !overflows;
}

static inline void pool_numbers(Table *pool, PyObject *container, int depth);

/* The pool's equal of a number. Any other part is pooled in place, and gives NULL. */
static inline PyObject *pooled(Table *pool, PyObject *part, int depth) {
    Bits bits;
    if (Py_REFCNT(part) == 1 && bits_of(part, &bits)) return equal_number(pool, bits, PyLong_CheckExact(part));
    pool_numbers(pool, part, depth + 1);
    return NULL;
}

/* Most of a record is floats that repeat. This replaces those that nothing else has seen, and runs no Python code. */
static inline void pool_numbers(Table *pool, PyObject *container, int depth) {
    PyObject *key, *value, *equal;
    Bits bits;
    if (depth > DEEPEST_POOLED || Py_REFCNT(container) != 1) return;
    if (PyList_CheckExact(container)) {
        PyObject **items = PySequence_Fast_ITEMS(container);
        Py_ssize_t count = Py_SIZE(container), numbers = 0;
        /* The pool and its numbers are too large for the processor's cache. This way, the waits overlap. */
        for (; numbers < count && bits_of(items[numbers], &bits); numbers++)
            __builtin_prefetch(bucket_of(pool, bits.key));
        for (Py_ssize_t index = 0; index < count; index++) {
            if ((equal = pooled(pool, items[index], depth))) Py_SETREF(items[index], equal);
        }
        /* The collector would read each number again at every pass, which takes longer than making the records. If the
         * program later closes a circle through this list, that circle is never freed, and nothing worse happens. */
        if (count && numbers == count) PyObject_GC_UnTrack(container);
    }
    for (Py_ssize_t at = 0; PyDict_CheckExact(container) && PyDict_Next(container, &at, &key, &value);) {
        if (!PyUnicode_CheckExact(key)) return; /* comparing another key might run Python code */
        if ((equal = pooled(pool, value, depth))) set_new(container, new_reference(key), equal);
    }
}
