/* Attention in linear memory, with a running softmax (Dao et al. 2022, "FlashAttention").

   A panel of queries lies across the lanes of two vectors, so softmax never sums across lanes and
   a narrow head wastes none. A group of panels meets one tile of keys at a time. Each result is
   summed by one thread in a fixed order. The plain twin is `attention_steps` in attend.py. */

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
    float *scores, *d_scores;             /* a tile against a panel: key, then query */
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
    int64_t size = group * (5 * widest + 4) + TILE * (4 * widest + 2 * PANEL);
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
    d->scores = next, d->d_scores = next + TILE * PANEL;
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
        float *lane = in_panels(to, i, channels);
        for (int64_t c = 0; c < channels; c++) lane[c * PANEL] = from[c] * gain;
    }
}

INLINE void write_query(const Desk *d, float *group, int64_t query, float gain, const View *x) {
    const float *lane = in_panels(group, query, x->size[3]);
    float *to = of_query(d, x, query);
    for (int64_t c = 0; c < x->size[3]; c++) to[c] = lane[c * PANEL] * gain;
}

static void read_rows(const View *x, const char *from, int64_t rows, float *to) {
    int64_t channels = x->size[3], width = pieces(channels, LANES) * LANES, step = x->step[2];
    for (; rows > 0; rows--, from += step, to += width) {
        int64_t c = 0;
        for (; c + LANES <= channels; c += LANES) store(to + c, load(from + 4 * c));
        for (; c < width; c++) to[c] = c < channels ? ((const float *)from)[c] : 0;
    }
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

/* Moves to the group's n-th tile: its own first, then back to the start, then on to the end. That
   finds the largest scores early. False when there are no more. */
static bool find_tile(Desk *d, int64_t n) {
    int64_t keys = d->job->k.size[2], last = token_of(d, d->queries - 1);
    int64_t own = last < 0 ? -1 : last / TILE;
    if (n > own && d->job->causal) return false;
    d->key = (n <= own ? own - n : n) * TILE;
    d->keys = least(TILE, keys - d->key);
    return d->key < keys;
}

/* The bias, or its gradient, of the tile's first key and the panel that starts at `query`. */
INLINE float *bias_at(const Desk *d, const View *bias, int64_t query) {
    if (!d->job->strip) return (float *)row_of(bias, d->row, d->head, d->key) + d->first + query;
    return (float *)row_of(bias, d->row, d->head, 0) + d->first + query - d->key +
           d->job->k.size[2] - 1;
}

INLINE int64_t bias_step(const Desk *d, const View *bias) {
    return d->job->strip ? -1 : bias->step[2] / 4;
}

/* How many of the tile's keys the panel must meet: none, if all are hidden or weigh nothing. */
static int64_t keys_to_meet(const Desk *d, int64_t query) {
    const Attention *job = d->job;
    int64_t queries = least(PANEL, d->queries - query), keys = d->keys;
    if (job->causal) keys = least(keys, token_of(d, query + queries) - d->key);
    if (keys <= 0) return 0;
    if (!job->bounds.data) return keys;
    float floor = INFINITY;
    for (int64_t i = query; i < query + queries; i++) {
        float room = d->top[i] - d->bound[i] - d->margin;
        if (isnan(room)) return keys;
        if (room < floor) floor = room;
    }
    const float *bias = bias_at(d, &job->bias, query);
    for (int64_t i = 1 - keys; i < queries; i++)
        if (!(bias[i] < floor)) return keys;
    return 0;
}

static void hide(const Desk *d, int64_t query, int64_t keys) {
    const Attention *job = d->job;
    const Floats hidden = splat(-INFINITY);
    int64_t token = token_of(d, query);
    if (job->causal)
        for (int64_t j = token < d->key ? 0 : token - d->key + 1; j < keys; j++)
            for (int lane = 0; lane < PANEL; lane += LANES) {
                float *at = d->scores + j * PANEL + lane;
                Ints before = (Ints){EACH(SAME)} < (int32_t)(d->key + j - token - lane);
                store(at, choose(before, hidden, load(at)));
            }
    if (job->mask.data) {
        const char *real = (char *)row_of(&job->mask, 0, 0, d->row) + d->key;
        for (int64_t j = 0; j < keys; j++)
            for (int lane = 0; !real[j] && lane < PANEL; lane += LANES)
                store(d->scores + j * PANEL + lane, hidden);
    }
    if (job->segments.data) {
        const int64_t *documents = row_of(&job->segments, 0, 0, d->row);
        const int64_t *of_keys = documents + d->key;
        int32_t other[PANEL] = {0};
        for (int64_t j = 0; j < keys; j++) {
            if (j == 0 || of_keys[j] != of_keys[j - 1])
                for (int64_t i = 0; i < least(PANEL, d->queries - query); i++)
                    other[i] = -(documents[token + i] != of_keys[j]);
            for (int lane = 0; lane < PANEL; lane += LANES) {
                float *at = d->scores + j * PANEL + lane;
                store(at, choose((Ints)load(other + lane), hidden, load(at)));
            }
        }
    }
}

/* scores = tile panel */
APART void tile_by_panel(const float *tile, int64_t width, int64_t keys, int64_t channels,
                         const float *panel, float *scores) {
    product(false, (Scalars){tile, width, 1}, panel, scores, PANEL, keys, channels);
}

/* panel += tile^T scores */
APART void add_to_panel(const float *tile, int64_t width, int64_t keys, int64_t channels,
                        const float *scores, float *panel) {
    product(true, (Scalars){tile, 1, width}, scores, panel, PANEL, channels, keys);
}

/* tile += scores rows */
APART void add_to_tile(const float *scores, int64_t keys, int64_t queries, const float *rows,
                       int64_t width, float *tile) {
    product(true, (Scalars){scores, PANEL, 1}, rows, tile, width, keys, queries);
}

static void score(const Desk *d, int64_t query, int64_t keys) {
    const Attention *job = d->job;
    int64_t channels = job->q.size[3];
    tile_by_panel(d->k, d->width, keys, channels, d->q + query * channels, d->scores);
    if (job->bias.data) {
        const float *bias = bias_at(d, &job->bias, query);
        int64_t step = bias_step(d, &job->bias);
        for (float *at = d->scores, *end = at + keys * PANEL; at < end; at += PANEL, bias += step) {
            store(at, load(at) + load(bias));
            store(at + LANES, load(at + LANES) + load(bias + LANES));
        }
    }
    hide(d, query, keys);
}

/* Adds the tile to the panel's running softmax and to its output. */
static void absorb(const Desk *d, int64_t query, int64_t keys) {
    int64_t channels = d->job->v.size[3];
    float *out = d->out + query * channels, *scores = d->scores, *end = scores + keys * PANEL;
    Floats tops[2] = {load(d->top + query), load(d->top + query + LANES)};
    for (const float *at = scores; at < end; at += PANEL)
        tops[0] = larger(load(at), tops[0]), tops[1] = larger(load(at + LANES), tops[1]);
    for (int lane = 0; lane < PANEL; lane += LANES) {
        Floats top = tops[lane / LANES], total = {0};
        Floats fade = exponential(load(d->top + query + lane) - top);
        for (float *at = scores + lane; at < end; at += PANEL) {
            Floats weight = exponential(load(at) - top);
            store(at, weight);
            total += weight;
        }
        store(d->top + query + lane, top);
        store(d->total + query + lane, load(d->total + query + lane) * fade + total);
        for (float *at = out + lane; at < out + channels * PANEL; at += PANEL)
            store(at, load(at) * fade);
    }
    add_to_panel(d->v, d->v_width, keys, channels, scores, out);
}

static void attend_group(Desk *d) {
    const Attention *job = d->job;
    memset(d->out, 0, padded_queries(d) * job->v.size[3] * 4);
    for (int64_t i = 0; i < padded_queries(d); i++) d->top[i] = -FLT_MAX, d->total[i] = 0;
    for (int64_t n = 0; find_tile(d, n); n++) {
        bool read = false;
        for (int64_t query = 0; query < d->queries; query += PANEL) {
            int64_t keys = keys_to_meet(d, query);
            if (!keys) continue;
            if (!read) read_tile(d), read = true;
            score(d, query, keys);
            absorb(d, query, keys);
        }
    }
    for (int64_t i = 0; i < d->queries; i++) {
        float *softmax = of_query(d, &job->softmax, i);
        softmax[0] = d->top[i];
        softmax[1] = d->total[i] == 0 ? 0 : 1 / d->total[i]; /* no visible key gives zeros */
        write_query(d, d->out, i, softmax[1], &job->out);
    }
}

INLINE int64_t take(Attention *job) { return __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED); }

/* Groups differ in cost, so a thread takes the next that is free and not the range it is given. */
static void attend(int64_t begin, int64_t end, void *context) {
    Attention *job = context;
    Desk d;
    void *memory = set_up(&d, job);
    int64_t heads = job->q.size[1], groups = pieces(job->q.size[2], QUERIES_A_GROUP);
    for (int64_t n; memory && (n = take(job)) < job->q.size[0] * heads * groups;) {
        d.row = n / groups / heads, d.head = n / groups % heads;
        read_group(&d, (groups - 1 - n % groups) * QUERIES_A_GROUP);
        attend_group(&d);
    }
    free(memory);
}
