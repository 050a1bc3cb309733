/* What the index knows about a record. _convert/scan/facts.py defines it; this does the usual cases faster. */
#include "scan.h"

#include <math.h>

/* As in _store/flags.py and _store/traits.py. */
enum {
    NO_ID = 1 << 1,
    ID_NOT_INT = 1 << 2,
    NO_FILE_NAME = 1 << 6,
    NO_SIZE = 1 << 7,
    NO_COCO_URL = 1 << 8,

    NO_CATEGORY = 1 << 5,
    ODD_CROWD = 1 << 8,
    IGNORE = 1 << 9,
    NO_BOX = 1 << 10,
    ODD_BOX = 1 << 12,
    NO_SEGMENTATION = 1 << 13,
    RLE = 1 << 14,
    SOME_BAD_POLYGON = 1 << 15,
    NO_USABLE_POLYGON = 1 << 16,
    BAD_CURVE = 1 << 19,
    BAD_LANGUAGE = 1 << 20,
};

/* A field's first token, and a cursor on what follows it. The functions below return false for an unusual value, and
 * its record is then left to Python. */
typedef struct {
    bool present;
    Token head;
    Cursor rest;
} Field;

static bool is(const Field *field, int tag) { return field->present && field->head.tag == tag; }

static bool is_list(const Token *head) { return head->tag == TAG_LIST || is_numbers(head); }

static bool is_blank(const Field *field) {
    return !field->present || is(field, TAG_NULL) || (is(field, TAG_LIST) && !field->head.count);
}

static bool as_real(const Token *token, double *real) {
    if (token->tag == TAG_INT) {
        *real = (double)token->integer;
        return fabs(*real) < 0x1p53;
    }
    if (token->tag != TAG_DECIMAL && token->tag != TAG_FLOAT32 && token->tag != TAG_FLOAT64) return false;
    *real = token->real;
    return true;
}

static bool as_truth(const Field *field, double *real) {
    *real = is(field, TAG_TRUE);
    return !field->present || is(field, TAG_TRUE) || is(field, TAG_FALSE) || as_real(&field->head, real);
}

/* A list's items must be asked for in order. */
static bool next_real(Field *list, size_t index, double *real) {
    Token token;
    if (list->head.tag == TAG_LIST) return read_token(&list->rest, &token) && as_real(&token, real);
    *real = real_item(&list->head, index);
    return true;
}

static int32_t small_count(double real) {
    return real >= 0 && real <= INT32_MAX && real == floor(real) ? (int32_t)real : -1;
}

static void read_id(const Field *field, int64_t *id, Row *row, int flags_if_absent) {
    if (is(field, TAG_INT)) *id = field->head.integer;
    else if (!field->present && flags_if_absent) row->flags |= flags_if_absent;
    else row->pending = PENDING_IDS;
}

static void read_side(const Field *field, int32_t *side, Row *row) {
    double real;
    *side = field->present && as_real(&field->head, &real) ? small_count(real) : -1;
    if (!field->present) row->flags |= NO_SIZE;
}

static bool read_box(Field *box, Row *row) {
    if (!box->present) {
        row->flags |= NO_BOX | ODD_BOX;
        row->bbox[0] = row->bbox[1] = row->bbox[2] = row->bbox[3] = NAN;
        return true;
    }
    bool usual = is_list(&box->head) && box->head.count == 4;
    for (size_t index = 0; usual && index < 4; index++) usual = next_real(box, index, row->bbox + index);
    return usual;
}

static bool are_counts(const Token *list) {
    if (list->tag != TAG_INTS || list->integer < 0) return false;
    return (uint64_t)list->integer + (1ULL << list->width) <= 1ULL << 32;
}

static bool is_usual_rle(Field *rle) {
    bool is_compressed = false, has_runs = false, has_size = false;
    for (size_t index = 0; index < rle->head.count; index++) {
        Token value;
        int key;
        if (!read_key(&rle->rest, &key, &value) || !read_token(&rle->rest, &value)) return false;
        if (key == KEY_COUNTS) is_compressed = value.tag == TAG_STRING, has_runs = are_counts(&value);
        if (key == KEY_SIZE) has_size = are_counts(&value) && value.count == 2;
        if (!skip_contents(&rle->rest, &value, 2)) return false;
    }
    return is_compressed || (has_runs && has_size);
}

static bool read_segmentation(Field *shape, Row *row) {
    if (is_blank(shape) || is(shape, TAG_OBJECT)) {
        row->flags |= is_blank(shape) ? NO_SEGMENTATION : RLE;
        return is_blank(shape) || is_usual_rle(shape);
    }
    if (!is(shape, TAG_LIST)) return false;
    size_t usable = 0;
    for (size_t index = 0; index < shape->head.count; index++) {
        Token polygon;
        if (!read_token(&shape->rest, &polygon) || !is_list(&polygon)) return false;
        usable += polygon.count >= 6 && polygon.count % 2 == 0;
        if (!skip_contents(&shape->rest, &polygon, 2)) return false;
    }
    row->flags |= (usable < shape->head.count ? SOME_BAD_POLYGON : 0) | (usable ? 0 : NO_USABLE_POLYGON);
    return true;
}

static bool read_keypoints(Field *points, Row *row) {
    if (is_blank(points)) return true;
    if (!is_list(&points->head)) return false;
    for (size_t index = 0; index < points->head.count; index++) {
        double real;
        if (index % 3 != 2 && is_numbers(&points->head)) continue;
        if (!next_real(points, index, &real)) return false;
        row->visible_keypoints += index % 3 == 2 && real > 0;
    }
    return true;
}

static bool read_curve(Field *curve, Row *row) {
    if (!curve->present || !is_list(&curve->head) || curve->head.count != 16) {
        row->flags |= BAD_CURVE;
        return true;
    }
    double real;
    for (size_t index = 0; !is_numbers(&curve->head) && index < 16; index++) {
        if (!next_real(curve, index, &real)) return false;
    }
    return true;
}

static bool read_rec(const Field *rec, Row *row) {
    row->rec_fill = -1;
    if (is_blank(rec) || is(rec, TAG_STRING)) return true;
    if (!is_numbers(&rec->head)) return false;
    for (size_t index = 0; index < rec->head.count; index++) {
        if (scaled_item(&rec->head, index) != rec->head.integer) return true;
    }
    row->rec_fill = small_count(real_item(&rec->head, 0));
    return true;
}

static bool read_language(const Field *language, Row *row) {
    static const char *names[] = {"", "Arabic", "Bangla", "Chinese", "Hindi", "Japanese", "Korean", "Latin", "Symbols"};
    if (!is(language, TAG_STRING)) return is_blank(language);
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
        size_t size = strlen(names[index]);
        if (language->head.count == size && !memcmp(language->head.bytes, names[index], size)) return true;
    }
    row->flags |= BAD_LANGUAGE;
    return true;
}

static void index_image(Field *fields, Row *row) {
    const Field *url = fields + KEY_COCO_URL;
    read_id(fields + KEY_ID, &row->key, row, 0);
    read_side(fields + KEY_WIDTH, &row->width, row);
    read_side(fields + KEY_HEIGHT, &row->height, row);
    if (!is(fields + KEY_FILE_NAME, TAG_STRING)) row->flags |= NO_FILE_NAME;
    if (!is(url, TAG_STRING) || !memchr(url->head.bytes, '/', url->head.count)) row->flags |= NO_COCO_URL;
}

static bool index_annotation(Field *fields, int owner, Row *row) {
    double crowd, ignore;
    read_id(fields + owner, &row->key, row, 0);
    read_id(fields + KEY_ID, &row->id, row, NO_ID | ID_NOT_INT);
    read_id(fields + KEY_CATEGORY_ID, &row->category_id, row, NO_CATEGORY);
    if (!as_truth(fields + KEY_ISCROWD, &crowd) || !as_truth(fields + KEY_IGNORE, &ignore)) return false;
    row->iscrowd = crowd != 0;
    if (!fields[KEY_ISCROWD].present || (crowd != 0 && crowd != 1)) row->flags |= ODD_CROWD;
    if (ignore != 0) row->flags |= IGNORE;
    row->area = NAN;
    return (is_blank(fields + KEY_AREA) || as_real(&fields[KEY_AREA].head, &row->area)) &&
           read_box(fields + KEY_BBOX, row) && read_segmentation(fields + KEY_SEGMENTATION, row) &&
           read_keypoints(fields + KEY_KEYPOINTS, row) && read_curve(fields + KEY_BEZIER_PTS, row) &&
           read_rec(fields + KEY_REC, row) && read_language(fields + KEY_LANGUAGE, row);
}

/* Find the indexed fields, and list the keys. As in Python, the last of a repeated key counts. */
static bool read_fields(Cursor record, Field *fields, uint64_t *numbered, Buffer *spelled) {
    Token head, spelling, other;
    size_t object_at = spelled->size;
    if (!read_token(&record, &head) || head.tag != TAG_OBJECT) return false;
    for (size_t index = 0; index < head.count; index++) {
        const uint8_t *key_at = record.at;
        int key;
        if (!read_key(&record, &key, &spelling)) return false;
        if (key != SPELLED_KEY) {
            numbered[key / 64] |= 1ULL << key % 64;
        } else {
            if (spelled->size == object_at && !append(spelled, (uint8_t[]){TAG_OBJECT, 0}, 2)) return false;
            if (++spelled->data[object_at + 1] == 128) return false; /* past what one byte counts */
            if (!append(spelled, key_at, (size_t)(record.at - key_at))) return false;
            if (!append(spelled, (uint8_t[]){TAG_NULL}, 1)) return false;
        }
        Token *value = key < INDEXED_KEYS ? &fields[key].head : &other;
        if (!read_token(&record, value)) return false;
        if (key < INDEXED_KEYS) fields[key].present = true, fields[key].rest.at = record.at;
        if (!skip_contents(&record, value, 1)) return false;
    }
    return true;
}

void index_record(Indexer *indexer, Cursor record, Row *row) {
    Field fields[INDEXED_KEYS];
    uint64_t numbered[4] = {0};
    size_t spelled_before = indexer->spelled_keys.size;
    for (int key = 0; key < INDEXED_KEYS; key++) fields[key].present = false, fields[key].rest.end = record.end;

    bool usual = read_fields(record, fields, numbered, &indexer->spelled_keys);
    if (usual && indexer->role == ROLE_IMAGES) index_image(fields, row);
    if (usual && indexer->role == ROLE_ANNOTATIONS) usual = index_annotation(fields, KEY_IMAGE_ID, row);
    if (usual && indexer->role == ROLE_TRACKS) usual = index_annotation(fields, KEY_VIDEO_ID, row);
    if (!usual) {
        row->pending = PENDING_ALL;
        indexer->spelled_keys.size = spelled_before;
        return;
    }
    for (int word = 0; word < 4; word++) {
        for (uint64_t bits = numbered[word]; bits; bits &= bits - 1)
            indexer->key_counts[64 * word + __builtin_ctzll(bits)]++;
    }
}
