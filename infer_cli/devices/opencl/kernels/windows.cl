// Pooling and depthwise convolution. Feature maps are NHWC, and each work-item computes one value.

typedef struct {
    int height, width, channels, out_height, out_width, out_channels, kernel_height, kernel_width;
    int stride_y, stride_x, dilation_y, dilation_x, top, left, bottom, right;
} Window;

#define LOCATE_WINDOW                                                                       \
    const int index = get_global_id(0);                                                  \
    if (index >= count) return;                                                          \
    const int channel = index % w.out_channels, pixel = index / w.out_channels;          \
    const int x0 = pixel % w.out_width * w.stride_x - w.left;                            \
    const int y0 = pixel / w.out_width % w.out_height * w.stride_y - w.top;              \
    image += pixel / (w.out_width * w.out_height) * w.height * w.width * w.channels;

__kernel void pool(
    __global float* out, __global const float* image, Window w, int count, int how, int count_pads
) {
    LOCATE_WINDOW
    float total = how == MAX ? -INFINITY : 0;
    int counted = 0;
    for (int i = 0, y = y0; i < w.kernel_height; i++, y += w.dilation_y)
        for (int j = 0, x = x0; j < w.kernel_width; j++, x += w.dilation_x) {
            const bool inside = y >= 0 && y < w.height && x >= 0 && x < w.width;
            if (inside) {
                const float value = image[(y * w.width + x) * w.channels + channel];
                total = how == MAX ? greater(total, value) : total + value;
            }
            counted += count_pads ? y < w.height + w.bottom && x < w.width + w.right : inside;
        }
    out[index] = how == MAX ? total : total / counted;
}

// `weights` is kernel_height x kernel_width x out_channels.
__kernel void depthwise(
    __global float* out, __global const float* image, __global const float* weights,
    __global const float* bias, __global const float* residual, Window w, int count,
    int has_residual, int function, float a, float b
) {
    LOCATE_WINDOW
    image += channel / (w.out_channels / w.channels);
    float total = bias[channel] + (has_residual ? residual[index] : 0);
    for (int i = 0, y = y0; i < w.kernel_height; i++, y += w.dilation_y)
        for (int j = 0, x = x0; j < w.kernel_width; j++, x += w.dilation_x)
            if (y >= 0 && y < w.height && x >= 0 && x < w.width)
                total += image[(y * w.width + x) * w.channels] *
                         weights[(i * w.kernel_width + j) * w.out_channels + channel];
    out[index] = apply(function, total, 0, 0, a, b);
}
