/* The table that turns a key into its number. */
#ifndef KEYS_H
#define KEYS_H

#include "packed.h"

/* Every table starts with the keys that the index is derived from, in this order: see INDEXED_KEYS in layout.py. */
enum {
    KEY_ID,
    KEY_IMAGE_ID,
    KEY_VIDEO_ID,
    KEY_CATEGORY_ID,
    KEY_AREA,
    KEY_BBOX,
    KEY_ISCROWD,
    KEY_IGNORE,
    KEY_SEGMENTATION,
    KEY_COUNTS,
    KEY_SIZE,
    KEY_KEYPOINTS,
    KEY_FILE_NAME,
    KEY_WIDTH,
    KEY_HEIGHT,
    KEY_COCO_URL,
    KEY_BEZIER_PTS,
    KEY_REC,
    KEY_LANGUAGE,
    INDEXED_KEYS,
};

enum { KEY_SLOTS = 1024 };

/* How a member starts in the text, as in "id": with its quotes and colon. `size` is 0 if that is too long to hold. */
typedef struct {
    uint64_t words[2], masks[2];
    size_t size;
} Opening;

typedef struct {
    const uint8_t *spellings[SPELLED_KEY];
    size_t sizes[SPELLED_KEY];
    uint8_t slots[KEY_SLOTS]; /* a hash table of key numbers, in which SPELLED_KEY is free */
    Opening openings[SPELLED_KEY + 1];
} Keys;

/* The slot that holds the key, or the free one where it belongs. */
static inline size_t key_slot(const Keys *keys, const uint8_t *spelling, size_t size) {
    size_t slot = size ? size * 131 + spelling[0] * 31u + spelling[size / 2] * 7u + spelling[size - 1] : 0;
    for (;; slot++) {
        int key = keys->slots[slot %= KEY_SLOTS];
        if (key == SPELLED_KEY || (keys->sizes[key] == size && !memcmp(keys->spellings[key], spelling, size))) {
            return slot;
        }
    }
}

static inline uint8_t key_number(const Keys *keys, const uint8_t *spelling, size_t size) {
    return keys->slots[key_slot(keys, spelling, size)];
}

static inline void add_key(Keys *keys, uint8_t key, const uint8_t *spelling, size_t size) {
    keys->spellings[key] = spelling;
    keys->sizes[key] = size;
    keys->slots[key_slot(keys, spelling, size)] = key;
    Opening *opening = keys->openings + key;
    uint8_t *text = (uint8_t *)opening->words;
    if (size + 3 > sizeof opening->words) return;
    text[0] = '"';
    memcpy(text + 1, spelling, size);
    memcpy(text + 1 + size, "\":", 2);
    memset(opening->masks, 0xFF, opening->size = size + 3);
}

/* It reads sixteen bytes. */
static inline bool opens_with(const uint8_t *text, const Opening *opening) {
    uint64_t words[2];
    memcpy(words, text, sizeof words);
    return opening->size && (words[0] & opening->masks[0]) == opening->words[0] &&
           (words[1] & opening->masks[1]) == opening->words[1];
}

#endif
