// The matrix product of two tensors of any strides. A product with weights uses convolve.cl instead.
__kernel void matmul(
    __global float* out, __global const float* a, int a_start, Axes a_strides, int a_step,
    __global const float* b, int b_start, Axes b_strides, int b_step, Axes sizes, int count, int depth
) {
    const int index = get_global_id(0);
    if (index >= count) return;
    a += a_start + offset_of(index, sizes, a_strides);
    b += b_start + offset_of(index, sizes, b_strides);
    float total = 0;
    for (int k = 0; k < depth; k++) total += a[k * a_step] * b[k * b_step];
    out[index] = total;
}
