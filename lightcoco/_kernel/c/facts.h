/* What the index knows about a record. _convert/scan/facts.py defines it; this does the usual cases faster. */
#ifndef FACTS_H
#define FACTS_H

#include "keys.h"

/* Laid out as ROW in layout.py. */
typedef struct {
    int64_t key, check, position, id, category_id;
    double area, bbox[4];
    int32_t size, flags, width, height, visible_keypoints, rec_fill;
    uint8_t iscrowd, pending, padding[6];
} Row;

/* What is left to Python. */
enum { PENDING_NOTHING, PENDING_IDS, PENDING_ALL };

typedef enum { ROLE_NONE, ROLE_ITEMS, ROLE_IMAGES, ROLE_ANNOTATIONS, ROLE_TRACKS } Role;

typedef struct {
    Role role;
    int64_t key_counts[SPELLED_KEY]; /* how many records have each numbered key, unless they are PENDING_ALL */
    Buffer spelled_keys;             /* the other keys of each such record, as a packed object of nulls */
} Indexer;

/* Fill a zeroed row from its packed record. */
void index_record(Indexer *indexer, Cursor record, Row *row);

#endif
