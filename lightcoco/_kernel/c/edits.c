/* The edits of a keeper's records: each as the difference between two flat records, in one log of bytes.
 * Nothing here runs Python code, and reading the log writes to no page, so forked workers keep sharing it. */
#include "keeper.h"

enum { WORD = 8, PAGE = 512, LEAST_WORTH_COMPACTING = 1 << 16 };

static inline uint64_t mixed_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, WORD);
    return mixed(word);
}

static uint32_t checksum(Cursor bytes) { return (uint32_t)hash_of(bytes.at, size_of(bytes)); }

static size_t common_start(const uint8_t *one, const uint8_t *other, size_t most) {
    size_t size = 0;
    while (size + WORD <= most && !memcmp(one + size, other + size, WORD)) size += WORD;
    while (size < most && one[size] == other[size]) size++;
    return size;
}

/* A step is some new bytes, and then a run of the old ones. */
static bool write_step(Buffer *out, Cursor new_bytes, size_t old_start, size_t old_size) {
    if (!reserve(out, 3 * MAX_VARINT + size_of(new_bytes))) return false;
    put_varint(out, size_of(new_bytes));
    put_bytes(out, new_bytes.at, size_of(new_bytes));
    put_varint(out, old_size);
    put_varint(out, old_start);
    return true;
}

/* It looks for each run where the last one would have gone on, and then by a hash. A run that it misses costs only
 * room. */
bool write_difference(Cursor before, Cursor after, Buffer *out) {
    size_t old_size = size_of(before), slots = 64, expected = 0;
    while (slots < old_size / 2) slots *= 2;
    uint32_t sum = checksum(before), *starts = calloc(slots, sizeof *starts);
    out->size = 0;
    bool ok = starts && append(out, &(uint8_t){DIFFERENCE}, 1) && append(out, &sum, sizeof sum);
    for (size_t at = 0; ok && at + WORD <= old_size; at += WORD / 2)
        starts[mixed_word(before.at + at) & (slots - 1)] = (uint32_t)at;

    const uint8_t *unwritten = after.at;
    while (ok && size_of(after) >= WORD) {
        bool goes_on = expected + WORD <= old_size && !memcmp(before.at + expected, after.at, WORD);
        size_t start = goes_on ? expected : starts[mixed_word(after.at) & (slots - 1)];
        size_t size = common_start(before.at + start, after.at, Py_MIN(old_size - start, size_of(after)));
        if (size < WORD) {
            after.at++, expected++;
            continue;
        }
        while (start && after.at > unwritten && before.at[start - 1] == after.at[-1]) start--, after.at--, size++;
        ok = write_step(out, (Cursor){unwritten, after.at}, start, size);
        unwritten = after.at += size;
        expected = start + size;
    }
    free(starts);
    return ok && (unwritten == after.end || write_step(out, (Cursor){unwritten, after.end}, 0, 0));
}

bool apply_difference(Cursor before, Cursor difference, Buffer *out) {
    uint32_t sum = checksum(before);
    const uint8_t *head;
    out->size = 0;
    if (!read_bytes(&difference, 1 + sizeof sum, &head) || memcmp(head + 1, &sum, sizeof sum)) return false;
    while (size_of(difference)) {
        Token new_bytes;
        uint64_t size, start;
        if (!read_string(&difference, &new_bytes) || !read_varint(&difference, &size) ||
            !read_varint(&difference, &start) || start > size_of(before) || size > size_of(before) - start ||
            !append(out, new_bytes.bytes, new_bytes.count) || !append(out, before.at + start, size)) {
            return false;
        }
    }
    return true;
}

static size_t log_size(const EditLog *log) { return (size_t)log->shared.len + log->own.size; }

/* The entry at an offset. Returns its whole size, or 0 if it is cut off. */
static size_t read_entry(const EditLog *log, size_t offset, uint64_t *number, Cursor *edit) {
    size_t shared = (size_t)log->shared.len;
    const uint8_t *first =
        offset < shared ? (const uint8_t *)log->shared.buf + offset : log->own.data + (offset - shared);
    Cursor cursor = {first, first + ((offset < shared ? shared : log_size(log)) - offset)};
    Token bytes;
    if (!read_varint(&cursor, number) || !read_string(&cursor, &bytes)) return 0;
    *edit = (Cursor){bytes.bytes, cursor.at};
    return (size_t)(cursor.at - first);
}

static uint64_t *find_slot(const EditLog *log, uint64_t number) {
    uint64_t *page = number / PAGE < log->page_count ? log->pages[number / PAGE] : NULL;
    return page ? page + number % PAGE : NULL;
}

static uint64_t *make_slot(EditLog *log, uint64_t number) {
    size_t page = number / PAGE;
    if (page >= log->page_count) {
        uint64_t **pages = realloc(log->pages, 2 * (page + 1) * sizeof *pages);
        if (!pages) return NULL;
        for (log->pages = pages; log->page_count < 2 * (page + 1);) pages[log->page_count++] = NULL;
    }
    if (!log->pages[page]) log->pages[page] = calloc(PAGE, sizeof **log->pages);
    return find_slot(log, number);
}

Cursor find_edit(const EditLog *log, uint64_t number) {
    Cursor edit = {0};
    uint64_t *slot = find_slot(log, number);
    if (slot && *slot) read_entry(log, *slot - 1, &number, &edit);
    return edit;
}

bool next_edited(const EditLog *log, uint64_t *number) {
    while (*number / PAGE < log->page_count && !size_of(find_edit(log, *number))) {
        *number += log->pages[*number / PAGE] ? 1 : PAGE - *number % PAGE;
    }
    return *number / PAGE < log->page_count;
}

static bool append_entry(EditLog *log, uint64_t number, Cursor edit) {
    uint64_t *slot = make_slot(log, number), ignored;
    Cursor outdated;
    if (!slot || !reserve(&log->own, 2 * MAX_VARINT + size_of(edit))) return false;
    if (*slot > (size_t)log->shared.len) log->outdated_bytes += read_entry(log, *slot - 1, &ignored, &outdated);
    *slot = log_size(log) + 1;
    put_varint(&log->own, number);
    put_varint(&log->own, size_of(edit));
    if (size_of(edit)) put_bytes(&log->own, edit.at, size_of(edit));
    return true;
}

/* A record that is edited in every epoch leaves an entry behind each time. Those that count move up, in their order. */
static void compact(EditLog *log) {
    size_t shared = (size_t)log->shared.len, kept = 0;
    for (size_t at = 0, size; at < log->own.size; at += size) {
        uint64_t number = 0;
        Cursor edit;
        size = read_entry(log, shared + at, &number, &edit);
        uint64_t *slot = find_slot(log, number);
        if (*slot != shared + at + 1) continue;
        memmove(log->own.data + kept, log->own.data + at, size);
        *slot = shared + kept + 1;
        kept += size;
    }
    log->own.size = kept, log->outdated_bytes = 0;
}

bool keep_edit(EditLog *log, uint64_t number, Cursor edit) {
    if (are_equal(find_edit(log, number), edit)) return true;
    if (!append_entry(log, number, edit)) return false;
    if (log->outdated_bytes > LEAST_WORTH_COMPACTING && 3 * log->outdated_bytes > log->own.size) compact(log);
    return true;
}

bool replay_log(EditLog *log) {
    for (size_t offset = 0, size; offset < log_size(log); offset += size) {
        uint64_t number, *slot;
        Cursor edit;
        if (!(size = read_entry(log, offset, &number, &edit)) || number >> 44 || !(slot = make_slot(log, number)))
            return false;
        *slot = offset + 1;
    }
    return true;
}

void clear_log(EditLog *log) {
    EditLog old = *log;
    *log = (EditLog){0};
    while (old.page_count) free(old.pages[--old.page_count]);
    free(old.pages);
    free(old.own.data);
    PyBuffer_Release(&old.shared);
}
