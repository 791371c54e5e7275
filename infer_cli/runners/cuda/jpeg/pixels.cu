// From coefficients to upright RGB, as libjpeg does it, but only for the window.

// Where the coefficient of a frequency is in zigzag order, which runs along the diagonals.
__device__ constexpr int zigzag(int down, int across) {
    const int diagonal = down + across;
    if (diagonal > 7) return 63 - zigzag(7 - down, 7 - across);
    return diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? down : across);
}

__device__ constexpr float cosine(int sixteenths) {  // Of that many times pi / 16.
    const float quarter[9] = {
        1, .98078528f, .92387953f, .83146961f, .70710678f, .55557023f, .38268343f, .19509032f, 0};
    const int folded = sixteenths % 32 > 16 ? 32 - sixteenths % 32 : sixteenths % 32;
    return folded > 8 ? -quarter[16 - folded] : quarter[folded];
}

// The inverse DCT to SIDE pixels. At reduced scale, a pixel is the mean of those that it replaces.
template <int SIDE>
struct Basis {
    float weights[SIDE][8];
    int order[8][8];

    __device__ constexpr Basis() : weights(), order() {
        for (int frequency = 0; frequency < 8; frequency++)
            for (int x = 0; x < 8; x++) {
                const float wave = frequency ? cosine((2 * x + 1) * frequency) : cosine(4);
                weights[x * SIDE / 8][frequency] += wave * SIDE / 16;
                order[frequency][x] = zigzag(frequency, x);
            }
    }
};

struct alignas(16) Block { short coefficients[64]; };
template <int SIDE>
struct alignas(SIDE) Row { Byte levels[SIDE]; };

__device__ inline float level(float x) { return fminf(fmaxf(floorf(x + 0.5f), 0), 255); }

template <int SIDE>
__device__ void transform_block(const Block block, const Byte* steps, Byte* corner, int pitch) {
    constexpr Basis<SIDE> basis;
    float across[8][SIDE] = {};
#pragma unroll
    for (int v = 0; v < 8; v++)
#pragma unroll
        for (int u = 0; u < 8; u++) {
            const float value = block.coefficients[basis.order[v][u]] * steps[basis.order[v][u]];
#pragma unroll
            for (int x = 0; x < SIDE; x++) across[v][x] += basis.weights[x][u] * value;
        }
#pragma unroll
    for (int y = 0; y < SIDE; y++) {
        Row<SIDE> row;
#pragma unroll
        for (int x = 0; x < SIDE; x++) {
            float sum = 128;
#pragma unroll
            for (int v = 0; v < 8; v++) sum += basis.weights[y][v] * across[v][x];
            row.levels[x] = level(sum);
        }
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
        const float luma = Plane(picture, 0).at(g, x, y);
        const float cb = g.components > 1 ? chroma_at(picture, 1, x, y) - 128 : 0;
        const float cr = g.components > 1 ? chroma_at(picture, 2, x, y) - 128 : 0;
        const float green = luma - 0.34414f * cb - 0.71414f * cr;
        picture.pixels[n] = {{(Byte)level(luma + 1.402f * cr), (Byte)level(green), (Byte)level(luma + 1.772f * cb)}};
    }
}
