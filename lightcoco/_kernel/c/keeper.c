/* A record that has just been read is young, and has a snapshot. When the young ones weigh too much, the oldest is
 * compared with its snapshot and let go. If it is still in use, it becomes old and loses the snapshot. Reads also look
 * at the old ones in turn, and compare one that is no longer in use with a second read of its source.
 *
 * Python code can run whenever this calls it or makes a container: another thread, a signal handler, a finaliser. So
 * each change of state is made in one stretch of C, and what was learnt before a call is checked again after it. */
#include "keeper.h"

#include <structmember.h>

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
    size_t size, weight;
    Ties ties;
    bool has_had_second_chance;
    uint8_t bytes[];
} Snapshot;

/* Each held record has one. Only the code that has taken it from its queue may let the record go. */
typedef struct Ticket {
    struct Ticket *next;
    int64_t number;
    Snapshot *snapshot; /* or NULL */
} Ticket;

static Buffer flat_now, difference_now; /* valid until Python code next runs */
static _Thread_local bool is_releasing;

static size_t weight_of(const Ticket *ticket) { return ticket->snapshot ? ticket->snapshot->weight : UNKNOWN_WEIGHT; }

static void push(Queue *queue, Ticket *ticket) {
    *(queue->count++ ? &queue->last->next : &queue->first) = ticket;
    queue->last = ticket;
    queue->weight += weight_of(ticket);
}

static Ticket *pop(Queue *queue) {
    Ticket *ticket = queue->first;
    queue->first = ticket->next;
    queue->count--;
    queue->weight -= weight_of(ticket);
    return ticket;
}

static void free_ticket(Ticket *ticket) {
    free(ticket->snapshot);
    free(ticket);
}

static PyObject *record_in(uint64_t value) { return (PyObject *)(uintptr_t)(value & ~(uint64_t)TOUCHED); }

static PyObject *hand_out(uint64_t *value) {
    *value |= TOUCHED;
    return new_reference(record_in(*value));
}

/* Reading */

static PyObject *read_source(Keeper *self, int64_t number) {
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("_read_linked"))) return NULL;
    OWNED PyObject *key = PyLong_FromLongLong(number);
    if (key && number < self->first_linked) return PyObject_CallFunctionObjArgs(self->read, key, NULL);
    return key ? PyObject_CallMethodObjArgs((PyObject *)self, name, key, NULL) : NULL;
}

/* A new copy of a record as its source gives it. The ticket gets its snapshot. */
static PyObject *read_original(Keeper *self, Ticket *ticket) {
    Ties ties;
    OWNED PyObject *original = read_source(self, ticket->number);
    if (!original) return NULL;
    size_t size = flatten(self, ticket->number, original, &flat_now, &ties) == FLAT ? flat_now.size : 0;
    if (!(ticket->snapshot = malloc(sizeof(Snapshot) + size))) return PyErr_NoMemory();
    *ticket->snapshot =
        (Snapshot){size, size ? RECORD_WEIGHT + size + ties.links * LINK_WEIGHT : UNKNOWN_WEIGHT, ties, false};
    if (size) memcpy(ticket->snapshot->bytes, flat_now.data, size);
    return new_reference(original);
}

/* A new copy of a record. `edit` gets the edit that the copy has. */
static PyObject *load(Keeper *self, Ticket *ticket, Buffer *edit) {
    if (!self->read) return PyErr_Format(PyExc_ValueError, "this keeper has no source");
    Cursor kept = find_edit(&self->log, (uint64_t)ticket->number);
    if (!size_of(kept)) return read_original(self, ticket);
    if (!append(edit, kept.at, size_of(kept))) return PyErr_NoMemory();
    if (edit->data[0] != DIFFERENCE) {
        return PyObject_CallMethod((PyObject *)self, "_unpickle", "y#", edit->data, (Py_ssize_t)edit->size);
    }
    FREED Buffer after = {0};
    OWNED PyObject *original = read_original(self, ticket); /* which holds the records that it links to */
    if (!original) return NULL;
    ticket->snapshot->weight += edit->size;
    if (apply_difference(cursor_on(ticket->snapshot->bytes, ticket->snapshot->size), contents_of(edit), &after)) {
        return unflatten(self, contents_of(&after));
    }
    const char *message = "lightcoco: record %lld was edited, and its source now gives another";
    return after.exhausted ? PyErr_NoMemory() : PyErr_Format(PyExc_RuntimeError, message, (long long)ticket->number);
}

/* Whether no edit can reach it, so that it need not be held. -1 on an error. */
static int is_value(PyObject *record) {
    if (PyDict_CheckExact(record) || PyList_CheckExact(record)) return false;
    if (PyTuple_CheckExact(record)) return !Py_SIZE(record);
    if (PyObject_TypeCheck(record, (PyTypeObject *)vocabulary.enum_type)) return true;
    return PySet_Contains(vocabulary.value_types, (PyObject *)Py_TYPE(record));
}

/* Takes over the ticket's snapshot. An object that a source gives for several numbers is held under the first. */
static bool hold(Keeper *self, Ticket *ticket, PyObject *record) {
    if (map_find(&self->numbers, (uintptr_t)record)) return true;
    Ticket *own = map_reserve(&self->held) && map_reserve(&self->numbers) ? malloc(sizeof *own) : NULL;
    if (!own) return PyErr_NoMemory();
    if (self->held.count > CROWDED) {
        if (open_table(&self->pool, MOST_BUCKETS)) pool_numbers(&self->pool, record, 0);
        PyErr_Clear(); /* without the memory to pool, the record is whole all the same */
    }
    map_put(&self->held, (uint64_t)ticket->number, (uintptr_t)new_reference(record) | TOUCHED);
    map_put(&self->numbers, (uintptr_t)record, (uint64_t)ticket->number);
    *own = *ticket;
    ticket->snapshot = NULL;
    push(&self->young, own);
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
    OWNED PyObject *edit = PyObject_CallMethod((PyObject *)self, "_pickled_edit", "L[O]", (long long)number, record);
    if (!edit) return FAILED;
    if (!PyBytes_Check(edit) || *map_find(&self->held, (uint64_t)number) & TOUCHED || Py_REFCNT(record) != 1)
        return STAYS;
    if (Py_SIZE(edit)) self->edited_keys = ~0UL;
    return forget(self, number, record, cursor_on(PyBytes_AS_STRING(edit), (size_t)Py_SIZE(edit)));
}

static Outcome release(Keeper *self, Ticket *ticket) {
    PyObject *record = record_in(*map_find(&self->held, (uint64_t)ticket->number));
    const Snapshot *snapshot = ticket->snapshot;
    Ties ties;
    Flatness flatness = flatten(self, ticket->number, record, &flat_now, &ties);
    if (flatness == IN_USE) return STAYS;
    if (flatness == FLAT && !snapshot) {
        Py_XDECREF(read_original(self, ticket));
        return ticket->snapshot ? release(self, ticket) : FAILED;
    }
    if (flatness == ODD || !snapshot->size) return release_by_pickle(self, ticket->number, record);

    Cursor before = cursor_on(snapshot->bytes, snapshot->size), after = contents_of(&flat_now);
    if (are_equal(before, after)) return forget(self, ticket->number, record, (Cursor){0});
    /* Reading a record reads all that it links to. So an edit is put away only if its chains are as they were, or gone.
     */
    if (ties.chains && ties.chains != snapshot->ties.chains) return STAYS;
    if (ties.borrowed > snapshot->ties.borrowed + MOST_BORROWED) return STAYS;
    if (!write_difference(before, after, &difference_now)) return STAYS;
    self->edited_keys |= 1;
    for (Py_ssize_t key = 0; key < Py_SIZE(self->watched_keys); key++) {
        if (!have_same_member(before, after, PyTuple_GET_ITEM(self->watched_keys, key)))
            self->edited_keys |= 2UL << key;
    }
    return forget(self, ticket->number, record, contents_of(&difference_now));
}

/* A young record may go round once more, since a record that links to it is younger, and leaves later. */
static Outcome release_first(Keeper *self, Queue *queue, bool may_stay_young) {
    Ticket *ticket = pop(queue);
    Outcome outcome = release(self, ticket);
    if (outcome == GONE) {
        free_ticket(ticket);
    } else if (may_stay_young && ticket->snapshot && !ticket->snapshot->has_had_second_chance) {
        ticket->snapshot->has_had_second_chance = true;
        push(&self->young, ticket);
    } else {
        free(ticket->snapshot); /* or a program that holds every record would hold each twice */
        ticket->snapshot = NULL;
        push(&self->old, ticket);
    }
    return outcome;
}

static void free_spare_memory(Keeper *self, bool is_thorough) {
    if (flat_now.capacity >= LARGE_SCRATCH) free_buffer(&flat_now);
    if (difference_now.capacity >= LARGE_SCRATCH) free_buffer(&difference_now);
    if (is_thorough || self->held.count < CROWDED / 2) close_table(&self->pool);
}

/* A constant amount of work for each read: the oldest of the young records, and now and then some old ones. */
static bool make_room(Keeper *self) {
    if (is_releasing) return true;
    is_releasing = true;
    Outcome outcome = GONE;
    for (size_t most = self->young.count; most && outcome != FAILED; most--) {
        if (self->young.weight <= self->most_young_weight || self->young.count <= FEWEST_YOUNG) break;
        outcome = release_first(self, &self->young, true);
    }
    self->credit += Py_MIN(self->old.count, (size_t)ROUND);
    if (outcome != FAILED && self->credit >= ROUND) {
        self->credit -= ROUND, outcome = GONE;
        for (int most = MOST_OLD_AT_ONCE; most && outcome == GONE && self->old.count; most--) {
            outcome = release_first(self, &self->old, false);
        }
    }
    free_spare_memory(self, false);
    is_releasing = false;
    return outcome != FAILED;
}

PyObject *keeper_record(Keeper *self, int64_t number) {
    if (number < 0) return PyErr_Format(PyExc_IndexError, "a record's number is not negative");
    for (;;) {
        uint64_t *held = map_find(&self->held, (uint64_t)number);
        if (held) return hand_out(held);
        FREED Buffer edit = {0};
        Ticket ticket = {.number = number};
        OWNED PyObject *record = make_room(self) ? load(self, &ticket, &edit) : NULL;
        int needs_no_holding = record ? is_value(record) : -1;
        bool is_current = !map_find(&self->held, (uint64_t)number) &&
                          are_equal(contents_of(&edit), find_edit(&self->log, (uint64_t)number));
        bool has_failed = needs_no_holding < 0 || (is_current && !needs_no_holding && !hold(self, &ticket, record));
        free(ticket.snapshot);
        if (has_failed) return NULL;
        if (is_current) return new_reference(record);
    }
}

/* The methods */

static PyObject *subscript(PyObject *self, PyObject *key) {
    int64_t number = PyNumber_AsSsize_t(key, PyExc_IndexError);
    return number == -1 && PyErr_Occurred() ? NULL : keeper_record((Keeper *)self, number);
}

static PyObject *copy_of(Keeper *self, PyObject *key) {
    FREED Buffer edit = {0};
    Ticket ticket = {.number = PyNumber_AsSsize_t(key, PyExc_IndexError)};
    PyObject *record = PyErr_Occurred() ? NULL : load(self, &ticket, &edit);
    free(ticket.snapshot);
    return record;
}

static PyObject *number_of(Keeper *self, void *record) {
    uint64_t *number = map_find(&self->numbers, (uintptr_t)record);
    return number ? PyLong_FromUnsignedLongLong(*number) : new_reference(Py_None);
}

static PyObject *number_at(Keeper *self, PyObject *id) {
    void *address = PyLong_AsVoidPtr(id);
    return PyErr_Occurred() ? NULL : number_of(self, address);
}

static PyObject *sweep(Keeper *self, PyObject *Py_UNUSED(nothing)) {
    bool was_releasing = is_releasing, ok = true;
    is_releasing = true;
    /* Each round frees the targets of the links that went in the one before. */
    for (size_t before = SIZE_MAX; ok && self->held.count < before;) {
        before = self->held.count;
        size_t old = self->old.count, young = self->young.count;
        while (ok && young-- && self->young.count) ok = release_first(self, &self->young, false) != FAILED;
        while (ok && old-- && self->old.count) ok = release_first(self, &self->old, false) != FAILED;
    }
    is_releasing = was_releasing;
    free_spare_memory(self, true);
    return ok ? new_reference(Py_None) : NULL;
}

static PyObject *get_held(Keeper *self, void *Py_UNUSED(closure)) {
    PyObject *dict = PyDict_New();
    for (size_t at = 0; dict && at < self->held.capacity; at++) {
        Pair *pair = self->held.pairs + at;
        if (!pair->key_plus_one) continue;
        if (!set_new(dict, PyLong_FromUnsignedLongLong(pair->key_plus_one - 1), hand_out(&pair->value))) Py_CLEAR(dict);
    }
    return dict;
}

static PyObject *get_edits(Keeper *self, void *Py_UNUSED(closure)) {
    PyObject *dict = PyDict_New();
    for (uint64_t number = 0; dict && next_edited(&self->log, &number); number++) {
        if (!set_new(dict, PyLong_FromUnsignedLongLong(number), bytes_of(find_edit(&self->log, number))))
            Py_CLEAR(dict);
    }
    return dict;
}

/* All is gathered before the tuples are made, so that it is of one moment. */
static PyObject *_state(Keeper *self, PyObject *Py_UNUSED(nothing)) {
    OWNED PyObject *held = get_held(self, NULL);
    OWNED PyObject *own = held ? bytes_of(contents_of(&self->log.own)) : NULL;
    OWNED PyObject *shared = new_reference(self->log.shared.obj ? self->log.shared.obj : Py_None);
    return own ? Py_BuildValue("O(OOk)", held, shared, own, self->edited_keys) : NULL;
}

static PyObject *_restore(Keeper *self, PyObject *saved) {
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

static PyObject *_share_log(Keeper *self, PyObject *copy) {
    RELEASED Py_buffer spare = {0};
    if (PyObject_GetBuffer(copy, &spare, PyBUF_SIMPLE) < 0) return NULL;
    Py_buffer old = self->log.shared;
    Cursor rest = cursor_on(spare.buf, (size_t)spare.len);
    const uint8_t *start;
    if (!read_bytes(&rest, (size_t)old.len, &start) || (old.len && memcmp(start, old.buf, (size_t)old.len)))
        Py_RETURN_FALSE;
    if (!are_equal(rest, contents_of(&self->log.own))) Py_RETURN_FALSE;
    free_buffer(&self->log.own);
    self->log.outdated_bytes = 0;
    self->log.shared = spare;
    spare = old;
    Py_RETURN_TRUE;
}

static PyObject *_adopt(Keeper *self, PyObject *arguments) {
    long long number;
    PyObject *record;
    if (!PyArg_ParseTuple(arguments, "LO", &number, &record)) return NULL;
    if (number < 0 || !self->read) return PyErr_Format(PyExc_ValueError, "no such record");
    if (!map_find(&self->held, (uint64_t)number) && !hold(self, &(Ticket){.number = number}, record)) return NULL;
    Py_RETURN_NONE;
}

static PyObject *_put_edit(Keeper *self, PyObject *arguments) {
    long long number;
    const char *edit;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "Ly#", &number, &edit, &size)) return NULL;
    self->edited_keys = ~0UL;
    if (number < 0 || !keep_edit(&self->log, (uint64_t)number, cursor_on(edit, (size_t)size))) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyObject *_set_symbols(Keeper *self, PyObject *given) {
    OWNED PyObject *wanted = PySequence_Tuple(given);
    PyObject *symbols = wanted ? PyList_New(0) : NULL;
    if (!symbols) return NULL;
    OWNED PyObject *old = self->symbols; /* dropping it may run Python code, so that comes last */
    self->symbols = symbols;
    map_clear(&self->symbol_places);
    self->linked_keepers.size = 0;
    for (Py_ssize_t place = 0; place < Py_SIZE(wanted); place++) {
        if (!add_symbol(self, PyTuple_GET_ITEM(wanted, place))) return NULL;
    }
    Py_RETURN_NONE;
}

static int initialise(Keeper *self, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    PyObject *read, *keys;
    Py_ssize_t most_young_weight;
    if (!PyArg_ParseTuple(arguments, "OLO!n", &read, &self->first_linked, &PyTuple_Type, &keys, &most_young_weight))
        return -1;
    bool is_valid = vocabulary.array_type && !self->watched_keys && Py_SIZE(keys) < 32;
    for (Py_ssize_t at = 0; is_valid && at < Py_SIZE(keys); at++) {
        is_valid =
            PyUnicode_Check(PyTuple_GET_ITEM(keys, at)) && PyUnicode_IS_COMPACT_ASCII(PyTuple_GET_ITEM(keys, at));
    }
    if (!is_valid) return PyErr_Format(PyExc_ValueError, "a keeper is set up once, with a few ASCII keys"), -1;
    if (!self->symbols && !(self->symbols = PyList_New(0))) return -1;
    self->read = new_reference(read);
    self->watched_keys = new_reference(keys);
    self->most_young_weight = (size_t)most_young_weight;
    return 0;
}

static int traverse(Keeper *self, visitproc visit, void *arg) {
    Py_VISIT(self->read);
    Py_VISIT(self->symbols);
    for (size_t at = 0; at < self->held.capacity; at++) Py_VISIT(record_in(self->held.pairs[at].value));
    return 0;
}

static int clear(Keeper *self) {
    Map held = self->held;
    self->held = (Map){0};
    map_clear(&self->numbers);
    map_clear(&self->symbol_places);
    free_buffer(&self->linked_keepers);
    while (self->young.count) free_ticket(pop(&self->young));
    while (self->old.count) free_ticket(pop(&self->old));
    Py_CLEAR(self->read);
    Py_CLEAR(self->symbols);
    for (size_t at = 0; at < held.capacity; at++) Py_XDECREF(record_in(held.pairs[at].value));
    map_clear(&held);
    return 0;
}

static void deallocate(Keeper *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_CLEAR(self->watched_keys);
    clear_log(&self->log);
    close_table(&self->pool);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {FUNCTION(copy_of, METH_O),
                                FUNCTION(number_at, METH_O),
                                FUNCTION(number_of, METH_O),
                                FUNCTION(sweep, METH_NOARGS),
                                FUNCTION(_adopt, METH_VARARGS),
                                FUNCTION(_put_edit, METH_VARARGS),
                                FUNCTION(_restore, METH_O),
                                FUNCTION(_set_symbols, METH_O),
                                FUNCTION(_share_log, METH_O),
                                FUNCTION(_state, METH_NOARGS),
                                {0}};

static PyGetSetDef properties[] = {{"edits", .get = (getter)get_edits}, {"held", .get = (getter)get_held}, {0}};

static PyMemberDef members[] = {
    {"private_bytes", T_PYSSIZET, offsetof(Keeper, log.own.size), READONLY, NULL},
    {"_edited_keys", T_ULONG, offsetof(Keeper, edited_keys), READONLY, NULL},
    {"_symbols", T_OBJECT_EX, offsetof(Keeper, symbols), READONLY, NULL},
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
    .tp_getset = properties,
    .tp_members = members,
};

static PyObject *set_vocabulary(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Vocabulary given;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!", &PyType_Type, &given.array_type, &PyType_Type, &given.enum_type,
                          &PyTuple_Type, &given.makers, &PySet_Type, &given.value_types)) {
        return NULL;
    }
    Py_INCREF(arguments); /* for good */
    vocabulary = given;
    Py_RETURN_NONE;
}

PyMethodDef keeper_functions[] = {FUNCTION(set_vocabulary, METH_VARARGS), {0}};
