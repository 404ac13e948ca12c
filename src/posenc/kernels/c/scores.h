/* The scores of a panel of queries against a tile of keys, and which of them need be made. */

/* The bias, or its gradient, of the tile's first key and the panel that starts at `query`. */
INLINE float *bias_at(const Desk *d, const View *bias, int64_t query) {
    if (!d->job->strip) return (float *)row_of(bias, d->row, d->head, d->key) + d->first + query;
    return (float *)row_of(bias, d->row, d->head, 0) + d->first + query - d->key +
           d->job->k.size[2] - 1;
}

INLINE int64_t bias_step(const Desk *d, const View *bias) {
    return d->job->strip ? -1 : bias->step[2] / 4;
}

/* Whether the documents of the panel and of the tile are surely not the same. */
static bool are_apart(const Desk *d, int64_t query, int64_t queries, int64_t keys) {
    const int64_t *documents = row_of(&d->job->segments, 0, 0, d->row);
    const int64_t *own = documents + token_of(d, query), *of_keys = documents + d->key;
    int64_t low = own[0], high = own[0];
    for (int64_t i = 1; i < queries; i++)
        low = least(low, own[i]), high = own[i] > high ? own[i] : high;
    for (int64_t j = 0; j < keys; j++)
        if (low <= of_keys[j] && of_keys[j] <= high) return false;
    return true;
}

/* How many of the tile's keys the panel must meet: none, if all are hidden or weigh nothing. */
static int64_t keys_to_meet(const Desk *d, int64_t query) {
    const Attention *job = d->job;
    int64_t queries = least(PANEL, d->queries - query), keys = d->keys;
    int64_t ahead = job->causal ? 0 : job->window - 1;
    keys = least(keys, token_of(d, query + queries) + ahead - d->key);
    if (keys <= 0 || d->key + keys <= token_of(d, query) - job->window + 1) return 0;
    if (job->segments.data && are_apart(d, query, queries, keys)) return 0;
    if (!job->bounds.data) return keys;
    float floor = INFINITY;
    for (int64_t i = query; i < query + queries; i++) {
        float room = d->top[i] - d->bound[i] - d->margin;
        if (isnan(room)) return keys;
        if (room < floor) floor = room;
    }
    if (job->q_positions.data) return curve_ceiling(d, query, keys) < floor ? 0 : keys;
    const float *bias = bias_at(d, &job->bias, query);
    for (int64_t i = 1 - keys; i < queries; i++)
        if (!(bias[i] < floor)) return keys;
    return 0;
}

static void hide(const Desk *d, int64_t query, int64_t keys) {
    const Attention *job = d->job;
    const Floats hidden = splat(-INFINITY);
    int64_t token = token_of(d, query);
    /* The panel's first query sees the keys from `oldest` to `newest`, and each next one on. */
    int64_t oldest = token - job->window + 1 - d->key;
    int64_t newest = token + (job->causal ? 0 : job->window - 1) - d->key;
    for (int64_t j = newest < 0 ? 0 : newest + 1; j < keys; j++)
        for (int lane = 0; lane < PANEL; lane += LANES) {
            float *at = d->scores + j * PANEL + lane;
            store(at, choose((Ints){EACH(SAME)} < (int32_t)(j - newest - lane), hidden, load(at)));
        }
    for (int64_t j = 0; j < least(keys, oldest + PANEL); j++)
        for (int lane = 0; lane < PANEL; lane += LANES) {
            float *at = d->scores + j * PANEL + lane;
            store(at, choose((Ints){EACH(SAME)} > (int32_t)(j - oldest - lane), hidden, load(at)));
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

/* Leaves the cap's slope at each score, for the backward pass. */
APART void cap(const Desk *d, int64_t keys) {
    const float softcap = d->job->softcap;
    for (int64_t at = 0; at < keys * PANEL; at += LANES) {
        Floats share = hyperbolic_tangent(load(d->scores + at) * (1 / softcap));
        store(d->scores + at, share * softcap);
        store(d->slopes + at, 1 - share * share);
    }
}

static void score(const Desk *d, int64_t query, int64_t keys) {
    const Attention *job = d->job;
    int64_t channels = job->q.size[3];
    tile_by_panel(d->k, d->width, keys, channels, d->q + query * channels, d->scores);
    if (job->softcap) cap(d, keys);
    if (job->q_positions.data) {
        add_curve(d, query, keys);
    } else if (job->bias.data) {
        const float *bias = bias_at(d, &job->bias, query);
        int64_t step = bias_step(d, &job->bias);
        for (float *at = d->scores, *end = at + keys * PANEL; at < end; at += PANEL, bias += step) {
            store(at, load(at) + load(bias));
            store(at + LANES, load(at + LANES) + load(bias + LANES));
        }
    }
    hide(d, query, keys);
}
