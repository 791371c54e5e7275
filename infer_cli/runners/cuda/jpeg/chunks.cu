// Cutting the coded data into parts, one for each thread, and taking the markers out of them.
//
// In coded data FF 00 stands for FF, FF D0 to FF D7 are restart markers, and any other FF ends it.
// A block of threads takes a chunk, which is PARTS parts of PART_BYTES bytes.

#define WORDS (PART_BYTES / 4 + 4)         // With the start of the next part, for a code across both.
#define MOST_MARKERS (PART_BYTES / 2 + 3)  // With the entry that ends the list.

struct Marker {
    static constexpr int END = 8, NONE = 9;  // The numbers after those of the restart markers.
    unsigned short packed;

    __device__ static Marker at(int byte, int number) { return {(unsigned short)(byte << 4 | number)}; }
    __device__ int number() const { return packed & 15; }
    __device__ int bit() const { return number() == NONE ? 1 << 30 : (packed >> 4) * 8; }
};

// Where a decoder stands: how far into a part, at which block of a unit, and at which coefficient.
struct alignas(4) Place {
    short bit;
    Byte block, coefficient;

    __device__ bool operator!=(const Place& other) const {
        return bit != other.bit || block != other.block || coefficient != other.coefficient;
    }
};

// What a stretch of coded data holds.
struct Tally {
    int units, markers;
    // The DC differences since the last marker, added up in 21 bits for each component.
    unsigned long long dc;

    __device__ void append(const Tally& next) {
        units += next.units, markers += next.markers;
        dc = next.dc + (next.markers ? 0 : dc);
    }
};

// The part comes last in each index, so that neighbouring threads read neighbouring addresses.
struct Chunk {
    unsigned words[WORDS][PARTS];  // The first byte of each is at the top.
    Marker markers[MOST_MARKERS][PARTS];
    int bits[PARTS];
    // What huffman.cu finds:
    Place from[PARTS], to[PARTS];
    Tally tallies[PARTS], total;
    Place exits[ROUNDS];  // Where its last part came out, after each round.
};
static_assert(sizeof(Chunk) <= CHUNK_BYTES, "decoder.py leaves too little room");

// The chunk that a block of threads takes. `owners` has the picture of each block.
struct Share {
    const Picture& picture;
    const Coding& coding;
    int owner, number;

    __device__ Share(const Picture* pictures, const int* owners)
        : picture(pictures[owners[blockIdx.x]]), coding(*picture.coding), owner(owners[blockIdx.x]),
          number(blockIdx.x - picture.first_chunk) {}
    __device__ Chunk& chunk() const { return picture.chunks[number]; }
    __device__ int start() const { return coding.start + number * PARTS * PART_BYTES; }
    // How many of its parts begin before the byte `end`.
    __device__ int parts_before(int end) const {
        const int count = coding.start && end > start() ? (end - start() - 1) / PART_BYTES + 1 : 0;
        return count < PARTS ? count : PARTS;
    }
};

struct CodedData {
    const Byte* data;
    int length;

    __device__ int after(int at) const { return at + 1 < length ? data[at + 1] : 0xFF; }
    __device__ bool is_restart(int at) const {
        return at < length && data[at] == 0xFF && (after(at) & 0xF8) == 0xD0;
    }
    // Move a boundary past what belongs to the byte before it: a stuffed zero, and a restart marker.
    __device__ int boundary(int at) const {
        if (at < length && data[at - 1] == 0xFF && (!data[at] || is_restart(at - 1))) at++;
        return is_restart(at) ? at + 2 : at;
    }
};

// Fill in one part. Return where the coded data ends, if that is in it or at its end, or else 0.
__device__ inline int unstuff_part(CodedData coded, int at, int stop, Chunk& chunk, int part) {
    unsigned word = 0;
    int bytes = 0, own = 0, markers = 0, end = 0;
    while (at < coded.length && bytes < own + 4) {
        const int byte = coded.data[at], marker = byte == 0xFF ? coded.after(at) : 0;
        if (marker && coded.is_restart(at) && at < stop) {
            chunk.markers[markers++][part] = Marker::at(bytes, marker & 7);
        } else if (marker) {
            if (at <= stop && !coded.is_restart(at)) end = at;
            if (end && marker == 0xD9) chunk.markers[markers++][part] = Marker::at(bytes, Marker::END);
            break;
        } else {
            word = word << 8 | byte;
            if (++bytes % 4 == 0) chunk.words[bytes / 4 - 1][part] = word;
            if (at < stop) own = bytes;
        }
        at += byte == 0xFF ? 2 : 1;
    }
    chunk.words[bytes / 4][part] = bytes % 4 ? word << (32 - 8 * (bytes % 4)) : 0;
    for (int n = bytes / 4 + 1; n < WORDS; n++) chunk.words[n][part] = 0;
    chunk.markers[markers][part] = Marker::at(0, Marker::NONE);
    chunk.bits[part] = 8 * own;
    return end;
}

// This also finds the end of the coded data. Phones put further pictures, and videos, after it.
extern "C" __global__ void unstuff(const Picture* pictures, const int* owners) {
    const Share share(pictures, owners);
    const CodedData coded = {share.picture.data, (int)share.picture.length};
    EACH(part, share.parts_before(coded.length)) {
        const int even = share.start() + part * PART_BYTES;
        const int at = share.number || part ? coded.boundary(even) : even;
        const int end = unstuff_part(coded, at, coded.boundary(even + PART_BYTES), share.chunk(), part);
        // A part that begins within a stuffed zero or a marker of the end has nothing of its own.
        if (end) atomicMin(&share.picture.coding->end, end < even + PART_BYTES ? end : even + PART_BYTES);
    }
}
