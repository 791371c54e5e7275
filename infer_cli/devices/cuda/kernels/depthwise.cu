// A depthwise convolution and its bias, with the channels last. cuDNN takes a pass for each.
// The window has SIDE x SIDE taps, and moves by STRIDE.

// A thread makes one group of channels for a run of RUN pixels in a row, which share what it reads.
extern "C" __global__ void depthwise(
    const Group* __restrict__ x, const Group* __restrict__ weights, const Group* __restrict__ biases,
    Group* __restrict__ y, int count, int groups, int height, int width, int rows, int columns,
    int pad_above, int pad_left
) {
    const int runs = (columns + RUN - 1) / RUN;
    EACH_IN_GRID(at, count) {
        const int group = at % groups, first = at / groups % runs * RUN, line = at / groups / runs;
        const int image = line / rows, top = line % rows * STRIDE - pad_above, left = first * STRIDE - pad_left;
        const Group bias = biases[group];
        float sums[RUN][8];
        UNROLLED(pixel, RUN) UNROLLED(n, 8) sums[pixel][n] = bias[n];

        for (int row = max(top, 0); row < min(top + SIDE, height); row++) {
            const Group* inputs = x + (image * height + row) * width * groups + group;
            Group taps[SIDE];
            UNROLLED(tap, SIDE) taps[tap] = weights[((row - top) * SIDE + tap) * groups + group];
            UNROLLED(offset, (RUN - 1) * STRIDE + SIDE) {
                const int column = left + offset;
                Group values = {};
                if (column >= 0 && column < width) values = inputs[column * groups];
                UNROLLED(pixel, RUN) if (const int tap = offset - pixel * STRIDE; tap >= 0 && tap < SIDE) {
                    UNROLLED(n, 8) sums[pixel][n] += values[n] * taps[tap][n];
                }
            }
        }
        UNROLLED(pixel, RUN) if (first + pixel < columns) {
            y[(line * columns + first + pixel) * groups + group] = Group::of(sums[pixel]);
        }
    }
}
