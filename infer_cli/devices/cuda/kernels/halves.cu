// What the kernels of this folder share. They take float16 values in groups of eight, which is the
// most that a thread reads at once, and compute in float32.

#define UNROLLED(n, count) _Pragma("unroll") for (int n = 0; n < (count); n++)
#define EACH_IN_GRID(n, count) \
    for (int n = blockIdx.x * blockDim.x + threadIdx.x; n < (count); n += gridDim.x * blockDim.x)

#ifdef __CUDACC__  // NVRTC comes without the header that has these. The tests' C++ has its own.
__device__ inline float widened(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}
__device__ inline unsigned short narrowed(float value) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#endif

struct alignas(16) Group {
    unsigned short halves[8];

    __device__ float operator[](int n) const { return widened(halves[n]); }
    __device__ static Group of(const float* values) {
        Group group;
        UNROLLED(n, 8) group.halves[n] = narrowed(values[n]);
        return group;
    }
};
