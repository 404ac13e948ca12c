/* A thread's place in attention, its memory, and the copies into and out of that. */

#define PANEL (2 * LANES)
#define TILE 96
#define APART static __attribute__((noinline))

/* One thread's place in the work, and its memory. */
typedef struct {
    const Attention *job;
    int64_t row, head, first, queries; /* the group */
    int64_t key, keys;                 /* the tile */
    int64_t width, v_width;            /* of the heads, padded to whole vectors */
    float margin;
    float *q, *out, *d_q;                 /* the group by panels: channel, then query */
    float *q_rows, *d_out_rows;           /* the group: query, then channel */
    float *top, *total, *bound, *overlap; /* a number for each query */
    float *k, *v, *d_k, *d_v;             /* the tile: key, then channel */
    float *scores, *d_scores, *slopes;    /* a tile against a panel: key, then query */
    float *spare;                         /* a row on its way to or from a panel */
} Desk;

/* Gives the memory to free afterwards, or NULL if there is none. */
static void *set_up(Desk *d, Attention *job) {
    d->job = job;
    d->width = pieces(job->q.size[3], LANES) * LANES;
    d->v_width = pieces(job->v.size[3], LANES) * LANES;
    /* All the keys that are skipped weigh less than 2^-26 together, a quarter of a rounding. */
    d->margin = logf(job->k.size[2]) + 26 * logf(2);
    int64_t widest = d->width > d->v_width ? d->width : d->v_width;
    int64_t group = least(QUERIES_A_GROUP, pieces(job->q.size[2], PANEL) * PANEL);
    int64_t size = group * (5 * widest + 4) + TILE * (4 * widest + 3 * PANEL) + widest;
    void *memory = malloc(size * 4 + 64);
    if (!memory) {
        __atomic_store_n(&job->out_of_memory, true, __ATOMIC_RELAXED);
        return NULL;
    }
    float *next = (float *)(((uintptr_t)memory + 63) & ~(uintptr_t)63);
    float **of_group[] = {&d->q, &d->out, &d->d_q, &d->q_rows, &d->d_out_rows};
    float **of_query[] = {&d->top, &d->total, &d->bound, &d->overlap};
    float **of_tile[] = {&d->k, &d->v, &d->d_k, &d->d_v};
    for (int i = 0; i < 5; i++, next += group * widest) *of_group[i] = next;
    for (int i = 0; i < 4; i++, next += group) *of_query[i] = next;
    for (int i = 0; i < 4; i++, next += TILE * widest) *of_tile[i] = next;
    d->scores = next, d->d_scores = next + TILE * PANEL, d->slopes = next + 2 * TILE * PANEL;
    d->spare = memset(next + 3 * TILE * PANEL, 0, widest * 4);
    return memory;
}

INLINE float *of_query(const Desk *d, const View *x, int64_t query) {
    return row_of(x, d->row, d->head, d->first + query);
}

INLINE float *in_panels(float *group, int64_t query, int64_t channels) {
    return group + query / PANEL * PANEL * channels + query % PANEL;
}

INLINE int64_t padded_queries(const Desk *d) { return pieces(d->queries, PANEL) * PANEL; }

static void read_panels(const Desk *d, const View *x, float gain, float *to) {
    int64_t channels = x->size[3];
    memset(in_panels(to, padded_queries(d) - PANEL, channels), 0, PANEL * channels * 4);
    for (int64_t i = 0; i < d->queries; i++) {
        const float *from = of_query(d, x, i);
        if (x->kind != FLOAT32)
            read_row(x->kind, (char *)from, channels, d->spare), from = d->spare;
        float *lane = in_panels(to, i, channels);
        for (int64_t c = 0; c < channels; c++) lane[c * PANEL] = from[c] * gain;
    }
}

INLINE void write_query(const Desk *d, float *group, int64_t query, float gain, const View *x) {
    const float *lane = in_panels(group, query, x->size[3]);
    float *row = of_query(d, x, query), *to = x->kind == FLOAT32 ? row : d->spare;
    for (int64_t c = 0; c < x->size[3]; c++) to[c] = lane[c * PANEL] * gain;
    if (to != row) write_row(x->kind, to, x->size[3], (char *)row);
}

static void read_rows(const View *x, const char *from, int64_t rows, float *to) {
    int64_t channels = x->size[3], width = pieces(channels, LANES) * LANES, step = x->step[2];
    for (; rows > 0; rows--, from += step, to += width) read_row(x->kind, from, channels, to);
}

static void add_tile(const Desk *d, const float *from, int64_t width, float gain, const View *x) {
    for (int64_t j = 0; j < d->keys; j++, from += width) {
        float *to = row_of(x, d->row, d->head, d->key + j);
        int64_t c = 0, channels = x->size[3];
        for (; c + LANES <= channels; c += LANES)
            store(to + c, load(to + c) + load(from + c) * gain);
        for (; c < channels; c++) to[c] += from[c] * gain;
    }
}

static void read_group(Desk *d, int64_t first) {
    const Attention *job = d->job;
    d->first = first;
    d->queries = least(QUERIES_A_GROUP, job->q.size[2] - first);
    read_panels(d, &job->q, job->scale, d->q);
    for (int64_t i = 0; job->bounds.data && i < d->queries; i++)
        d->bound[i] = *of_query(d, &job->bounds, i);
}

static void read_tile(const Desk *d) {
    const Attention *job = d->job;
    int64_t head = d->head / (job->q.size[1] / job->k.size[1]);
    read_rows(&job->k, row_of(&job->k, d->row, head, d->key), d->keys, d->k);
    read_rows(&job->v, row_of(&job->v, d->row, head, d->key), d->keys, d->v);
}

/* The queries are the last of the tokens that the keys stand for. */
INLINE int64_t token_of(const Desk *d, int64_t query) {
    return d->first + query + d->job->k.size[2] - d->job->q.size[2];
}
