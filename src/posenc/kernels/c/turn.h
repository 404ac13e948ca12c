/* Rotation in one pass over memory. Its plain twin is `turn_plainly` in pairs.py. */

#define AHEAD 1024 /* bytes; asking early lets the arithmetic overlap the wait for memory */

INLINE int64_t bytes_of(Kind kind) { return kind == FLOAT32 ? 4 : 2; }

/* Turns LANES pairs, which lie in two runs of LANES channels that are `gap` bytes apart. */
INLINE void turn_lanes(Kind kind, bool halves, const char *x, char *out, int64_t gap, Floats cos,
                       Floats sin) {
    if (kind == BFLOAT16 && !halves) { /* each word holds one pair */
        Words both = (Words)load(x);
        Floats a = (Floats)(both << 16), b = (Floats)(both & 0xffff0000);
        Words first = round_to_bfloat16(a * cos - b * sin);
        Words second = round_to_bfloat16(a * sin + b * cos);
        store(out, (Floats)(first >> 16 | (second & 0xffff0000)));
        return;
    }
    Floats low = load_as(kind, x), high = load_as(kind, x + gap);
    Floats a = halves ? low : SHUFFLE(low, high, EVEN), b = halves ? high : SHUFFLE(low, high, ODD);
    Floats first = a * cos - b * sin, second = a * sin + b * cos;
    store_as(kind, out, halves ? first : SHUFFLE(first, second, ZIP_LOW));
    store_as(kind, out + gap, halves ? second : SHUFFLE(first, second, ZIP_HIGH));
}

/* Turns the pairs from `done` on, which are too few for a vector, in a padded copy. */
static void turn_rest(const Turn *job, const char *x, char *out, const float *cos, const float *sin,
                      int64_t done) {
    int64_t bytes = bytes_of(job->x.kind), pairs = job->cos.size[3], count = pairs - done;
    int64_t first = (job->halves ? done : 2 * done) * bytes;
    int64_t second = first + (job->halves ? pairs : count) * bytes;
    int64_t gap = (job->halves ? LANES : count) * bytes;
    char channels[8 * LANES] = {0};
    Floats c = {0}, s = {0};
    memcpy(&c, cos + done, count * 4);
    memcpy(&s, sin + done, count * 4);
    memcpy(channels, x + first, count * bytes);
    memcpy(channels + gap, x + second, count * bytes);
    turn_lanes(job->x.kind, job->halves, channels, channels, LANES * bytes, c, job->back ? -s : s);
    memcpy(out + first, channels, count * bytes);
    memcpy(out + second, channels + gap, count * bytes);
}

INLINE void turn_rows(Kind kind, bool halves, bool back, const Turn *job, int64_t begin,
                      int64_t end) {
    const int64_t bytes = bytes_of(kind), pairs = job->cos.size[3], whole = pairs / LANES * LANES;
    const int64_t gap = (halves ? pairs : LANES) * bytes, stride = (halves ? 1 : 2) * bytes;
    const int64_t turned = 2 * pairs * bytes, kept = job->x.size[3] * bytes - turned;
    const int64_t middle = job->x.size[1], inner = job->x.size[2];
    const int64_t x_step = job->x.step[2], out_step = job->out.step[2];
    const int64_t cos_step = job->cos.step[2] / 4, sin_step = job->sin.step[2] / 4;
    int64_t a = begin / inner / middle, b = begin / inner % middle, c = begin % inner;
    while (begin < end) {
        const char *x = row_of(&job->x, a, b, c);
        char *out = row_of(&job->out, a, b, c);
        const float *cos = row_of(&job->cos, a, b, c), *sin = row_of(&job->sin, a, b, c);
        int64_t rows = least(inner - c, end - begin);
        for (begin += rows; rows > 0; rows--) {
            for (int64_t i = 0; i < whole; i += LANES) {
                __builtin_prefetch(x + 2 * i * bytes + AHEAD);
                __builtin_prefetch(out + 2 * i * bytes + AHEAD, 1);
                Floats sines = back ? -load(sin + i) : load(sin + i);
                turn_lanes(kind, halves, x + i * stride, out + i * stride, gap, load(cos + i), sines);
            }
            if (__builtin_expect(whole < pairs, 0)) turn_rest(job, x, out, cos, sin, whole);
            if (__builtin_expect(kept > 0, 0)) memcpy(out + turned, x + turned, kept);
            x += x_step, out += out_step, cos += cos_step, sin += sin_step;
        }
        c = 0;
        if (++b == middle) b = 0, a++;
    }
}

/* Each branch inlines a loop of its own, with no choice left inside it. */
INLINE void turn_kind(Kind kind, const Turn *job, int64_t begin, int64_t end) {
    if (job->halves && job->back) turn_rows(kind, true, true, job, begin, end);
    else if (job->halves) turn_rows(kind, true, false, job, begin, end);
    else if (job->back) turn_rows(kind, false, true, job, begin, end);
    else turn_rows(kind, false, false, job, begin, end);
}

static void turn(int64_t begin, int64_t end, void *context) {
    const Turn *job = context;
    if (job->x.kind == FLOAT32) turn_kind(FLOAT32, job, begin, end);
    else if (job->x.kind == BFLOAT16) turn_kind(BFLOAT16, job, begin, end);
    else turn_kind(FLOAT16, job, begin, end);
}
