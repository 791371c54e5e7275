// Turns, resizes, crops, colour-manages and normalises a batch of RGB pictures of mixed sizes.
// One thread makes one pixel. The host defines VALUE, a type as wide as the model's input, and
// FILTER, one of these:

#define LINEAR 0  // OpenCV's two: a fixed number of taps, and edges that repeat.
#define CUBIC 1
#define PILLOW_BILINEAR 2  // Pillow's: wider as they shrink, and renormalised at the edges.
#define PILLOW_BICUBIC 3
#define PILLOW_LANCZOS 4
#define PILLOW_HAMMING 5

#define ANTIALIASED (FILTER >= PILLOW_BILINEAR)
#define GRID 86  // A colour table has a point at every third level.

struct Picture {
    const unsigned char* corner;  // The top left pixel, once upright.
    const unsigned char* colors;  // To sRGB, or null.
    long long right, down;        // Steps in bytes, which do the turning.
    long long shared_across, shared_down;  // Whether pairs of pixels have one colour sample.
    long long width, height, resized_width, resized_height, left, top;
    long long slot;
};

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

// The source pixels from `first` to before `last` make one output pixel, along one axis.
struct Taps {
    int first, last, size;
    float start, step;

    __device__ Taps(int output, int source, int target) : size(source) {
        const double scale = (double)source / target, centre = (output + 0.5) * scale;
        const double stretch = ANTIALIASED && scale > 1 ? scale : 1;
        const int reach = FILTER == PILLOW_LANCZOS ? 3 : FILTER == CUBIC || FILTER == PILLOW_BICUBIC ? 2 : 1;
        first = (int)floor(centre - reach * stretch + 0.5);
        last = (int)floor(centre + reach * stretch + 0.5);
        if (ANTIALIASED) first = first < 0 ? 0 : first, last = last > size ? size : last;
        start = (first + 0.5 - centre) / stretch;
        step = 1 / stretch;
    }
    __device__ float at(int tap) const {
        return tap >= first && tap < last ? weight(start + (tap - first) * step) : 0;
    }
    __device__ int inside(int tap) const { return tap < 0 ? 0 : tap >= size ? size - 1 : tap; }
};

// nvJPEG repeats a shared colour sample where libjpeg blends it with the next. The blend equals
// filtering the repeated colour, but not the brightness, with 1/4, 1/2, 1/4.
struct Sum {
    float plain[3] = {0, 0, 0}, blended[3] = {0, 0, 0}, total = 0, before = 0, now = 0;

    // `next` is the weight of the pixel after this one.
    __device__ void add(const float* rgb, float next) {
        const float smooth = 0.25f * (before + next) + 0.5f * now;
        for (int c = 0; c < 3; c++) plain[c] += now * rgb[c], blended[c] += smooth * rgb[c];
        total += now, before = now, now = next;
    }
    __device__ float result(int c, bool shared) const {
        const float brightness = 0.299f * (plain[0] - blended[0]) + 0.587f * (plain[1] - blended[1]) +
                                 0.114f * (plain[2] - blended[2]);
        return (shared ? blended[c] + brightness : plain[c]) / total;
    }
};

__device__ inline float level(float x) { return fminf(fmaxf(floorf(x + 0.5f), 0), 255); }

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
extern "C" __global__ void resize(
    const Picture* pictures, const VALUE* values, VALUE* out, int width, int height, int swapped
) {
    const int place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place >= width * height) return;
    const Picture p = pictures[blockIdx.y];
    const Taps across(place % width + p.left, p.width, p.resized_width);
    const Taps down(place / width + p.top, p.height, p.resized_height);
    const int more_across = p.shared_across, more_down = p.shared_down;

    Sum rows;
    float rgb[3];
    rows.now = down.at(down.first - more_down);
    for (int y = down.first - more_down; y < down.last + more_down; y++) {
        const unsigned char* line = p.corner + down.inside(y) * p.down;
        Sum row;
        row.now = across.at(across.first - more_across);
        for (int x = across.first - more_across; x < across.last + more_across; x++) {
            for (int c = 0; c < 3; c++) rgb[c] = line[across.inside(x) * p.right + c];
            row.add(rgb, across.at(x + 1));
        }
        for (int c = 0; c < 3; c++) rgb[c] = row.result(c, more_across);
        if (ANTIALIASED)  // Pillow keeps 8 bits between its two passes.
            for (int c = 0; c < 3; c++) rgb[c] = level(rgb[c]);
        rows.add(rgb, down.at(y + 1));
    }
    for (int c = 0; c < 3; c++) rgb[c] = level(rows.result(c, more_down));
    if (p.colors) to_srgb(p.colors, rgb);

    VALUE* pixel = out + (p.slot * width * height + place) * 3;
    for (int c = 0; c < 3; c++) pixel[c] = values[256 * c + (int)(swapped ? rgb[2 - c] : rgb[c])];
}
