// A layer norm of each row. PyTorch gives a row 128 threads, and a ConvNeXt's has only 96 values.

// Add up a value over `lanes` neighbouring threads of a warp. Each of them gets the sum.
__device__ inline float sum_over(int lanes, float value) {
    for (int step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// A row has `groups` groups, and is shared by `lanes` threads: a power of two, up to 32.
extern "C" __global__ void layer_norm(
    const Group* __restrict__ x, const Group* __restrict__ scales, const Group* __restrict__ shifts,
    Group* __restrict__ y, int rows, int groups, int lanes, int epsilon_bits
) {
    lanes = min(lanes, (int)blockDim.x);
    const int lane = threadIdx.x % lanes, rows_in_block = blockDim.x / lanes;
    for (int top = blockIdx.x * rows_in_block; top < rows; top += gridDim.x * rows_in_block) {
        // A thread past the last row still takes part in the sums.
        const int row = top + threadIdx.x / lanes, start = min(row, rows - 1) * groups;
        // Measuring from the first value keeps the variance exact when the mean is far from zero.
        const float first = x[start][0];
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int at = lane; at < groups; at += lanes) {
            const Group values = x[start + at];
            UNROLLED(n, 8) sum += values[n] - first, squares += (values[n] - first) * (values[n] - first);
        }
        const float offset = sum_over(lanes, sum) / (8 * groups), mean = first + offset;
        const float variance = sum_over(lanes, squares) / (8 * groups) - offset * offset;
        const float factor = 1 / sqrtf(variance + __int_as_float(epsilon_bits));
        for (int at = lane; at < groups && row < rows; at += lanes) {
            const Group values = x[start + at], scale = scales[at], shift = shifts[at];
            float results[8];
            UNROLLED(n, 8) results[n] = (values[n] - mean) * factor * scale[n] + shift[n];
            y[start + at] = Group::of(results);
        }
    }
}
