// Reduces some axes by ADD, MAX or MIN. LANES work-items compute each result: one if there are many
// results, and otherwise a whole work-group.

static inline float join(int how, float total, float x) {
    return how == MAX ? greater(total, x) : how == MIN ? lesser(total, x) : total + x;
}

__kernel void reduce(
    __global float* out, __global const float* x, int start,
    Axes kept_sizes, Axes kept_strides, int results,
    Axes reduced_sizes, Axes reduced_strides, int count, int how, float scale
) {
    const int result = get_global_id(0) / LANES, lane = get_global_id(0) % LANES;
    float total = how == MAX ? -INFINITY : how == MIN ? INFINITY : 0;
    if (result < results) {
        x += start + offset_of(result, kept_sizes, kept_strides);
        for (int i = lane; i < count; i += LANES)
            total = join(how, total, x[offset_of(i, reduced_sizes, reduced_strides)]);
    }
#if LANES > 1
    __local float totals[LANES];
    totals[lane] = total;
    for (int span = LANES / 2; span > 0; span /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < span) totals[lane] = total = join(how, total, totals[lane + span]);
    }
#endif
    if (lane == 0 && result < results) out[result] = total * scale;
}
