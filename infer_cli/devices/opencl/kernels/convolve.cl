// Convolution as an implicit GEMM. The left matrix is read straight from the image, and never built.
// The result has a row for each output pixel and a column for each output channel. Maps are NHWC.
//
// A work-group computes a tile of ROWS x COLUMNS results, summing DEPTH terms at a time, and fetches
// the next terms while it uses the current ones. Each work-item computes ITEM_ROWS x ITEM_COLUMNS
// results, in blocks of 4 x 4. Input channels are loaded WIDTH (4 or 1) at a time. For each such
// load, `taps` has its offset from the window's corner, and its distance down and across.
// `weights` is padded to whole tiles. ACTIVATION is the code of a function in common.cl, and
// VECTOR_STORES says that each group's output channels are a multiple of 4.

#define ACROSS (COLUMNS / ITEM_COLUMNS)
#define DOWN (ROWS / ITEM_ROWS)
#define GROUP (ACROSS * DOWN)
#define TAPS (DEPTH / WIDTH)
#define IMAGE_LOADS (ROWS * TAPS / GROUP)
#define WEIGHT_LOADS (DEPTH * COLUMNS / 4 / GROUP)
#define PITCH (ROWS + 4)

#if WIDTH == 4
typedef float4 Term;
#else
typedef float Term;
#endif

typedef struct {
    int height, width, channels, out_height, out_width, out_channels, stride_y, stride_x, top, left;
    int pixels, group_inputs, group_outputs, terms, padded_outputs, has_residual;
} Shape;

static inline float activated(float x, float a, float b) { return apply(ACTIVATION, x, 0, 0, a, b); }

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void convolve(
    __global float* restrict out, __global const float* restrict image,
    __global const float4* restrict weights, __global const float4* restrict bias,
    __global const float* restrict residual, __global const int4* restrict taps,
    Shape s, float a, float b
) {
    __local float4 left[DEPTH * PITCH / 4], right[DEPTH * COLUMNS / 4];
    const int id = get_local_id(0), tx = id % ACROSS, ty = id / ACROSS, group = get_group_id(1);
    // Neighbouring work-groups share their pixels, which then come from the cache.
    const int tiles_across = s.padded_outputs / COLUMNS;
    const int row0 = get_group_id(0) / tiles_across * ROWS, column0 = get_group_id(0) % tiles_across * COLUMNS;
    weights += (group * s.terms * s.padded_outputs + column0) / 4;

    int y0[IMAGE_LOADS], x0[IMAGE_LOADS], corner[IMAGE_LOADS];
    #pragma unroll
    for (int i = 0; i < IMAGE_LOADS; i++) {
        const int pixel = min(row0 + (id + i * GROUP) / TAPS, s.pixels - 1);
        x0[i] = pixel % s.out_width * s.stride_x - s.left;
        y0[i] = pixel / s.out_width % s.out_height * s.stride_y - s.top;
        const int picture = pixel / (s.out_width * s.out_height);
        corner[i] = ((picture * s.height + y0[i]) * s.width + x0[i]) * s.channels + group * s.group_inputs;
    }

    Term terms[IMAGE_LOADS];
    float4 factors[WEIGHT_LOADS], sums[ITEM_ROWS][ITEM_COLUMNS / 4];
    #pragma unroll
    for (int i = 0; i < ITEM_ROWS; i++)
        #pragma unroll
        for (int j = 0; j < ITEM_COLUMNS / 4; j++) sums[i][j] = 0;

    #define FETCH(k)                                                                               \
        _Pragma("unroll") for (int i = 0; i < IMAGE_LOADS; i++) {                                  \
            const int4 tap = taps[(k) / WIDTH + (id + i * GROUP) % TAPS];                          \
            const bool inside = (uint)(y0[i] + tap.y) < s.height && (uint)(x0[i] + tap.z) < s.width; \
            terms[i] = inside ? *(__global const Term*)(image + (corner[i] + tap.x)) : (Term)0;    \
        }                                                                                          \
        _Pragma("unroll") for (int i = 0; i < WEIGHT_LOADS; i++) {                                 \
            const int at = id + i * GROUP;                                                         \
            factors[i] = weights[((k) + at / (COLUMNS / 4)) * (s.padded_outputs / 4) + at % (COLUMNS / 4)]; \
        }

    FETCH(0)
    for (int k = 0; k < s.terms; k += DEPTH) {
        #pragma unroll
        for (int i = 0; i < IMAGE_LOADS; i++) {
            const int at = id + i * GROUP;
            __local float* to = (__local float*)left + at % TAPS * WIDTH * PITCH + at / TAPS;
#if WIDTH == 4
            to[0] = terms[i].x, to[PITCH] = terms[i].y, to[2 * PITCH] = terms[i].z, to[3 * PITCH] = terms[i].w;
#else
            to[0] = terms[i];
#endif
        }
        #pragma unroll
        for (int i = 0; i < WEIGHT_LOADS; i++) right[id + i * GROUP] = factors[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (k + DEPTH < s.terms) { FETCH(k + DEPTH) }

        #pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            float4 w[ITEM_COLUMNS / 4];
            #pragma unroll
            for (int j = 0; j < ITEM_COLUMNS / 4; j++) w[j] = right[d * (COLUMNS / 4) + j * ACROSS + tx];
            #pragma unroll
            for (int i = 0; i < ITEM_ROWS / 4; i++) {
                const float4 v = left[d * (PITCH / 4) + i * DOWN + ty];
                #pragma unroll
                for (int j = 0; j < ITEM_COLUMNS / 4; j++) {
                    sums[4 * i][j] += v.x * w[j], sums[4 * i + 1][j] += v.y * w[j];
                    sums[4 * i + 2][j] += v.z * w[j], sums[4 * i + 3][j] += v.w * w[j];
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    #pragma unroll
    for (int j = 0; j < ITEM_COLUMNS / 4; j++) {
        const int column = column0 + (j * ACROSS + tx) * 4, room = s.group_outputs - column;
        const float4 shift = bias[(group * s.padded_outputs + column) / 4];
        #pragma unroll
        for (int i = 0; i < ITEM_ROWS; i++) {
            const int pixel = row0 + (i / 4 * DOWN + ty) * 4 + i % 4;
            const int at = pixel * s.out_channels + group * s.group_outputs + column;
            float4 y = sums[i][j] + shift;
            if (pixel >= s.pixels || room <= 0) continue;
#if VECTOR_STORES
            if (s.has_residual) y += *(__global const float4*)(residual + at);
            *(__global float4*)(out + at) = (float4)(
                activated(y.x, a, b), activated(y.y, a, b), activated(y.z, a, b), activated(y.w, a, b));
#else
            for (int c = 0; c < min(room, 4); c++, y = y.yzwx)
                out[at + c] = activated(y.x + (s.has_residual ? residual[at + c] : 0), a, b);
#endif
        }
    }
}
