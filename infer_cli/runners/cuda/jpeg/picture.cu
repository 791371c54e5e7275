// What the host tells the kernels about each picture. decoder.py joins the files of this folder,
// with this one first, and defines the names in capitals that are not defined here.
//
// Every buffer is sized and indexed by the host's geometry. A file's own bytes decide only what is
// written, never how far, so no file can make a kernel leave its buffers.

// The tests build the kernels as C++, with blocks of one thread. So all work is shared out by these.
#define EACH(n, count) for (int n = threadIdx.x; n < (count); n += blockDim.x)
#define EACH_IN_GRID(n, count) \
    for (int n = blockIdx.x * blockDim.x + threadIdx.x; n < (count); n += gridDim.x * blockDim.x)

// The bits of a picture's status. Only one that is just ENDED is decoded.
#define ENDED 1
#define FAULTY 2

typedef unsigned char Byte;

// One direction of the upright picture. Only a window of it is decoded: what the resize reads.
struct Axis {
    int size;            // Of the window, in pixels.
    int step_x, step_y;  // The way to the next pixel, in the picture as it is stored.
    float start, scale;  // Where in the window the first output pixel begins, and how wide each is.
};

// geometry.py packs this. A unit (an MCU) is a few blocks of luma, and one each of Cb and Cr.
struct Geometry {
    int width, height;           // As stored, at the reduced scale.
    int components;              // 1 or 3.
    int luma_across, luma_down;  // The blocks of luma in a unit.
    int luma_side, chroma_side;  // The pixels along a decoded block: 8, or fewer at reduced scale.
    int units_across, units_down;
    int left, top, columns, rows;  // The units that hold the window.
    int corner_x, corner_y;        // Where the window's top left pixel is stored.
    Axis across, down;
    int unused;  // It rounds the size up to whole words of 8 bytes.

    __device__ int luma_blocks() const { return luma_across * luma_down; }
    __device__ int blocks() const { return luma_blocks() + components - 1; }
    __device__ static int component(int block, int luma_blocks) {
        return block < luma_blocks ? 0 : block - luma_blocks + 1;
    }
};

struct Coding;
struct Chunk;
struct alignas(4) Pixel { Byte rgb[3]; };
struct alignas(8) FinePixel { short rgb[3]; };

// The buffers are in the order in which the kernels fill them.
struct Picture {
    const Byte* data;
    Coding* coding;
    Chunk* chunks;
    short* coefficients;  // 64 for each block of the window's units, in zigzag order.
    Byte* planes;         // Y, Cb and Cr of those units.
    Pixel* pixels;        // The upright window.
    FinePixel* narrowed;  // The same, resized across.
    const Byte* colors;   // A table from its colour profile to sRGB, or null.
    long long length, first_chunk, slot;
    Geometry geometry;
};
