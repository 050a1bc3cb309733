#include "scan.h"

/* Index the record that has just been packed, from `packed_at` on. */
static bool keep_record(Scan *scan, const int64_t span[2], size_t packed_at) {
    Buffer *out = &scan->packer.out;
    size_t text_size = (size_t)(span[1] - span[0]);
    if (scan->packer.is_odd) {
        out->size = packed_at;
        if (!reserve(out, 1 + MAX_VARINT + text_size)) return false;
        put_byte(out, TAG_TEXT);
        put_varint(out, text_size);
        put_bytes(out, scan->packer.start + span[0], text_size);
    }
    Row row = {.size = (int32_t)(out->size - packed_at)};
    index_record(&scan->indexer, (Cursor){out->data + packed_at, out->data + out->size}, &row);
    return append(&scan->rows, &row, sizeof row);
}

Ending scan_elements(Scan *scan, size_t stop, bool in_array, bool is_last_text) {
    Packer *packer = &scan->packer;
    while (true) {
        packer->at = skip_space(packer->at);
        scan->next = (size_t)(packer->at - packer->start);
        if (scan->spans.size && scan->next >= stop) return ENDING_MORE;

        size_t packed_at = packer->out.size;
        packer->is_odd = false;
        bool is_whole = pack_value(packer, 0), closes = false;
        int64_t span[2] = {(int64_t)scan->next, packer->at - packer->start};
        if (is_whole) {
            /* Only what follows a value shows that the text did not cut it short. */
            packer->at = skip_space(packer->at);
            closes = in_array ? *packer->at == ']' : packer->at == packer->end;
            is_whole = in_array ? closes || *packer->at == ',' : !closes || is_last_text;
        }
        if (!is_whole || scan->indexer.role == ROLE_NONE) packer->out.size = packed_at;
        if (!is_whole) return packer->is_too_deep ? ENDING_TOO_DEEP : ENDING_STUCK;
        if (scan->indexer.role != ROLE_NONE && !keep_record(scan, span, packed_at)) return ENDING_STUCK;
        if (!append(&scan->spans, span, sizeof span)) return ENDING_STUCK;
        packer->at += in_array;
        if (closes) break;
    }
    scan->next = (size_t)(packer->at - packer->start);
    return ENDING_CLOSED;
}
