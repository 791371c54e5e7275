// The minimum of a tensor of any type, computed on integer keys of type T. A float's bits become a key
// that sorts as the floats do, with -0 below 0 and every NaN lowest of all. So the order of the work
// cannot change the result, and no device needs an extension for half or double.
//
// The host defines T, its greatest value GREATEST, the work-group's size GROUP, and for floats
// INFINITE, the bits of infinity.

// Turns a float's bits into its key, or a key back into the bits.
static inline T flipped(T x) {
#ifdef INFINITE
    return x < 0 ? x ^ GREATEST : x;
#else
    return x;
#endif
}

static inline T key_of(T x) {
#ifdef INFINITE
    if ((x & GREATEST) > INFINITE) return ~(T)GREATEST;
#endif
    return flipped(x);
}

static inline T least_in_group(__local T* minima, T least) {
    const int lane = get_local_id(0);
    minima[lane] = least;
    for (int span = GROUP / 2; span > 0; span /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < span) minima[lane] = least = min(least, minima[lane + span]);
    }
    return least;
}

#define PER_LOAD (16 / (int)sizeof(T))

static inline T least_of_16_bytes(uint4 bytes, T least) {
    union { uint4 all; T each[PER_LOAD]; } loaded;
    loaded.all = bytes;
    #pragma unroll
    for (int i = 0; i < PER_LOAD; i++) least = min(least, key_of(loaded.each[i]));
    return least;
}

// First pass for contiguous elements. Each work-group reads one stretch, 16 aligned bytes at a time.
__kernel void min_of_stretches(__global T* keys, __global const T* x, long start, long end) {
    __local T minima[GROUP];
    const long first = min((start + PER_LOAD - 1) / PER_LOAD, end / PER_LOAD), last = end / PER_LOAD;
    const long each = (last - first + get_num_groups(0) * GROUP - 1) / (get_num_groups(0) * GROUP) * GROUP;
    const long stop = min(last, first + each * (long)(get_group_id(0) + 1));
    __global const uint4* wide = (__global const uint4*)x;
    T least = GREATEST;
    long i = first + each * get_group_id(0) + get_local_id(0);
    for (; i + 3 * GROUP < stop; i += 4 * GROUP) {
        const uint4 a = wide[i], b = wide[i + GROUP], c = wide[i + 2 * GROUP], d = wide[i + 3 * GROUP];
        least = least_of_16_bytes(a, least_of_16_bytes(b, least));
        least = least_of_16_bytes(c, least_of_16_bytes(d, least));
    }
    for (; i < stop; i += GROUP) least = least_of_16_bytes(wide[i], least);
    if (get_global_id(0) == 0) {
        for (i = start; i < min(first * PER_LOAD, end); i++) least = min(least, key_of(x[i]));
        for (i = max(start, last * PER_LOAD); i < end; i++) least = min(least, key_of(x[i]));
    }
    least = least_in_group(minima, least);
    if (get_local_id(0) == 0) keys[get_group_id(0)] = least;
}

// First pass for a strided view. `axes` has a size and a stride for each axis, the innermost first.
__kernel void min_of_view(
    __global T* keys, __global const T* x, long start, long count, __global const long* axes, int rank
) {
    __local T minima[GROUP];
    T least = GREATEST;
    for (long i = get_global_id(0); i < count; i += get_global_size(0)) {
        long offset = start, rest = i;
        for (int axis = 0; axis < rank; axis++)
            offset += rest % axes[2 * axis] * axes[2 * axis + 1], rest /= axes[2 * axis];
        least = min(least, key_of(x[offset]));
    }
    least = least_in_group(minima, least);
    if (get_local_id(0) == 0) keys[get_group_id(0)] = least;
}

// Second pass: one work-group finds the minimum of the first pass's keys.
__kernel void min_of_keys(__global T* out, long out_start, __global const T* keys, int count) {
    __local T minima[GROUP];
    T least = GREATEST;
    for (int i = get_local_id(0); i < count; i += GROUP) least = min(least, keys[i]);
    least = least_in_group(minima, least);
    if (get_local_id(0) == 0) out[out_start] = flipped(least);
}
