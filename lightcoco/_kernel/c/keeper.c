/* A record that has just been read is young, and has a snapshot. When the young ones weigh too much, the oldest is
 * compared with its snapshot and let go. If it is still in use, it becomes old and loses the snapshot. Reads also look
 * at the old ones in turn, and compare one that is no longer in use with a second read of its source.
 *
 * Python code can run whenever this calls it or makes a container: another thread, a signal handler, a finaliser. So
 * each change of state is made in one stretch of C, and what was learnt before a call is checked again after it. */
#include "keeper.h"

#include <stddef.h>

#include "edits.h"
#include "parts.h"
#include "pool.h"

enum {
    TOUCHED = 1,           /* a bit beside a held record's address: it has been handed out since this was cleared */
    RECORD_WEIGHT = 512,   /* what a young record counts for, besides its flat bytes */
    LINK_WEIGHT = 2048,    /* more than its target, so that a list of records leaves before they do */
    UNKNOWN_WEIGHT = 4096, /* of a record that has no flat bytes */
    FEWEST_YOUNG = 2,
    ROUND = 256, /* an old record is looked at no more than once in this many reads */
    MOST_OLD_AT_ONCE = 32,
    MOST_BORROWED = 1024, /* a record that has gained more is held, since the copy would take more room than it does */
    CROWDED = 4096,       /* with more records held, their numbers are pooled */
    LARGE_SCRATCH = 1 << 20,
};

/* A record as its source gave it. The size is 0 if it was not FLAT. */
typedef struct {
    size_t size, link_count, borrowed, weight;
    bool has_had_second_chance;
    Link links[]; /* and after them the flat bytes */
} Snapshot;

/* Each held record has one. Only the code that has taken it from its queue may let the record go. */
typedef struct {
    int64_t number;
    Snapshot *snapshot; /* or NULL */
} Ticket;

typedef struct {
    Ticket *tickets;
    size_t first, count, capacity;
} Queue;

typedef struct {
    PyObject_HEAD
    Context context;
    PyObject *read, *watched_keys;
    int64_t first_linked;
    Buffer linked_keepers; /* the places among the symbols of the other keepers, as int64 */
    Map held, numbers;     /* a record by its number, and the reverse */
    Queue young, old;      /* the old ones were still in use when they stopped being young */
    size_t young_weight, most_young_weight;
    size_t credit; /* each read adds the number of old records, and looking at one costs ROUND */
    EditLog log;
    unsigned long edited_keys; /* a bit for each watched key */
    Pool pool;
} Keeper;

/* These two are valid until Python code next runs. */
static Flat flat_now;
static Buffer difference_now;
static PyObject *read_linked_name;
static _Thread_local bool is_releasing;

static bool resize_queue(Queue *queue, size_t capacity) {
    Ticket *tickets = malloc(capacity * sizeof *tickets);
    if (!tickets) return false;
    for (size_t at = 0; at < queue->count; at++)
        tickets[at] = queue->tickets[(queue->first + at) & (queue->capacity - 1)];
    free(queue->tickets);
    *queue = (Queue){tickets, 0, queue->count, capacity};
    return true;
}

/* If memory has run out, the ticket is lost, and its record is held for good. */
static void push(Queue *queue, Ticket ticket) {
    if (queue->count < queue->capacity || resize_queue(queue, queue->capacity ? 2 * queue->capacity : 16)) {
        queue->tickets[(queue->first + queue->count++) & (queue->capacity - 1)] = ticket;
    } else {
        free(ticket.snapshot);
    }
}

static Ticket pop(Queue *queue) {
    Ticket ticket = queue->tickets[queue->first];
    queue->first = (queue->first + 1) & (queue->capacity - 1);
    if (8 * --queue->count < queue->capacity && queue->capacity > 1024) resize_queue(queue, queue->capacity / 2);
    return ticket;
}

static size_t weight_of(Ticket ticket) { return ticket.snapshot ? ticket.snapshot->weight : UNKNOWN_WEIGHT; }

static void push_young(Keeper *self, Ticket ticket) {
    self->young_weight += weight_of(ticket);
    push(&self->young, ticket);
}

static Ticket pop_young(Keeper *self) {
    Ticket ticket = pop(&self->young);
    self->young_weight -= weight_of(ticket);
    return ticket;
}

static PyObject *record_in(uint64_t value) { return (PyObject *)(uintptr_t)(value & ~(uint64_t)TOUCHED); }

static PyObject *hand_out(uint64_t *value) {
    *value |= TOUCHED;
    Py_INCREF(record_in(*value));
    return record_in(*value);
}

/* Links */

static Keeper *keeper_of(Context *context) { return (Keeper *)((char *)context - offsetof(Keeper, context)); }

static Keeper *linked_keeper(Keeper *self, int64_t which) {
    if (!which) return self;
    PyObject *symbols = self->context.symbols;
    PyObject *other = which > 0 && which <= Py_SIZE(symbols) ? PyList_GET_ITEM(symbols, which - 1) : Py_None;
    return PyObject_TypeCheck(other, &keeper_type) ? (Keeper *)other : NULL;
}

static bool find_link(Context *context, PyObject *part, Link *link) {
    Keeper *self = keeper_of(context);
    const int64_t *places = (const int64_t *)self->linked_keepers.data;
    for (size_t at = 0; at <= self->linked_keepers.size / sizeof *places; at++) {
        link->keeper = at ? places[at - 1] + 1 : 0;
        uint64_t *number = map_find(&linked_keeper(self, link->keeper)->numbers, (uintptr_t)part);
        if (!number) continue;
        link->number = (int64_t)*number;
        return true;
    }
    return false;
}

static PyObject *follow_link(Context *context, Link link) {
    Keeper *keeper = linked_keeper(keeper_of(context), link.keeper);
    return keeper ? keeper_record((PyObject *)keeper, link.number)
                  : PyErr_Format(PyExc_ValueError, "a link leads nowhere");
}

static bool has_link(const Snapshot *snapshot, Link link) {
    for (const Link *each = snapshot->links; each < snapshot->links + snapshot->link_count; each++) {
        if (each->keeper == link.keeper && each->number == link.number) return true;
    }
    return false;
}

/* Reading a record reads all that it links to. So an edit is put away only if it cannot make a chain or a circle. */
static bool are_links_safe(Keeper *self, int64_t number, const Snapshot *before) {
    const Link *links = (const Link *)flat_now.links.data;
    for (size_t at = 0; at < flat_now.links.size / sizeof *links; at++) {
        bool ends_there = links[at].keeper || (links[at].number < self->first_linked && self->first_linked <= number);
        if (!ends_there && !has_link(before, links[at])) return false;
    }
    return true;
}

/* Reading */

static PyObject *read_source(Keeper *self, int64_t number) {
    if (!self->read) return PyErr_Format(PyExc_ValueError, "this keeper has no source");
    PyObject *key = PyLong_FromLongLong(number), *record = NULL;
    if (key && number < self->first_linked) record = PyObject_CallFunctionObjArgs(self->read, key, NULL);
    else if (key) record = PyObject_CallMethodObjArgs((PyObject *)self, read_linked_name, key, NULL);
    Py_XDECREF(key);
    return record;
}

static Snapshot *snapshot_of(Keeper *self, PyObject *original) {
    bool is_flat = flatten(&self->context, original, &flat_now) == FLAT;
    size_t size = is_flat ? flat_now.bytes.size : 0, link_count = is_flat ? flat_now.links.size / sizeof(Link) : 0;
    size_t weight = is_flat ? RECORD_WEIGHT + size + link_count * LINK_WEIGHT : UNKNOWN_WEIGHT;
    Snapshot *snapshot = malloc(sizeof *snapshot + link_count * sizeof(Link) + size);
    if (!snapshot) return (Snapshot *)PyErr_NoMemory();
    *snapshot = (Snapshot){size, link_count, flat_now.borrowed, weight, false};
    if (link_count) memcpy(snapshot->links, flat_now.links.data, link_count * sizeof(Link));
    if (size) memcpy(snapshot->links + link_count, flat_now.bytes.data, size);
    return snapshot;
}

static Cursor bytes_of(const Snapshot *snapshot) {
    const uint8_t *first = (const uint8_t *)(snapshot->links + snapshot->link_count);
    return (Cursor){first, first + snapshot->size};
}

static PyObject *apply_edit(Keeper *self, int64_t number, Snapshot *snapshot, Cursor edit) {
    Buffer after = {0};
    PyObject *record = NULL;
    if (apply_difference(bytes_of(snapshot), edit, &after)) record = unflatten(&self->context, contents_of(&after));
    else if (after.exhausted) PyErr_NoMemory();
    else
        PyErr_Format(PyExc_RuntimeError, "lightcoco: record %lld was edited, and its source now gives another",
                     (long long)number);
    snapshot->weight += size_of(edit);
    free(after.data);
    return record;
}

/* A new copy of a record. The caller frees `edit`, which is the edit that the copy has, and `*snapshot`. */
static PyObject *load(Keeper *self, int64_t number, Buffer *edit, Snapshot **snapshot) {
    Cursor kept = find_edit(&self->log, (uint64_t)number);
    if (size_of(kept) && !append(edit, kept.at, size_of(kept))) return PyErr_NoMemory();
    if (edit->size && edit->data[0] != DIFFERENCE) {
        return PyObject_CallMethod((PyObject *)self, "_unpickle", "y#", edit->data, (Py_ssize_t)edit->size);
    }
    PyObject *record = read_source(self, number);
    if (record && !(*snapshot = snapshot_of(self, record))) Py_CLEAR(record);
    if (record && edit->size) Py_SETREF(record, apply_edit(self, number, *snapshot, contents_of(edit)));
    return record;
}

/* Whether no edit can reach it, so that it need not be held. -1 on an error. */
static int is_value(PyObject *record) {
    if (PyDict_CheckExact(record) || PyList_CheckExact(record)) return false;
    if (PyTuple_CheckExact(record)) return !Py_SIZE(record);
    if (PyObject_TypeCheck(record, (PyTypeObject *)vocabulary.enum_type)) return true;
    return PySet_Contains(vocabulary.value_types, (PyObject *)Py_TYPE(record));
}

/* Takes over the snapshot. An object that a source gives for several numbers is held under the first. */
static bool hold(Keeper *self, int64_t number, PyObject *record, Snapshot **snapshot) {
    if (map_find(&self->numbers, (uintptr_t)record)) return true;
    if (!map_reserve(&self->held) || !map_reserve(&self->numbers)) return PyErr_NoMemory();
    if (self->held.count > CROWDED) pool_numbers(&self->pool, record);
    Py_INCREF(record);
    map_put(&self->held, (uint64_t)number, (uintptr_t)record | TOUCHED);
    map_put(&self->numbers, (uintptr_t)record, (uint64_t)number);
    push_young(self, (Ticket){number, *snapshot});
    *snapshot = NULL;
    return true;
}

/* Letting go */

typedef enum { STAYS, GONE, FAILED } Outcome;

static Outcome forget(Keeper *self, int64_t number, PyObject *record, Cursor edit) {
    if (!keep_edit(&self->log, (uint64_t)number, edit)) return STAYS;
    map_remove(&self->held, (uint64_t)number);
    map_remove(&self->numbers, (uintptr_t)record);
    Py_DECREF(record);
    return GONE;
}

static Outcome release_by_pickle(Keeper *self, int64_t number, PyObject *record) {
    *map_find(&self->held, (uint64_t)number) = (uintptr_t)record;
    PyObject *box = Py_BuildValue("[O]", record);
    PyObject *edit = box ? PyObject_CallMethod((PyObject *)self, "_pickled_edit", "LO", (long long)number, box) : NULL;
    Py_XDECREF(box);
    if (!edit) return FAILED;
    Outcome outcome = STAYS;
    if (PyBytes_Check(edit) && !(*map_find(&self->held, (uint64_t)number) & TOUCHED) && Py_REFCNT(record) == 1) {
        const uint8_t *bytes = (const uint8_t *)PyBytes_AS_STRING(edit);
        if (Py_SIZE(edit)) self->edited_keys = ~0UL;
        outcome = forget(self, number, record, (Cursor){bytes, bytes + Py_SIZE(edit)});
    }
    Py_DECREF(edit);
    return outcome;
}

static Outcome release(Keeper *self, Ticket *ticket) {
    PyObject *record = record_in(*map_find(&self->held, (uint64_t)ticket->number));
    Flatness flatness = flatten(&self->context, record, &flat_now);
    if (flatness == IN_USE) return STAYS;
    if (flatness == FLAT && !ticket->snapshot) {
        PyObject *original = read_source(self, ticket->number);
        ticket->snapshot = original ? snapshot_of(self, original) : NULL;
        Py_XDECREF(original);
        return ticket->snapshot ? release(self, ticket) : FAILED;
    }
    if (flatness == ODD || !ticket->snapshot->size) return release_by_pickle(self, ticket->number, record);

    Cursor before = bytes_of(ticket->snapshot), after = contents_of(&flat_now.bytes);
    if (are_equal(before, after)) return forget(self, ticket->number, record, (Cursor){0});
    if (flat_now.borrowed > ticket->snapshot->borrowed + MOST_BORROWED) return STAYS;
    if (!are_links_safe(self, ticket->number, ticket->snapshot) || !write_difference(before, after, &difference_now))
        return STAYS;
    for (Py_ssize_t key = 0; key < Py_SIZE(self->watched_keys); key++) {
        if (!have_same_member(before, after, PyTuple_GET_ITEM(self->watched_keys, key)))
            self->edited_keys |= 1UL << key;
    }
    return forget(self, ticket->number, record, contents_of(&difference_now));
}

/* A young record may go round once more, since a record that links to it is younger, and leaves later. */
static Outcome release_or_requeue(Keeper *self, Ticket ticket, bool may_stay_young) {
    Outcome outcome = release(self, &ticket);
    if (outcome != GONE && may_stay_young && ticket.snapshot && !ticket.snapshot->has_had_second_chance) {
        ticket.snapshot->has_had_second_chance = true;
        push_young(self, ticket);
        return outcome;
    }
    free(ticket.snapshot); /* or a program that holds every record would hold each twice */
    if (outcome != GONE) push(&self->old, (Ticket){ticket.number, NULL});
    return outcome;
}

static void free_spare_memory(Keeper *self, bool is_thorough) {
    Buffer *scratch[] = {&flat_now.bytes, &flat_now.links, &difference_now};
    for (int at = 0; at < 3; at++) {
        if (scratch[at]->capacity < LARGE_SCRATCH) continue;
        free(scratch[at]->data);
        *scratch[at] = (Buffer){0};
    }
    if (self->pool.numbers && (is_thorough || self->held.count < CROWDED / 2)) clear_pool(&self->pool);
}

/* A constant amount of work for each read: the oldest of the young records, and now and then some old ones. */
static bool make_room(Keeper *self) {
    if (is_releasing) return true;
    is_releasing = true;
    Outcome outcome = GONE;
    for (size_t most = self->young.count; most && outcome != FAILED; most--) {
        if (self->young_weight <= self->most_young_weight || self->young.count <= FEWEST_YOUNG) break;
        outcome = release_or_requeue(self, pop_young(self), true);
    }
    self->credit += Py_MIN(self->old.count, (size_t)ROUND);
    if (outcome != FAILED && self->credit >= ROUND) {
        self->credit -= ROUND, outcome = GONE;
        for (int most = MOST_OLD_AT_ONCE; most && outcome == GONE && self->old.count; most--) {
            outcome = release_or_requeue(self, pop(&self->old), false);
        }
    }
    free_spare_memory(self, false);
    is_releasing = false;
    return outcome != FAILED;
}

PyObject *keeper_record(PyObject *keeper, int64_t number) {
    Keeper *self = (Keeper *)keeper;
    if (number < 0) return PyErr_Format(PyExc_IndexError, "a record's number is not negative");
    for (;;) {
        uint64_t *held = map_find(&self->held, (uint64_t)number);
        if (held) return hand_out(held);
        Buffer edit = {0};
        Snapshot *snapshot = NULL;
        PyObject *record = make_room(self) ? load(self, number, &edit, &snapshot) : NULL;
        int needs_no_holding = record ? is_value(record) : -1;
        bool is_outdated =
            needs_no_holding >= 0 && (map_find(&self->held, (uint64_t)number) ||
                                      !are_equal(contents_of(&edit), find_edit(&self->log, (uint64_t)number)));
        if (needs_no_holding < 0 || is_outdated || !(needs_no_holding || hold(self, number, record, &snapshot)))
            Py_CLEAR(record);
        free(edit.data);
        free(snapshot);
        if (!is_outdated) return record;
    }
}

/* The methods */

static PyObject *subscript(PyObject *self, PyObject *key) {
    int64_t number = PyNumber_AsSsize_t(key, PyExc_IndexError);
    return number == -1 && PyErr_Occurred() ? NULL : keeper_record(self, number);
}

static PyObject *copy_of(Keeper *self, PyObject *key) {
    Buffer edit = {0};
    Snapshot *snapshot = NULL;
    int64_t number = PyNumber_AsSsize_t(key, PyExc_IndexError);
    PyObject *record = PyErr_Occurred() ? NULL : load(self, number, &edit, &snapshot);
    free(edit.data);
    free(snapshot);
    return record;
}

static PyObject *number_at(Keeper *self, PyObject *address) {
    uint64_t *number = map_find(&self->numbers, PyLong_AsUnsignedLongLongMask(address));
    if (PyErr_Occurred()) return NULL;
    if (number) return PyLong_FromUnsignedLongLong(*number);
    Py_RETURN_NONE;
}

static PyObject *number_of(Keeper *self, PyObject *record) {
    uint64_t *number = map_find(&self->numbers, (uintptr_t)record);
    if (number) return PyLong_FromUnsignedLongLong(*number);
    Py_RETURN_NONE;
}

static PyObject *sweep(Keeper *self, PyObject *Py_UNUSED(nothing)) {
    bool was_releasing = is_releasing, ok = true;
    is_releasing = true;
    /* Each round frees the targets of the links that went in the one before. */
    for (size_t before = SIZE_MAX; ok && self->held.count < before;) {
        before = self->held.count;
        size_t old = self->old.count, young = self->young.count;
        while (ok && young-- && self->young.count) ok = release_or_requeue(self, pop_young(self), false) != FAILED;
        while (ok && old-- && self->old.count) ok = release_or_requeue(self, pop(&self->old), false) != FAILED;
    }
    is_releasing = was_releasing;
    free_spare_memory(self, true);
    if (!ok) return NULL;
    Py_RETURN_NONE;
}

/* Takes over the reference to `value`, which may be NULL after an error. */
static bool set_numbered(PyObject *dict, uint64_t number, PyObject *value) {
    PyObject *key = value ? PyLong_FromUnsignedLongLong(number) : NULL;
    bool done = key && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return done;
}

static bool list_held(Keeper *self, PyObject *dict) {
    for (Pair *pair = self->held.pairs; pair && pair < self->held.pairs + self->held.capacity; pair++) {
        if (pair->key_plus_one && !set_numbered(dict, pair->key_plus_one - 1, hand_out(&pair->value))) return false;
    }
    return true;
}

static PyObject *get_held(Keeper *self, void *Py_UNUSED(closure)) {
    PyObject *dict = PyDict_New();
    if (dict && !list_held(self, dict)) Py_CLEAR(dict);
    return dict;
}

static PyObject *bytes_object(Cursor bytes) {
    return PyBytes_FromStringAndSize((const char *)bytes.at, (Py_ssize_t)size_of(bytes));
}

static PyObject *get_edits(Keeper *self, void *Py_UNUSED(closure)) {
    PyObject *dict = PyDict_New();
    for (uint64_t number = 0; dict && next_edited(&self->log, &number); number++) {
        if (!set_numbered(dict, number, bytes_object(find_edit(&self->log, number)))) Py_CLEAR(dict);
    }
    return dict;
}

static PyObject *get_edited_keys(Keeper *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLong(self->edited_keys);
}

static PyObject *get_private_bytes(Keeper *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t(self->log.own.size);
}

static PyObject *state(Keeper *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *held = PyDict_New(), *log = held ? PyTuple_New(3) : NULL, *result = NULL;
    if (log && list_held(self, held)) { /* no container is made from here on, so both are of one moment */
        PyObject *shared = self->log.shared.obj ? self->log.shared.obj : Py_None;
        Py_INCREF(shared);
        PyTuple_SET_ITEM(log, 0, shared);
        PyTuple_SET_ITEM(log, 1, bytes_object(contents_of(&self->log.own)));
        PyTuple_SET_ITEM(log, 2, PyLong_FromUnsignedLong(self->edited_keys));
        if (!PyErr_Occurred()) result = PyTuple_Pack(2, held, log);
    }
    Py_XDECREF(held);
    Py_XDECREF(log);
    return result;
}

static PyObject *restore(Keeper *self, PyObject *saved) {
    PyObject *shared;
    const char *own;
    Py_ssize_t size;
    EditLog log = {0}, old;
    if (!PyArg_Parse(saved, "(Oy#k)", &shared, &own, &size, &self->edited_keys)) return NULL;
    if (shared != Py_None && PyObject_GetBuffer(shared, &log.shared, PyBUF_SIMPLE) < 0) return NULL;
    if (!append(&log.own, own, (size_t)size) || !replay_log(&log)) {
        clear_log(&log);
        return PyErr_Format(PyExc_ValueError, "the kept edits are unreadable");
    }
    old = self->log, self->log = log;
    clear_log(&old);
    Py_RETURN_NONE;
}

static PyObject *share_log(Keeper *self, PyObject *copy) {
    Py_buffer bytes, old = self->log.shared;
    if (PyObject_GetBuffer(copy, &bytes, PyBUF_SIMPLE) < 0) return NULL;
    const uint8_t *first = bytes.buf;
    bool is_same = bytes.len >= old.len && (!old.len || !memcmp(first, old.buf, (size_t)old.len)) &&
                   are_equal((Cursor){first + old.len, first + bytes.len}, contents_of(&self->log.own));
    if (is_same) {
        free(self->log.own.data);
        self->log.own = (Buffer){0}, self->log.shared = bytes, self->log.outdated_bytes = 0;
    }
    PyBuffer_Release(is_same ? &old : &bytes);
    return PyBool_FromLong(is_same);
}

static PyObject *adopt(Keeper *self, PyObject *arguments) {
    long long number;
    PyObject *record;
    Snapshot *none = NULL;
    if (!PyArg_ParseTuple(arguments, "LO", &number, &record)) return NULL;
    if (number < 0 || !self->read) return PyErr_Format(PyExc_ValueError, "no such record");
    if (!map_find(&self->held, (uint64_t)number) && !hold(self, number, record, &none)) return NULL;
    Py_RETURN_NONE;
}

static PyObject *put_edit(Keeper *self, PyObject *arguments) {
    long long number;
    Cursor edit;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "Ly#", &number, &edit.at, &size)) return NULL;
    edit.end = edit.at + size;
    self->edited_keys = ~0UL;
    if (number < 0 || !keep_edit(&self->log, (uint64_t)number, edit)) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyObject *set_symbols(Keeper *self, PyObject *given) {
    PyObject *symbols = PySequence_List(given);
    Map places = {0};
    Buffer keepers = {0};
    for (int64_t place = 0; symbols && place < Py_SIZE(symbols); place++) {
        PyObject *symbol = PyList_GET_ITEM(symbols, place);
        if (!map_reserve(&places) ||
            (PyObject_TypeCheck(symbol, &keeper_type) && !append(&keepers, &place, sizeof place))) {
            Py_SETREF(symbols, PyErr_NoMemory());
        } else {
            map_put(&places, (uintptr_t)symbol, (uint64_t)place);
        }
    }
    map_clear(symbols ? &self->context.symbol_places : &places);
    free(symbols ? self->linked_keepers.data : keepers.data);
    if (!symbols) return NULL;
    self->context.symbol_places = places, self->linked_keepers = keepers;
    Py_XSETREF(self->context.symbols, symbols);
    Py_RETURN_NONE;
}

static PyObject *get_symbols(Keeper *self, void *Py_UNUSED(closure)) {
    return self->context.symbols ? PySequence_List(self->context.symbols) : PyList_New(0);
}

static int initialise(Keeper *self, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    PyObject *read, *keys;
    long long first_linked;
    Py_ssize_t most_young_weight;
    if (!PyArg_ParseTuple(arguments, "OLO!n", &read, &first_linked, &PyTuple_Type, &keys, &most_young_weight))
        return -1;
    bool is_valid = vocabulary.array_type && !self->read && Py_SIZE(keys) <= 32;
    for (Py_ssize_t at = 0; is_valid && at < Py_SIZE(keys); at++) {
        PyObject *key = PyTuple_GET_ITEM(keys, at);
        is_valid = PyUnicode_CheckExact(key) && PyUnicode_IS_COMPACT_ASCII(key) && PyUnicode_GET_LENGTH(key) < 128;
    }
    if (!is_valid) return PyErr_Format(PyExc_ValueError, "a keeper is set up once, with a few short keys"), -1;
    if (!self->context.symbols && !(self->context.symbols = PyList_New(0))) return -1;
    self->context.find_link = find_link, self->context.follow_link = follow_link;
    Py_INCREF(read);
    Py_INCREF(keys);
    self->read = read, self->watched_keys = keys;
    self->first_linked = first_linked, self->most_young_weight = (size_t)most_young_weight;
    return 0;
}

static int traverse(Keeper *self, visitproc visit, void *arg) {
    Py_VISIT(self->read);
    Py_VISIT(self->context.symbols);
    for (size_t at = 0; at < self->held.capacity; at++) Py_VISIT(record_in(self->held.pairs[at].value));
    return 0;
}

static int clear(Keeper *self) {
    Map held = self->held;
    self->held = (Map){0};
    map_clear(&self->numbers);
    map_clear(&self->context.symbol_places);
    self->linked_keepers.size = 0;
    while (self->young.count) free(pop_young(self).snapshot);
    self->old.count = 0;
    Py_CLEAR(self->read);
    Py_CLEAR(self->context.symbols);
    for (size_t at = 0; at < held.capacity; at++) Py_XDECREF(record_in(held.pairs[at].value));
    map_clear(&held);
    return 0;
}

static void deallocate(Keeper *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_CLEAR(self->watched_keys);
    free(self->young.tickets);
    free(self->old.tickets);
    free(self->linked_keepers.data);
    clear_log(&self->log);
    clear_pool(&self->pool);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"copy_of", (PyCFunction)copy_of, METH_O, NULL},
    {"number_at", (PyCFunction)number_at, METH_O, NULL},
    {"number_of", (PyCFunction)number_of, METH_O, NULL},
    {"sweep", (PyCFunction)sweep, METH_NOARGS, NULL},
    {"_adopt", (PyCFunction)adopt, METH_VARARGS, NULL},
    {"_put_edit", (PyCFunction)put_edit, METH_VARARGS, NULL},
    {"_restore", (PyCFunction)restore, METH_O, NULL},
    {"_set_symbols", (PyCFunction)set_symbols, METH_O, NULL},
    {"_share_log", (PyCFunction)share_log, METH_O, NULL},
    {"_state", (PyCFunction)state, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {"edits", (getter)get_edits, NULL, NULL, NULL},
    {"held", (getter)get_held, NULL, NULL, NULL},
    {"private_bytes", (getter)get_private_bytes, NULL, NULL, NULL},
    {"_edited_keys", (getter)get_edited_keys, NULL, NULL, NULL},
    {"_symbols", (getter)get_symbols, NULL, NULL, NULL},
    {0},
};

PyTypeObject keeper_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "lightcoco._kernel._native.KeeperCore",
    .tp_basicsize = sizeof(Keeper),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)initialise,
    .tp_dealloc = (destructor)deallocate,
    .tp_traverse = (traverseproc)traverse,
    .tp_clear = (inquiry)clear,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = subscript},
    .tp_methods = methods,
    .tp_getset = attributes,
};

static PyObject *set_vocabulary(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Vocabulary given;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!OO", &PyType_Type, &given.array_type, &PyType_Type, &given.enum_type,
                          &PyTuple_Type, &given.scalar_types, &PySet_Type, &given.value_types, &given.make_array,
                          &given.make_view)) {
        return NULL;
    }
    Py_INCREF(arguments); /* for good */
    vocabulary = given;
    Py_RETURN_NONE;
}

bool add_keeping(PyObject *module) {
    static PyMethodDef functions[] = {{"set_vocabulary", set_vocabulary, METH_VARARGS, NULL}, {0}};
    read_linked_name = PyUnicode_InternFromString("_read_linked");
    return read_linked_name && PyType_Ready(&keeper_type) == 0 && PyModule_AddFunctions(module, functions) == 0 &&
           PyObject_SetAttrString(module, "KeeperCore", (PyObject *)&keeper_type) == 0;
}
