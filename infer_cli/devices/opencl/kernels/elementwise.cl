// Applies a function of common.cl. Every tensor has its own strides, so a COPY can also broadcast,
// transpose, slice and concatenate.
__kernel void elementwise(
    __global float* out, int out_start, Axes out_strides,
    __global const float* x, int x_start, Axes x_strides,
    __global const float* y, int y_start, Axes y_strides,
    __global const float* z, int z_start, Axes z_strides,
    Axes sizes, int count, int function, float a, float b
) {
    int index = get_global_id(0);
    if (index >= count) return;
    #pragma unroll
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (index) {
            const int at = index % sizes.of[axis];
            index /= sizes.of[axis];
            out_start += at * out_strides.of[axis];
            x_start += at * x_strides.of[axis];
            y_start += at * y_strides.of[axis];
            z_start += at * z_strides.of[axis];
        }
    out[out_start] = apply(function, x[x_start], y[y_start], z[z_start], a, b);
}
