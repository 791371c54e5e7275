// Resizing the window across and then down, and making the model's values of the result.
// VALUE is a type as wide as the model's input, and FILTER is one of these:

#define LINEAR 0  // OpenCV's two: a fixed number of taps, and edges that repeat.
#define CUBIC 1
#define PILLOW_BILINEAR 2  // Pillow's: wider as they shrink, and renormalised at the edges.
#define PILLOW_BICUBIC 3
#define PILLOW_LANCZOS 4
#define PILLOW_HAMMING 5

#define ANTIALIASED (FILTER >= PILLOW_BILINEAR)
#define GRID 86  // A colour table has a point at every third level.
#define ROWS_AT_ONCE 4  // They share the cost of the weights.
#define FINE (FILTER == LINEAR ? 128.0f : 64.0f)  // A FinePixel counts in such fractions of a level.

__device__ inline float level(float x) { return fminf(fmaxf(floorf(x + 0.5f), 0), 255); }

__device__ inline float sinc(float x) {
    return x == 0 ? 1 : sinf(3.14159265f * x) / (3.14159265f * x);
}

__device__ inline float weight(float x) {
    x = fabsf(x);
    if (FILTER == PILLOW_LANCZOS) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (FILTER == PILLOW_HAMMING) return x < 1 ? sinc(x) * (0.54f + 0.46f * cosf(3.14159265f * x)) : 0;
    if (FILTER == LINEAR || FILTER == PILLOW_BILINEAR) return fmaxf(1 - x, 0);
    const float a = FILTER == CUBIC ? -0.75f : -0.5f;
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// The window's pixels from `first` to before `last` make one output pixel, along one axis.
struct Taps {
    int first, last, size;
    float centre, shrink;

    __device__ Taps(const Axis& axis, int output) : size(axis.size) {
        const int support = FILTER == PILLOW_LANCZOS ? 3 : FILTER == CUBIC || FILTER == PILLOW_BICUBIC ? 2 : 1;
        const float stretch = ANTIALIASED ? fmaxf(axis.scale, 1) : 1;
        centre = axis.start + (output + 0.5f) * axis.scale, shrink = 1 / stretch;
        first = floorf(centre - support * stretch + 0.5f), last = floorf(centre + support * stretch + 0.5f);
        if (ANTIALIASED) first = max(first, 0), last = min(last, size);
    }
    __device__ float weight_of(int tap) const {
        const float exact = weight((tap + 0.5f - centre) * shrink);
        return ANTIALIASED ? exact : rintf(2048 * exact) / 2048;  // OpenCV's have 11 bits.
    }
    __device__ int inside(int tap) const { return max(0, min(tap, size - 1)); }
};

extern "C" __global__ void resize_across(const Picture* pictures, const int* statuses, int width) {
    if (statuses[blockIdx.y] != ENDED) return;
    const Picture picture = pictures[blockIdx.y];
    const int columns = picture.geometry.across.size, rows = picture.geometry.down.size;
    EACH_IN_GRID(n, width * ((rows + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE)) {
        const int x = n % width, top = n / width * ROWS_AT_ONCE;
        const Taps taps(picture.geometry.across, x);
        float sums[ROWS_AT_ONCE][3] = {}, total = 0;
        for (int tap = taps.first; tap < taps.last; tap++) {
            const float share = taps.weight_of(tap);
            total += share;
            for (int row = 0; row < ROWS_AT_ONCE; row++) {
                const Pixel pixel = picture.pixels[min(top + row, rows - 1) * columns + taps.inside(tap)];
                for (int c = 0; c < 3; c++) sums[row][c] += share * pixel.rgb[c];
            }
        }
        for (int row = 0; row < ROWS_AT_ONCE; row++) {
            FinePixel result = {};
            for (int c = 0; c < 3; c++) {
                const float sum = sums[row][c];  // Pillow keeps 8 bits of it.
                result.rgb[c] = floorf(FINE * (ANTIALIASED ? level(sum * (1 / total)) : sum));
            }
            if (top + row < rows) picture.narrowed[(top + row) * width + x] = result;
        }
    }
}

__device__ inline void to_srgb(const unsigned char* colors, float* rgb) {
    float mixed[3] = {0, 0, 0};
    for (int corner = 0; corner < 8; corner++) {
        int index = 0;
        float share = 1;
        for (int c = 0; c < 3; c++) {
            const int below = (int)rgb[c] / 3, up = corner >> c & 1;
            const float past = (rgb[c] - 3 * below) / 3;
            index = index * GRID + (up && past > 0 ? below + 1 : below);
            share *= up ? past : 1 - past;
        }
        for (int c = 0; c < 3; c++) mixed[c] += share * colors[3 * index + c];
    }
    for (int c = 0; c < 3; c++) rgb[c] = level(mixed[c]);
}

// `values` has each output channel's value for all 256 levels. `out` is slots x height x width x 3.
extern "C" __global__ void resize_down(
    const Picture* pictures, const int* statuses, const VALUE* values, VALUE* out, int width,
    int height, int swapped
) {
    if (statuses[blockIdx.y] != ENDED) return;
    const Picture picture = pictures[blockIdx.y];
    EACH_IN_GRID(n, width * height) {
        const Taps taps(picture.geometry.down, n / width);
        float rgb[3] = {}, total = 0;
        for (int tap = taps.first; tap < taps.last; tap++) {
            const float share = taps.weight_of(tap);
            const FinePixel pixel = picture.narrowed[taps.inside(tap) * width + n % width];
            total += share;
            for (int c = 0; c < 3; c++) {
                // OpenCV's linear filter rounds each term down to a quarter of a level.
                if (FILTER == LINEAR) rgb[c] += ((int)(2048 * share) * pixel.rgb[c] >> 16) * (FINE / 4);
                else rgb[c] += share * pixel.rgb[c];
            }
        }
        for (int c = 0; c < 3; c++) rgb[c] = level(rgb[c] * (1 / (ANTIALIASED ? FINE * total : FINE)));
        if (picture.colors) to_srgb(picture.colors, rgb);
        VALUE* pixel = out + (picture.slot * width * height + n) * 3;
        for (int c = 0; c < 3; c++) pixel[c] = values[256 * c + (int)(swapped ? rgb[2 - c] : rgb[c])];
    }
}
