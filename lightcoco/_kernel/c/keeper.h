/* The compiled half of a Keeper. _containers/plain_keeper.py has the same methods, and says what each does. */
#pragma once

#include "equal.h"

/* What the kernel knows of numpy and the standard library. _containers/keeper.py sets it. */
typedef struct {
    PyObject *array_type, *enum_type;
    PyObject *makers;      /* a tuple, in the order of flat.c: two functions, then numpy's scalar types */
    PyObject *value_types; /* a set of those whose objects no edit can reach */
} Vocabulary;

extern Vocabulary vocabulary;

/* An entry is a record's number, a size, and that many bytes. A record's last entry counts, and an empty one undoes. */
typedef struct {
    Py_buffer shared; /* the start of the log, once it has been moved to a file */
    Buffer own;       /* the rest */
    uint64_t **pages; /* by a record's number, one more than the offset of its entry */
    size_t page_count, outdated_bytes;
} EditLog;

typedef struct {
    struct Ticket *first, *last;
    size_t count, weight;
} Queue;

typedef struct {
    PyObject_HEAD
    PyObject *read, *watched_keys;
    long long first_linked;
    PyObject *symbols;     /* a list of the objects that a flat record names. Members of enums join as they are met */
    Map symbol_places;     /* by address */
    Buffer linked_keepers; /* the places among the symbols of the other keepers, as uint64 */
    Map held, numbers;     /* a record by its number, and the reverse */
    Queue young, old;      /* the old ones were still in use when they stopped being young */
    size_t most_young_weight;
    size_t credit; /* each read adds the number of old records, and looking at one costs ROUND */
    EditLog log;
    unsigned long edited_keys; /* the lowest bit says that an edit was put away. Then comes one for each watched key */
    Table pool;                /* open while very many records are held */
} Keeper;

/* keeper.c */

PyObject *keeper_record(Keeper *self, int64_t number);

/* flat.c. These bytes stay in the memory of one job. They are no part of a store. */

typedef enum {
    FLAT,
    IN_USE, /* something else refers to a part of it */
    ODD,    /* it holds an object that only pickle can write */
} Flatness;

typedef struct {
    size_t links;    /* how many other records stand inside it */
    uint64_t chains; /* a hash of those that could lead on to others, or back to it. 0 if there are none */
    size_t borrowed; /* how many of its bytes are of long texts and tuples that have another owner too */
} Ties;

/* These two run no Python code, and `flatten` sets no exception. */
Flatness flatten(Keeper *keeper, int64_t number, PyObject *record, Buffer *out, Ties *ties);
bool add_symbol(Keeper *keeper, PyObject *symbol);

PyObject *unflatten(Keeper *keeper, Cursor flat);

/* Whether two flat records are dicts that have the same value for an ASCII key, or both lack it. */
bool have_same_member(Cursor one, Cursor other, PyObject *key);

/* edits.c. These set no exception. */

enum { DIFFERENCE = 0 }; /* the first byte of one. Any other edit is a pickle of the whole record */

/* Fill `out` with what turns `before` into `after`. */
bool write_difference(Cursor before, Cursor after, Buffer *out);

/* Fill `out` with the `after`. False also if `before` is not what the difference was made from. */
bool apply_difference(Cursor before, Cursor difference, Buffer *out);

/* Empty if there is none. It is valid until the log changes. */
Cursor find_edit(const EditLog *log, uint64_t number);

bool keep_edit(EditLog *log, uint64_t number, Cursor edit);

/* Step to the next record from `*number` on that has an edit. */
bool next_edited(const EditLog *log, uint64_t *number);

/* Index the entries of `shared` and `own`, in a log that has no pages yet. */
bool replay_log(EditLog *log);

void clear_log(EditLog *log);
