/* Scanning a stretch of an array, or of values that follow one another, into packed records and index rows. */
#ifndef SCAN_H
#define SCAN_H

#include "facts.h"
#include "pack.h"

/* As Ending in layout.py. */
typedef enum { ENDING_MORE, ENDING_CLOSED, ENDING_STUCK, ENDING_TOO_DEEP } Ending;

typedef struct {
    Packer packer;
    Indexer indexer;
    Buffer spans, rows;
    size_t next; /* where the first element that was not taken starts, or where the array ends */
} Scan;

/* Take the element at `packer.at`, and those that start before `stop`. */
Ending scan_elements(Scan *scan, size_t stop, bool in_array, bool is_last_text);

#endif
