// Max pooling with the channels last. PyTorch's also writes where each maximum was, in 8 bytes.
// The window is SIDE x SIDE, and moves by STRIDE.

// A thread makes one group of channels, of `count` in all.
extern "C" __global__ void max_pool(
    const Group* __restrict__ x, Group* __restrict__ y, int count, int groups, int height, int width,
    int rows, int columns, int pad_above, int pad_left
) {
    EACH_IN_GRID(at, count) {
        const int group = at % groups, pixel = at / groups, image = pixel / (rows * columns);
        const int top = pixel / columns % rows * STRIDE - pad_above;
        const int left = pixel % columns * STRIDE - pad_left;
        float largest[8];
        UNROLLED(n, 8) largest[n] = __int_as_float(0xFF800000);  // Minus infinity.
        for (int row = max(top, 0); row < min(top + SIDE, height); row++)
            for (int column = max(left, 0); column < min(left + SIDE, width); column++) {
                const Group values = x[((image * height + row) * width + column) * groups + group];
                // A NaN is kept, so that an overflow shows in the outputs.
                UNROLLED(n, 8) if (values[n] > largest[n] || values[n] != values[n]) largest[n] = values[n];
            }
        y[at] = Group::of(largest);
    }
}
