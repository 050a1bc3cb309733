/* The edits of a keeper's records: each as the difference between two flat records, in one log of bytes.
 * Nothing here runs Python code, and reading the log writes to no page, so forked workers keep sharing it. */
#ifndef EDITS_H
#define EDITS_H

#include "flat.h"

enum { DIFFERENCE = 0 }; /* the first byte of one. Any other edit is a pickle of the whole record */

/* Fill `out` with what turns `before` into `after`. */
bool write_difference(Cursor before, Cursor after, Buffer *out);

/* Fill `out` with the `after`. False also if `before` is not what the difference was made from. */
bool apply_difference(Cursor before, Cursor difference, Buffer *out);

/* An entry is a record's number, a size, and that many bytes. A record's last entry counts, and an empty one undoes. */
typedef struct {
    Py_buffer shared; /* the start of the log, once it has been moved to a file */
    Buffer own;       /* the rest */
    uint64_t **pages; /* by a record's number, one more than the offset of its entry */
    size_t page_count, outdated_bytes;
} EditLog;

/* Empty if there is none. It is valid until the log changes. */
Cursor find_edit(const EditLog *log, uint64_t number);

bool keep_edit(EditLog *log, uint64_t number, Cursor edit);

/* Step to the next record from `*number` on that has an edit. */
bool next_edited(const EditLog *log, uint64_t *number);

/* Index the entries of `shared` and `own`, in a log that has no pages yet. */
bool replay_log(EditLog *log);

void clear_log(EditLog *log);

#endif
