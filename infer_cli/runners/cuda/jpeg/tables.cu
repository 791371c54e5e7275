// Reading a baseline JPEG's Huffman and quantisation tables. ITU-T T.81 defines them in Annex B.

#define QUICK_BITS 10  // Codes up to this long take a single look-up.

// What one Huffman code says, in 16 bits.
struct Symbol {
    static constexpr int END_OF_BLOCK = 64, INVALID = 127;  // Both advance past the block's end.
    unsigned short packed;

    __device__ static Symbol of(int code_bits, int value_bits, int advance) {
        return {(unsigned short)((code_bits + value_bits) | value_bits << 5 | advance << 9)};
    }
    __device__ int bits() const { return packed & 31; }  // Of the code, and the value after it.
    __device__ int value_bits() const { return packed >> 5 & 15; }
    __device__ int advance() const { return packed >> 9; }  // By how many coefficients.
};

// The codes of one length are consecutive numbers, and follow the shorter ones.
struct Table {
    int limit[17];   // By length: the first 16 bits that are past its codes.
    int offset[17];  // By length: from a code to its place in `meanings`.
    int is_dc;
    Byte meanings[256];
    Symbol quick[1 << QUICK_BITS];  // By the next bits. Zero stands for a longer code.

    __device__ bool read(const Byte* counts, bool dc) {
        int code = 0, count = 0;
        for (int length = 1; length <= 16; length++) {
            offset[length] = count - code;
            count += counts[length - 1], code += counts[length - 1];
            if (code >= 1 << length || count > 256) return false;  // No code is all ones.
            limit[length] = code << (16 - length);
            code *= 2;
        }
        is_dc = dc;
        for (int n = 0; n < count; n++)
            if ((meanings[n] = counts[16 + n]) > 11 && dc) return false;
        return true;
    }
    // `next` is the next 16 bits, which start with no code of fewer than `length`.
    __device__ Symbol search(int next, int length) const {
        while (length <= 16 && next >= limit[length]) length++;
        if (length > 16) return Symbol::of(16, 0, Symbol::INVALID);
        const int meaning = meanings[(next >> (16 - length)) + offset[length]];
        const int zeros = meaning >> 4, value_bits = meaning & 15;
        if (is_dc || value_bits || zeros == 15) return Symbol::of(length, value_bits, zeros + 1);
        return Symbol::of(length, 0, zeros ? Symbol::INVALID : Symbol::END_OF_BLOCK);
    }
    __device__ Symbol find(unsigned next) const {
        const Symbol symbol = quick[next >> (32 - QUICK_BITS)];
        return symbol.packed ? symbol : search(next >> 16, QUICK_BITS + 1);
    }
};

struct Coding {
    int start, end;  // Of the coded data. A start of 0 is for a header that will not do.
    int interval;    // The units between two restart markers.
    int choices;     // Four bits for each block of a unit: its DC table, and its AC table above.
    Byte steps[3][64];  // Each component's quantisation steps, in zigzag order.
    Table tables[4];    // DC 0 and 1, then AC 0 and 1.
};
static_assert(sizeof(Coding) <= CODING_BYTES, "decoder.py leaves too little room");

// Where in a file its segments and tables are. Zero stands for one that is missing.
struct Segments {
    int frame, scan, data, interval;
    int huffman[4], quantization[4];

    __device__ static int number(const Byte* at) { return at[0] << 8 | at[1]; }

    __device__ bool read(const Byte* file, int length) {
        *this = {};
        for (int at = 2, next; !scan; at = next) {
            if (at + 6 > length || (next = at + 2 + number(file + at + 2)) > length) return false;
            const int marker = file[at + 1], content = at + 4;
            if (marker == 0xC0 && (frame || next != content + 6 + 3 * components(file, content, next)))
                return false;
            if (marker == 0xDD && next != content + 2) return false;
            if (marker == 0xC4 && !find_huffman(file, content, next)) return false;
            if (marker == 0xDB && !find_quantization(file, content, next)) return false;
            if (marker == 0xC0) frame = content;
            if (marker == 0xDD) interval = number(file + content);
            if (marker == 0xDA) scan = content, data = next;
        }
        return frame;
    }
    __device__ static int components(const Byte* file, int frame, int end) {
        return frame + 6 <= end ? file[frame + 5] : 0;
    }
    __device__ bool find_huffman(const Byte* file, int at, int end) {
        while (at + 17 <= end && !(file[at] & ~0x11)) {
            const int counts = huffman[file[at] >> 3 | (file[at] & 1)] = at + 1;
            at += 17;
            for (int n = 0; n < 16; n++) at += file[counts + n];
        }
        return at == end;
    }
    __device__ bool find_quantization(const Byte* file, int at, int end) {
        for (; at + 65 <= end && file[at] < 4; at += 65) quantization[file[at]] = at + 1;
        return at == end;
    }
};

// Return false unless the file has one whole scan of the components that the host has planned for.
__device__ inline bool choose_tables(const Picture& picture, const Segments& found, int* steps) {
    const Geometry& geometry = picture.geometry;
    const Byte *frame = picture.data + found.frame, *scan = picture.data + found.scan;
    const int count = geometry.components;
    if (frame[5] != count || scan[0] != count || found.data != found.scan + 4 + 2 * count) return false;
    const Byte* range = scan + 1 + 2 * count;
    if (range[0] != 0 || range[1] != 63 || range[2] != 0) return false;
    int choices = 0;
    for (int block = 0; block < geometry.blocks(); block++) {
        const int n = Geometry::component(block, geometry.luma_blocks());
        const Byte *stored = frame + 6 + 3 * n, *coded = scan + 1 + 2 * n;
        if (coded[0] != stored[0] || coded[1] & ~0x11 || stored[2] > 3) return false;
        const int dc = coded[1] >> 4, ac = 2 + (coded[1] & 1);
        steps[n] = found.quantization[stored[2]];
        if (!found.huffman[dc] || !found.huffman[ac] || !steps[n]) return false;
        choices |= (dc | ac << 2) << 4 * block;
    }
    picture.coding->choices = choices;
    return true;
}

// One block takes one picture.
extern "C" __global__ void read_tables(const Picture* pictures) {
    __shared__ Segments found;
    __shared__ int steps[3];
    const Picture& picture = pictures[blockIdx.x];
    const Geometry& geometry = picture.geometry;
    Coding& coding = *picture.coding;

    bool wrong = false;
    if (!threadIdx.x) {
        coding.start = 0;
        wrong = !found.read(picture.data, picture.length) || !choose_tables(picture, found, steps);
    }
    if (__syncthreads_or(wrong)) return;
    EACH(n, 4) if (found.huffman[n]) wrong |= !coding.tables[n].read(picture.data + found.huffman[n], n < 2);
    if (__syncthreads_or(wrong)) return;

    EACH(n, 4 << QUICK_BITS) if (found.huffman[n >> QUICK_BITS]) {
        Table& table = coding.tables[n >> QUICK_BITS];
        const int bits = n % (1 << QUICK_BITS), next = bits << (16 - QUICK_BITS);
        table.quick[bits] = next < table.limit[QUICK_BITS] ? table.search(next, 1) : Symbol{0};
    }
    EACH(n, 64 * geometry.components) coding.steps[n / 64][n % 64] = picture.data[steps[n / 64] + n % 64];
    if (threadIdx.x) return;
    coding.start = found.data, coding.end = picture.length;
    coding.interval = found.interval ? found.interval : geometry.units_across * geometry.units_down;
}
