/* Rotation of bfloat16 in AVX2, 16 pairs at a time. Rounding is most of the work, and it takes
   half the instructions on 16-bit lanes. */

/* From the upper and the lower halves of 16 floats, the nearest bfloat16s, ties to even. */
INLINE void store_rounded(char *to, __m256i upper, __m256i lower) {
    __m256i even = ~upper & _mm256_set1_epi16(1);
    __m256i minus_one = _mm256_cmpgt_epi16(_mm256_setzero_si256(), _mm256_subs_epu16(lower, even));
    store(to, (Floats)_mm256_sub_epi16(upper, minus_one));
}

/* Channels 0-3 and 8-11 of 16, and then 4-7 and 12-15: the order that AVX2 unpacks them in. */
INLINE Floats load_unpacked(const float *table, int part) {
    __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(table + 4 * part));
    return _mm256_insertf128_ps(low, _mm_loadu_ps(table + 4 * part + 8), 1);
}

INLINE Floats unpack(__m256i x, int part) {
    __m256i zero = _mm256_setzero_si256();
    return (Floats)(part ? _mm256_unpackhi_epi16(zero, x) : _mm256_unpacklo_epi16(zero, x));
}

INLINE void store_unpacked(char *to, const Floats parts[2]) {
    const __m256i lower_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    __m256i a = _mm256_shuffle_epi8((__m256i)parts[0], lower_first);
    __m256i b = _mm256_shuffle_epi8((__m256i)parts[1], lower_first);
    store_rounded(to, _mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(a, b));
}

INLINE void rotate_16_pairs(bool halves, bool back, const char *x, char *out, int64_t gap,
                            const float *cos, const float *sin) {
    __m256i runs[2] = {(__m256i)load(x), (__m256i)load(x + (halves ? gap : 32))};
    Floats first[2], second[2];
    for (int i = 0; i < 2; i++) {
        Floats a = halves ? unpack(runs[0], i) : (Floats)((Words)runs[i] << 16);
        Floats b = halves ? unpack(runs[1], i) : (Floats)((Words)runs[i] & 0xffff0000);
        Floats c = halves ? load_unpacked(cos, i) : load(cos + 8 * i);
        Floats s = halves ? load_unpacked(sin, i) : load(sin + 8 * i);
        first[i] = back ? a * c + b * s : a * c - b * s;
        second[i] = back ? b * c - a * s : a * s + b * c;
    }
    if (halves) {
        store_unpacked(out, first);
        store_unpacked(out + gap, second);
    } else {
        for (int i = 0; i < 2; i++) {
            __m256i a = (__m256i)first[i], b = (__m256i)second[i];
            store_rounded(out + 32 * i, _mm256_blend_epi16(_mm256_srli_si256(a, 2), b, 0xaa),
                          _mm256_blend_epi16(a, _mm256_slli_si256(b, 2), 0xaa));
        }
    }
}
