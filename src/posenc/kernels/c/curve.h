/* A bias as a curve over the distance from query to key, for positions that are not even.

   curves.py makes it: a parabola to each piece, first for keys ahead and then for keys behind. A
   piece is four floats, of which the last is the most that the bias reaches from there outward.
   The upper half of a float32 distance numbers its piece, and the lower half says how far along. */

#define FIRST_PIECE ((127 + NEAREST) << 7)

typedef struct {
    int32_t piece[TILE * PANEL];
    float along[TILE * PANEL];
} Places;

INLINE Ints piece_of(Floats distance, Floats *along) {
    const Words nearest = (Words){0} + (FIRST_PIECE << 16);
    const Words farthest = (Words){0} + (((FIRST_PIECE + PIECES) << 16) - 1);
    Floats size = (Floats)((Words)distance & 0x7fffffff) + (Floats)nearest;
    Ints bits = (Ints)choose(size < (Floats)farthest, size, (Floats)farthest);
    *along = __builtin_convertvector(bits & 0xffff, Floats) * 0x1p-16f;
    return (bits >> 16) - FIRST_PIECE + ((Ints)distance >> 31 & PIECES);
}

INLINE const double *query_positions(const Desk *d, int64_t query) {
    return (double *)row_of(&d->job->q_positions, 0, 0, d->row) + d->first + query;
}

INLINE const double *key_positions(const Desk *d) {
    return (double *)row_of(&d->job->k_positions, 0, 0, d->row) + d->key;
}

INLINE Four *curve_of(const Desk *d, const View *curves) { return row_of(curves, 0, d->head, 0); }

static void find_places(const Desk *d, int64_t query, int64_t keys, Places *places) {
    Doubles own[2] = {0};
    memcpy(own, query_positions(d, query), least(PANEL, d->queries - query) * 8);
    const double *of_keys = key_positions(d);
    for (int64_t j = 0; j < keys; j++)
        for (int half = 0; half < 2; half++) {
            Floats along, distance = __builtin_convertvector(of_keys[j] - own[half], Floats);
            int64_t at = j * PANEL + half * LANES;
            store(places->piece + at, (Floats)piece_of(distance, &along));
            store(places->along + at, along);
        }
}

APART void add_curve(const Desk *d, int64_t query, int64_t keys) {
    Places places;
    find_places(d, query, keys, &places);
    const Four *curve = curve_of(d, &d->job->bias);
    float *scores = d->scores;
    for (int64_t at = 0; at < keys * PANEL; at += LANES) {
        /* A transposition in each 128 bits gives every lane its own three coefficients. */
        const int32_t *piece = places.piece + at;
        Floats a = fours(curve, piece), b = fours(curve, piece + 1);
        Floats c = fours(curve, piece + 2), e = fours(curve, piece + 3);
        Floats even = SHUFFLE(a, c, JOIN_LOW), odd = SHUFFLE(b, e, JOIN_LOW);
        Floats start = SHUFFLE(even, odd, JOIN_LOW), slope = SHUFFLE(even, odd, JOIN_HIGH);
        Floats bend = SHUFFLE(SHUFFLE(a, c, JOIN_HIGH), SHUFFLE(b, e, JOIN_HIGH), JOIN_LOW);
        Floats along = load(places.along + at);
        store(scores + at, load(scores + at) + ((bend * along + slope) * along + start));
    }
}

APART void add_to_curve(const Desk *d, int64_t query, int64_t keys) {
    Places places;
    find_places(d, query, keys, &places);
    Four *curve = curve_of(d, &d->job->d_bias);
    for (int64_t at = 0; at < keys * PANEL; at++) {
        float along = places.along[at];
        curve[places.piece[at]] += d->d_scores[at] * (Four){1, along, along * along, 0};
    }
}

INLINE void extremes(const double *x, int64_t count, double *low, double *high) {
    *low = *high = x[0];
    for (int64_t i = 1; i < count; i++) {
        *low = x[i] < *low ? x[i] : *low;
        *high = x[i] > *high ? x[i] : *high;
    }
}

/* What the bias cannot exceed between the panel and the tile. */
static float curve_ceiling(const Desk *d, int64_t query, int64_t keys) {
    double first_query, last_query, first_key, last_key;
    extremes(query_positions(d, query), least(PANEL, d->queries - query),
             &first_query, &last_query);
    extremes(key_positions(d), keys, &first_key, &last_key);
    if (first_key <= last_query && first_query <= last_key) return INFINITY;
    Floats along;
    Floats gap = splat(first_key > last_query ? first_key - last_query : last_key - first_query);
    return curve_of(d, &d->job->bias)[piece_of(gap, &along)[0]][3];
}
