/* Packing a list of short numbers, eight at a time. Polygons, boxes and keypoints are nearly always such lists, and
 * they are most of a file. Any other list, and any other processor, gets the same bytes from numbers.c. */
#include "numbers.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))

enum {
    MOST_NUMBERS = 2048,
    SPARE = 64,         /* the loops run past the last number */
    BLOCK = 64,         /* bytes of text that are classified at once */
    WORDS_AT_ONCE = 10, /* about as many numbers as a block holds */
    NO_POINT = 8,       /* the decimal places that read_words gives for an integer */
};

typedef __m256i Vector;

bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

AVX2 static inline Vector load(const void *at) { return _mm256_loadu_si256(at); }

AVX2 static inline Vector equal_bytes(Vector bytes, char value) {
    return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(value));
}

/* Marks the bytes from "." to "9". The "/" among them is refused later, as a digit that is out of range. */
AVX2 static inline Vector numeric_bytes(Vector bytes) {
    return _mm256_cmpgt_epi8(_mm256_add_epi8(bytes, _mm256_set1_epi8(127 - '9')), _mm256_set1_epi8(126 - '9' + '.'));
}

AVX2 static inline uint64_t bits_of(Vector low, Vector high) {
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)(uint32_t)_mm256_movemask_epi8(high) << 32;
}

/* Copy the eight bytes that end each number into `words`, and move `text` to the closing bracket. Returns their count,
 * or 0 unless the list holds only numeric bytes, a comma right after each number but the last, and spaces. */
AVX2 static size_t find_numbers(const uint8_t **text, const uint8_t *end, uint64_t *words) {
    uint64_t carry = 0;
    size_t count = 0;
    for (const uint8_t *at = *text; end - at >= BLOCK + 8 && count < MOST_NUMBERS; at += BLOCK) {
        Vector low = load(at), high = load(at + 32);
        uint64_t numeric = bits_of(numeric_bytes(low), numeric_bytes(high));
        uint64_t commas = bits_of(equal_bytes(low, ','), equal_bytes(high, ','));
        uint64_t others = ~(numeric | commas | bits_of(equal_bytes(low, ' '), equal_bytes(high, ' ')));
        uint64_t closer = _blsi_u64(others), up_to_closer = _blsmsk_u64(others);
        uint64_t ends = ~numeric & (numeric << 1 | carry) & up_to_closer;
        if (ends != ((commas & up_to_closer) | closer)) return 0;
        carry = numeric >> 63;

        /* Copying some words too many costs less than a loop whose length cannot be predicted. */
        uint64_t *word = words + count;
        count += (size_t)__builtin_popcountll(ends);
        do {
            for (int index = 0; index < WORDS_AT_ONCE; index++, ends = _blsr_u64(ends)) {
                memcpy(word++, at + _tzcnt_u64(ends) - 8, 8);
            }
        } while (ends);
        if (closer) return *(*text = at + _tzcnt_u64(closer)) == ']' ? count : 0;
    }
    return 0;
}

/* In each 64-bit lane, marks the bytes below the first marked one; all, if none is marked. */
AVX2 static inline Vector below_first(Vector marks) { return ~marks & _mm256_add_epi64(marks, _mm256_set1_epi64x(-1)); }

/* Read four words, a lane each. The result has each number's digits, without the point, as two groups of four.
 * The top bit of a byte of `faults` is set if a number is invalid, or longer than seven bytes. */
AVX2 static inline Vector read_words(const uint64_t *words, Vector *places, Vector *faults) {
    const Vector reverse = _mm256_broadcastsi128_si256(_mm_set_epi64x(0x08090A0B0C0D0E0F, 0x0001020304050607));
    Vector text = _mm256_shuffle_epi8(load(words), reverse); /* a number's last byte is now the lowest */
    Vector own = below_first(~numeric_bytes(text)), first = own & ~_mm256_srli_epi64(own, 8);
    text &= own;
    Vector points = equal_bytes(text, '.'), fraction = below_first(points);
    Vector digits = _mm256_sub_epi8(text, own & _mm256_set1_epi8('0'));
    digits = (digits & fraction) | (_mm256_srli_epi64(digits, 8) & ~fraction);

    Vector outer_point = points & (first | _mm256_set1_epi64x(0xFF));
    Vector leading_zero = first & equal_bytes(text, '0') & _mm256_slli_epi64(own & ~points, 8);
    Vector too_long = _mm256_srli_epi64(own, 56);
    *faults |= outer_point | leading_zero | too_long | digits; /* a second point is a negative digit */

    /* As in read_number, "12.0" needs no place. A comparison that holds gives -1. */
    Vector last_two = text & _mm256_set1_epi64x(0xFFFF);
    Vector ends_in_point_zero = _mm256_cmpeq_epi64(last_two, _mm256_set1_epi64x('.' << 8 | '0'));
    digits = _mm256_srlv_epi64(digits, ends_in_point_zero & _mm256_set1_epi64x(8));
    Vector fraction_size = _mm256_sad_epu8(fraction & _mm256_set1_epi8(1), _mm256_setzero_si256());
    *places = _mm256_add_epi64(fraction_size, ends_in_point_zero);
    Vector pairs = _mm256_maddubs_epi16(digits, _mm256_set1_epi16(10 << 8 | 1));
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32(100 << 16 | 1));
}

/* Join the two groups of each 64-bit lane of both vectors, into eight 32-bit lanes. */
AVX2 static inline Vector join_groups(Vector low, Vector high) {
    Vector joined = _mm256_madd_epi16(_mm256_packus_epi32(low, high), _mm256_set1_epi32(10000 << 16 | 1));
    return _mm256_permute4x64_epi64(joined, _MM_SHUFFLE(3, 1, 2, 0));
}

AVX2 static inline int32_t greatest_of(Vector lanes) {
    __m128i half = _mm_max_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
    return _mm_cvtsi128_si32(_mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(2, 3, 0, 1))));
}

AVX2 const uint8_t *pack_short_numbers(Buffer *out, const uint8_t *text, const uint8_t *end) {
    enum { GROUPS = (MOST_NUMBERS + SPARE) / 8 };
    uint64_t words[8 * GROUPS];
    size_t count = find_numbers(&text, end, words), groups = (count + 7) / 8;
    if (!count) return NULL;
    for (size_t index = 0; index < 8; index++) words[count + index] = words[0]; /* which changes no extreme */

    Vector values[GROUPS], places[GROUPS], faults = _mm256_setzero_si256(), most_places = faults;
    uint8_t int_mask[GROUPS], any_int = 0, all_int = 0xFF;
    for (size_t group = 0; group < groups; group++) {
        Vector low_places, high_places;
        Vector low = read_words(words + 8 * group, &low_places, &faults);
        values[group] = join_groups(low, read_words(words + 8 * group + 4, &high_places, &faults));
        if (_mm256_movemask_epi8(faults)) return NULL;
        Vector own_places = join_groups(low_places, high_places);
        Vector is_int = _mm256_cmpeq_epi32(own_places, _mm256_set1_epi32(NO_POINT));
        most_places = _mm256_max_epi32(most_places, places[group] = own_places & ~is_int);
        int_mask[group] = (uint8_t)_mm256_movemask_ps(_mm256_castsi256_ps(is_int));
        any_int |= int_mask[group];
        all_int &= int_mask[group];
    }

    /* Bring all to one scale. Below 2^28, two of them fit the widest field that put_bits takes. */
    const Vector powers = _mm256_setr_epi32(1, 10, 100, 1000, 10000, 100000, 0, 0);
    const Vector limits = _mm256_setr_epi32(268435455, 26843545, 2684354, 268435, 26843, 2684, 0, 0);
    int list_places = greatest_of(most_places);
    Vector least = _mm256_set1_epi32(INT32_MAX), greatest = _mm256_setzero_si256();
    for (size_t group = 0; group < groups; group++) {
        Vector lacking = _mm256_sub_epi32(_mm256_set1_epi32(list_places), places[group]);
        faults |= _mm256_cmpgt_epi32(values[group], _mm256_permutevar8x32_epi32(limits, lacking));
        values[group] = _mm256_mullo_epi32(values[group], _mm256_permutevar8x32_epi32(powers, lacking));
        least = _mm256_min_epi32(least, values[group]);
        greatest = _mm256_max_epi32(greatest, values[group]);
    }
    if (_mm256_movemask_epi8(faults) || !reserve(out, 8 * count + 4 * MAX_VARINT)) return NULL;

    int32_t base = ~greatest_of(~least);
    int tag = all_int == 0xFF ? TAG_INTS : any_int ? TAG_MIXED : TAG_DECIMALS;
    int width = put_numbers_head(out, tag, count, list_places, base, greatest_of(greatest));
    if (tag == TAG_MIXED) {
        int_mask[groups - 1] &= 0xFF >> (8 * groups - count);
        put_bytes(out, int_mask, groups);
    }
    for (size_t group = 0; group < groups; group++) {
        Vector above = _mm256_sub_epi32(values[group], _mm256_set1_epi32(base));
        Vector second = _mm256_sll_epi64(_mm256_srli_epi64(above, 32), _mm_cvtsi32_si128(width));
        _mm256_storeu_si256((Vector *)words + group, (above & _mm256_set1_epi64x(UINT32_MAX)) | second);
    }
    if (count % 2) words[count / 2] &= (1ULL << width) - 1;
    BitWriter writer = {.at = out->data + out->size};
    for (size_t pair = 0; 2 * pair < count; pair++) put_bits(&writer, words[pair], 2 * width);
    out->size += (count * (size_t)width + 7) / 8;
    return text;
}

#else

bool has_avx2(void) { return false; }

const uint8_t *pack_short_numbers(Buffer *out, const uint8_t *text, const uint8_t *end) {
    (void)out, (void)text, (void)end;
    return NULL;
}

#endif
