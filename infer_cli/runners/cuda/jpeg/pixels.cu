// From coefficients to upright RGB, bit for bit as libjpeg does it, but only for the window.

// Where the coefficient of a frequency is in zigzag order, which runs along the diagonals.
__device__ constexpr int zigzag(int down, int across) {
    const int diagonal = down + across;
    if (diagonal > 7) return 63 - zigzag(7 - down, 7 - across);
    return diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? down : across);
}

// The inverse DCT to SIDE pixels, as a matrix: a row for each pixel of the first half, and a column
// for each frequency. The second half mirrors the first, with the odd frequencies negated.
// The weights are cosines, summed over the pixels that one replaces at reduced scale. They are
// rounded just as libjpeg's factors make them, since a level here and there can change a close call.
template <int SIDE>
struct Basis {
    static constexpr int HALF = (SIDE + 1) / 2, SCALE_BITS = SIDE == 8 ? 0 : SIDE == 4 ? 1 : SIDE == 2 ? 2 : 3;
    int weights[HALF][8], order[8][8];

    __device__ constexpr Basis() : weights(), order() {
        const int rows[8][8] = {
            {65536},                                               // SIDE 1
            {32768, 29692, 0, -10426, 0, 6967, 0, -5906},          // SIDE 2
            {16384, 20995, 15137, 7373, 0, -4926, -6270, -4176},   // SIDE 4
            {16384, 8697, -15137, -17799, 0, 11893, 6270, -1730},
            {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},    // SIDE 8
            {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
            {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
            {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
        };
        for (int frequency = 0; frequency < 8; frequency++)
            for (int x = 0; x < 8; x++) {
                if (x < HALF) weights[x][frequency] = rows[SIDE / 2 + x][frequency];
                order[frequency][x] = zigzag(frequency, x);
            }
    }
};

// Transform one line, and drop this many bits. The sums are unsigned, so absurd data only wraps.
template <int SIDE>
__device__ void transform_line(const int* frequencies, int* pixels, int bits) {
    constexpr Basis<SIDE> basis;
    bits += basis.SCALE_BITS;
#pragma unroll
    for (int x = 0; x < basis.HALF; x++) {
        unsigned sums[2] = {1u << (bits - 1), 0};  // Of the even frequencies, and of the odd.
#pragma unroll
        for (int n = 0; n < 8; n++) sums[n % 2] += (unsigned)basis.weights[x][n] * frequencies[n];
        pixels[x] = (int)(sums[0] + sums[1]) >> bits;
        pixels[SIDE - 1 - x] = (int)(sums[0] - sums[1]) >> bits;
    }
}

struct alignas(16) Block { short coefficients[64]; };
template <int SIDE>
struct alignas(SIDE) Row { Byte levels[SIDE]; };

__device__ inline Byte clamped(int x) { return max(0, min(x, 255)); }

template <int SIDE>
__device__ void transform_block(const Block block, const Byte* steps, Byte* corner, int pitch) {
    constexpr Basis<SIDE> basis;
    int columns[8][SIDE], line[8], pixels[SIDE];
#pragma unroll
    for (int u = 0; u < 8; u++) {
#pragma unroll
        for (int v = 0; v < 8; v++) line[v] = block.coefficients[basis.order[v][u]] * steps[basis.order[v][u]];
        transform_line<SIDE>(line, columns[u], 11);
    }
#pragma unroll
    for (int y = 0; y < SIDE; y++) {
#pragma unroll
        for (int u = 0; u < 8; u++) line[u] = columns[u][y];
        transform_line<SIDE>(line, pixels, 18);
        Row<SIDE> row;
#pragma unroll
        for (int x = 0; x < SIDE; x++) row.levels[x] = clamped(pixels[x] + 128);
        *(Row<SIDE>*)(corner + y * pitch) = row;
    }
}

// One component's samples, for the units of the window.
struct Plane {
    Byte* samples;
    int side, unit_width, unit_height, pitch;

    __device__ Plane(const Picture& picture, int component) {
        const Geometry& g = picture.geometry;
        side = component ? g.chroma_side : g.luma_side;
        unit_width = component ? side : side * g.luma_across;
        unit_height = component ? side : side * g.luma_down;
        pitch = g.columns * unit_width;
        const int luma = g.luma_blocks() * g.luma_side * g.luma_side;
        samples = picture.planes + (component ? luma + (component - 1) * side * side : 0) * g.columns * g.rows;
    }
    // `x` and `y` count from the corner of the whole picture.
    __device__ int at(const Geometry& g, int x, int y) const {
        return samples[(y - g.top * unit_height) * pitch + x - g.left * unit_width];
    }
};

// One thread takes one block. A row of the grid takes one picture, as in all the kernels after it.
extern "C" __global__ void transform(const Picture* pictures, const int* statuses) {
    if (statuses[blockIdx.y] != ENDED) return;
    const Picture picture = pictures[blockIdx.y];
    const Geometry& g = picture.geometry;
    const int units = g.columns * g.rows;
    EACH_IN_GRID(n, units * g.blocks()) {
        const int unit = n % units, block = n / units;
        const int component = Geometry::component(block, g.luma_blocks()), inner = component ? 0 : block;
        const Plane plane(picture, component);
        const int x = unit % g.columns * plane.unit_width + inner % g.luma_across * plane.side;
        const int y = unit / g.columns * plane.unit_height + inner / g.luma_across * plane.side;
        const Block& source = ((const Block*)picture.coefficients)[unit * g.blocks() + block];
        const Byte* steps = picture.coding->steps[component];
        Byte* corner = plane.samples + y * plane.pitch + x;
        if (plane.side == 8) transform_block<8>(source, steps, corner, plane.pitch);
        if (plane.side == 4) transform_block<4>(source, steps, corner, plane.pitch);
        if (plane.side == 2) transform_block<2>(source, steps, corner, plane.pitch);
        if (plane.side == 1) transform_block<1>(source, steps, corner, plane.pitch);
    }
}

// Where two pixels share a sample, each takes 3/4 of it and 1/4 of the next one on its own side.
struct Neighbours {
    int near, far;

    __device__ Neighbours(int pixel, int pixels, bool is_shared, bool blends) {
        near = far = is_shared ? pixel / 2 : pixel;
        if (is_shared && blends) far = max(0, min(near + (pixel % 2 ? 1 : -1), (pixels - 1) / 2));
    }
};

__device__ inline int chroma_at(const Picture& picture, int component, int x, int y) {
    const Geometry& g = picture.geometry;
    const Plane plane(picture, component);
    const bool wide = g.luma_across * g.luma_side > plane.side, tall = g.luma_down * g.luma_side > plane.side;
    if (!wide && !tall) return plane.at(g, x, y);
    const bool blends = g.luma_side > 1 && (!wide || g.width > 4);  // These are libjpeg's exceptions,
    const int half = wide && tall ? 8 - x % 2 : 4 + 4 * ((wide ? x : y) % 2);  // and its rounding.
    const Neighbours across(x, g.width, wide, blends), down(y, g.height, tall, blends);
    const int near = 3 * plane.at(g, across.near, down.near) + plane.at(g, across.far, down.near);
    const int far = 3 * plane.at(g, across.near, down.far) + plane.at(g, across.far, down.far);
    return (3 * near + far + half) >> 4;
}

// One thread makes one pixel.
extern "C" __global__ void to_rgb(const Picture* pictures, const int* statuses) {
    if (statuses[blockIdx.y] != ENDED) return;
    const Picture picture = pictures[blockIdx.y];
    const Geometry& g = picture.geometry;
    EACH_IN_GRID(n, g.across.size * g.down.size) {
        const int column = n % g.across.size, row = n / g.across.size;
        const int x = g.corner_x + column * g.across.step_x + row * g.down.step_x;
        const int y = g.corner_y + column * g.across.step_y + row * g.down.step_y;
        const int luma = (Plane(picture, 0).at(g, x, y) << 16) + (1 << 15);  // JFIF's sums, in 16.16 bits.
        const int cb = g.components > 1 ? chroma_at(picture, 1, x, y) - 128 : 0;
        const int cr = g.components > 1 ? chroma_at(picture, 2, x, y) - 128 : 0;
        const int red = luma + 91881 * cr, green = luma - 22554 * cb - 46802 * cr, blue = luma + 116130 * cb;
        picture.pixels[n] = {{clamped(red >> 16), clamped(green >> 16), clamped(blue >> 16)}};
    }
}
