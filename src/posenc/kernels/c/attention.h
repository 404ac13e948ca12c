/* Attention in linear memory, with a running softmax (Dao et al. 2022, "FlashAttention").

   A panel of queries lies across the lanes of two vectors, so softmax never sums across lanes and
   a narrow head wastes none. A group of panels meets one tile of keys at a time. Each result is
   summed by one thread in a fixed order. The plain twin is `step_by_step` in steps.py. */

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
    /* A sink is a first key, which has no value. */
    float sink = job->sinks.data ? ((float *)job->sinks.data)[d->head] : -INFINITY;
    for (int64_t i = 0; i < padded_queries(d); i++)
        d->top[i] = sink == -INFINITY ? -FLT_MAX : sink, d->total[i] = sink != -INFINITY;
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
