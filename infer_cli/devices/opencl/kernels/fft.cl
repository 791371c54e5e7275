// A radix-2 FFT in Stockham order, which needs no bit reversal between passes. A pass does up
// to four levels of butterflies on values that it holds in registers. `twiddles` has, for each
// pass in turn, radix x span factors, where span is the length of the transforms done so far.
//
// The inverse FFT is the conjugate of the FFT of the conjugate. Inputs are multiplied by `before` and
// outputs by `after`, part by part, which conjugates them and divides by the length.

static inline float2 complex_mul(float2 a, float2 b) {
    return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

// Multiplies x by exp(-2 pi i sixteenths / 16).
static inline float2 rotated(float2 x, const int sixteenths) {
    const float c = 0.92387953251f, s = 0.38268343237f, h = M_SQRT1_2_F;
    switch (sixteenths) {
        case 0: return x;
        case 1: return complex_mul(x, (float2)(c, -s));
        case 2: return complex_mul(x, (float2)(h, -h));
        case 3: return complex_mul(x, (float2)(s, -c));
        case 4: return (float2)(x.y, -x.x);
        case 5: return complex_mul(x, (float2)(-s, -c));
        case 6: return complex_mul(x, (float2)(-h, -h));
        default: return complex_mul(x, (float2)(-c, -s));
    }
}

// Both are macros, so that every index is a constant and the values stay in registers.
#define LEVEL(v, radix, gap)                                                    \
    _Pragma("unroll") for (int i = 0; i < (radix); i++)                         \
        if ((gap) < (radix) && !(i & (gap))) {                                  \
            const float2 p = (v)[i], q = (v)[i + (gap)];                        \
            (v)[i] = p + q, (v)[i + (gap)] = rotated(p - q, i % (gap) * 8 / (gap)); \
        }
#define BUTTERFLIES(v, radix) LEVEL(v, radix, 8) LEVEL(v, radix, 4) LEVEL(v, radix, 2) LEVEL(v, radix, 1)
// Where BUTTERFLIES leaves its r-th result.
#define REVERSED(r, radix) ((((r) & 1) * 8 + ((r) & 2) * 2 + ((r) & 4) / 2 + ((r) & 8) / 8) * (radix) / 16)

#ifdef LENGTH
// All passes in one kernel. A work-group keeps SIGNALS signals in local memory, and a work-item
// holds PER_ITEM values.
#define ITEMS (LENGTH / PER_ITEM)
#define PADDED(i) ((i) + (i) / 16)

#define PASS(radix, span, first_twiddle)                                                      \
    _Pragma("unroll") for (int n = 0; n < PER_ITEM / (radix); n++)                                \
        _Pragma("unroll") for (int r = 0; r < (radix); r++) {                                 \
            const int j = item + n * ITEMS, from = j + r * (LENGTH / (radix));                \
            float2 x = (span) == 1 ? in[from] * before : shared[PADDED(from)];                \
            if ((span) > 1 && r) x = complex_mul(x, twiddles[(first_twiddle) + r * (span) + j % (span)]); \
            v[n * (radix) + r] = x;                                                           \
        }                                                                                     \
    if ((span) > 1 && (span) * (radix) < LENGTH) barrier(CLK_LOCAL_MEM_FENCE);                \
    _Pragma("unroll") for (int n = 0; n < PER_ITEM / (radix); n++) {                              \
        BUTTERFLIES(v + n * (radix), radix)                                                   \
        _Pragma("unroll") for (int r = 0; r < (radix); r++) {                                 \
            const int j = item + n * ITEMS, to = j / (span) * (span) * (radix) + j % (span) + r * (span); \
            const float2 x = v[n * (radix) + REVERSED(r, radix)];                             \
            if ((span) * (radix) < LENGTH) shared[PADDED(to)] = x;                            \
            else if (signal < signals) out[to] = x * after;                                   \
        }                                                                                     \
    }                                                                                         \
    if ((span) * (radix) < LENGTH) barrier(CLK_LOCAL_MEM_FENCE);

__kernel __attribute__((reqd_work_group_size(ITEMS * SIGNALS, 1, 1))) void fft_local(
    __global float2* restrict out, __global const float2* restrict in,
    __global const float2* restrict twiddles, int signals, float2 before, float2 after
) {
    __local float2 room[SIGNALS * PADDED(LENGTH)];
    const int item = get_local_id(0) % ITEMS, signal = get_global_id(0) / ITEMS;
    __local float2* shared = room + get_local_id(0) / ITEMS * PADDED(LENGTH);
    in += (size_t)min(signal, signals - 1) * LENGTH, out += (size_t)signal * LENGTH;
    float2 v[PER_ITEM];
    PASSES
}

#else
// One pass through global memory, for signals that do not fit in local memory.
__kernel void fft_pass(
    __global float2* out, __global const float2* in, __global const float2* twiddles, int count,
    int length, int span, int first_twiddle, float2 before, float2 after
) {
    if (get_global_id(0) >= count) return;
    const int items = length / RADIX, j = get_global_id(0) % items, start = get_global_id(0) / items * length;
    float2 v[RADIX];
    #pragma unroll
    for (int r = 0; r < RADIX; r++)
        v[r] = complex_mul(in[start + j + r * items] * before, twiddles[first_twiddle + r * span + j % span]);
    BUTTERFLIES(v, RADIX)
    #pragma unroll
    for (int r = 0; r < RADIX; r++)
        out[start + j / span * span * RADIX + j % span + r * span] = v[REVERSED(r, RADIX)] * after;
}
#endif
