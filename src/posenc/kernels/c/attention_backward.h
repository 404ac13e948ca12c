/* The gradients of attention. Weights are found again from the scores, and never stored.

   Here a desk's `out` holds the gradient of the output, `total` 1 over the sum of the weights, and
   `overlap` the output's dot product with its gradient. */

static void read_gradients(Desk *d) {
    const Attention *job = d->job;
    read_panels(d, &job->d_out, 1, d->out);
    read_rows(&job->q, (char *)of_query(d, &job->q, 0), d->queries, d->q_rows);
    read_rows(&job->d_out, (char *)of_query(d, &job->d_out, 0), d->queries, d->d_out_rows);
    memset(d->d_q, 0, padded_queries(d) * job->q.size[3] * 4);
    for (int64_t i = 0; i < d->queries; i++) {
        const float *softmax = of_query(d, &job->softmax, i), *out = d->spare;
        read_row(job->out.kind, (char *)of_query(d, &job->out, i), job->v.size[3], d->spare);
        const float *d_out = d->d_out_rows + i * d->v_width;
        float overlap = 0;
        for (int64_t c = 0; c < job->v.size[3]; c++) overlap += out[c] * d_out[c];
        d->top[i] = softmax[0], d->total[i] = softmax[1], d->overlap[i] = overlap;
    }
    for (int64_t i = d->queries; i < padded_queries(d); i++) /* spare lanes weigh nothing */
        d->top[i] = INFINITY, d->total[i] = d->overlap[i] = 0;
}

static void add_to_bias(const Desk *d, int64_t query, int64_t keys) {
    float *first = bias_at(d, &d->job->d_bias, query);
    int64_t step = bias_step(d, &d->job->d_bias);
    /* On a strip, neighbouring keys overlap, and a load would wait for the store before it. */
    for (int64_t start = 0; start < PANEL; start++)
        for (int64_t j = start; j < keys; j += PANEL)
            for (int lane = 0; lane < PANEL; lane += LANES) {
                float *to = first + j * step + lane;
                store(to, load(to) + load(d->d_scores + j * PANEL + lane));
            }
}

static void differentiate(const Desk *d, int64_t query, int64_t keys) {
    const Attention *job = d->job;
    int64_t channels = job->q.size[3], v_channels = job->v.size[3];
    int64_t queries = least(PANEL, d->queries - query);
    float *weights = d->scores, *d_scores = d->d_scores;
    tile_by_panel(d->v, d->v_width, keys, v_channels, d->out + query * v_channels, d_scores);
    for (int lane = 0; lane < PANEL; lane += LANES) {
        Floats top = load(d->top + query + lane), share = load(d->total + query + lane);
        Floats overlap = load(d->overlap + query + lane);
        for (int64_t at = lane; at < keys * PANEL; at += PANEL) {
            Floats weight = exponential(load(weights + at) - top) * share;
            store(weights + at, weight);
            store(d_scores + at, weight * (load(d_scores + at) - overlap));
        }
    }
    if (job->d_bias.data) (job->q_positions.data ? add_to_curve : add_to_bias)(d, query, keys);
    for (int64_t at = 0; job->softcap && at < keys * PANEL; at += LANES)
        store(d_scores + at, load(d_scores + at) * load(d->slopes + at));
    add_to_panel(d->k, d->width, keys, channels, d_scores, d->d_q + query * channels);
    add_to_tile(d_scores, keys, queries, d->q_rows + query * d->width, d->width, d->d_k);
    add_to_tile(weights, keys, queries, d->d_out_rows + query * d->v_width, d->v_width, d->d_v);
}

static void differentiate_group(Desk *d) {
    const Attention *job = d->job;
    read_gradients(d);
    for (int64_t n = 0; find_tile(d, n); n++) {
        bool read = false;
        for (int64_t query = 0; query < d->queries; query += PANEL) {
            int64_t keys = keys_to_meet(d, query);
            if (!keys) continue;
            if (!read) {
                read_tile(d), read = true;
                memset(d->d_k, 0, d->keys * d->width * 4);
                memset(d->d_v, 0, d->keys * d->v_width * 4);
            }
            score(d, query, keys);
            differentiate(d, query, keys);
        }
        if (read) {
            add_tile(d, d->d_k, d->width, job->scale, &job->d_k);
            add_tile(d, d->d_v, d->v_width, 1, &job->d_v);
        }
    }
    for (int64_t i = 0; i < d->queries; i++) write_query(d, d->d_q, i, job->scale, &job->d_q);
}

/* A thread takes a whole head, and adds to its `d_k`, `d_v` and `d_bias`, which start at zero.
   The last heads go first, since under ALiBi they see farthest and take longest. The gradient of a
   curve is too large for each row to have its own, so a thread takes that head in every row. */
static void attend_backward(int64_t begin, int64_t end, void *context) {
    Attention *job = context;
    Desk d;
    void *memory = set_up(&d, job);
    int64_t heads = job->q.size[1];
    int64_t rows = job->q_positions.data && job->d_bias.data ? job->q.size[0] : 1;
    for (int64_t n; memory && (n = take(job)) < job->q.size[0] / rows * heads;) {
        d.head = heads - 1 - n % heads;
        for (d.row = n / heads; d.row < n / heads + rows; d.row++)
            for (int64_t first = 0; first < job->q.size[2]; first += QUERIES_A_GROUP) {
                read_group(&d, first);
                differentiate_group(&d);
            }
    }
    free(memory);
}
