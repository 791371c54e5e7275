// Finds out whether a baseline JPEG's coded data is exactly its picture, which nvJPEG never says:
// it reports success on a file that was cut short, and leaves old pixels where the rest should be.
//
// One block takes one file, and each thread walks the Huffman codes of one part of it. A thread has
// to guess where a code begins, but a walk from the wrong place soon falls into step. So each walks
// again from where the one before it came out, until nothing changes.

#define PARTS 512
#define SMALLEST_PART 128
#define MOST_BLOCKS 6  // In one unit of 4:2:0.
#define EACH(n, count) for (int n = threadIdx.x; n < (count); n += blockDim.x)

typedef unsigned char Byte;

struct File {
    const Byte* data;
    long long length;
};

// The codes of one length are consecutive numbers, and follow the shorter ones.
struct Table {
    int limit[18];       // By length: the first 16 bits that are past its codes.
    int offset[17];      // By length: from a code to its place in `symbols`.
    Byte shortest[256];  // By the next 8 bits: the least length that their code can have.
    Byte symbols[256];

    __device__ bool read(const Byte* counts, bool dc) {
        int code = 0, count = 0;
        for (int length = 1; length <= 16; length++) {
            offset[length] = count - code;
            count += counts[length - 1], code += counts[length - 1];
            if (code >= 1 << length || count > 256) return false;  // No code is all ones.
            limit[length] = code << (16 - length);
            code *= 2;
        }
        limit[17] = 1 << 16;
        for (int bits = 0, length = 1; bits < 256; shortest[bits++] = length)
            while (bits << 8 >= limit[length]) length++;
        for (int n = 0; n < count; n++)
            if ((symbols[n] = counts[16 + n]) > 11 && dc) return false;
        return true;
    }
};

struct Scan {
    int start, end;           // Of the coded data. A start of 0 is for a header that will not do.
    int units, interval;      // How many units (MCUs) there are, and between two restart markers.
    int blocks;               // In each unit.
    int tables;               // Four bits for each of those: its DC table, and its AC table above.
    int sources[4];           // Where each table is defined: DC 0 and 1, then AC 0 and 1.

    __device__ void read(const Byte* data, int length) {
        int frame = 0, at = 2, next;
        start = interval = blocks = tables = sources[0] = sources[1] = sources[2] = sources[3] = 0;
        end = length;
        for (;; at = next) {
            if (at + 6 > length || (next = at + 2 + number(data + at + 2)) > length) return;
            const int marker = data[at + 1];
            if (marker == 0xDA) break;
            if (marker == 0xC0) frame = at + 4;
            if (marker == 0xDD) interval = number(data + at + 4);
            for (at += 4; marker == 0xC4 && at < next;) {
                const int kind = data[at], counts = at + 1;
                if (kind & ~0x11 || (at += 17) > next) return;
                for (int n = 0; n < 16; n++) at += data[counts + n];
                if (at > next) return;
                sources[kind >> 3 | (kind & 1)] = counts;
            }
        }
        const int count = data[at + 4];
        if (!frame || next != at + 8 + 2 * count || frame + 6 + 3 * count > at) return;
        if (data[next - 3] != 0 || data[next - 2] != 63 || data[next - 1] != 0) return;
        for (int n = 0; n < count; n++) {
            const Byte *stored = data + frame + 6 + 3 * n, *coded = data + at + 5 + 2 * n;
            const int dc = coded[1] >> 4, ac = 2 + (coded[1] & 15);
            if (coded[0] != stored[0] || coded[1] & ~0x11 || !sources[dc] || !sources[ac]) return;
            for (int left = (stored[1] >> 4) * (stored[1] & 15); left; left--) {
                if (blocks == MOST_BLOCKS) return;
                tables |= (dc | ac << 2) << 4 * blocks++;
            }
        }
        const int across = 8 * (data[frame + 7] >> 4), down = 8 * (data[frame + 7] & 15);
        if (!across || !down) return;
        units = (number(data + frame + 3) + across - 1) / across;
        units *= (number(data + frame + 1) + down - 1) / down;
        if (!interval) interval = units;
        if (units) start = next;
    }
    __device__ static int number(const Byte* data) { return data[0] << 8 | data[1]; }
};

struct Place {
    unsigned long long bits;  // Those read and not yet used are at the top, with zeros below.
    int at;                   // The next byte to read.
    Byte held, block, coefficient;

    __device__ bool operator==(const Place& other) const {
        return at == other.at && held == other.held && block == other.block &&
               coefficient == other.coefficient;
    }
};

struct Part {
    Place from, to;
    int units, markers;  // How many it ended, and how many restart markers it passed.
    int before;          // The units before its first marker,
    Byte number;         // and that marker's number.
    bool faulty, stale;

    __device__ void walk(const Byte* data, const Scan& scan, const Table* tables, int stop) {
        const int end = scan.end, blocks = scan.blocks, choices = scan.tables;
        unsigned long long bits = from.bits;
        int at = from.at, held = from.held, block = from.block, coefficient = from.coefficient;
        units = markers = 0, faulty = stale = false;
        for (;;) {
            // FF 00 stands for FF, and reading halts at any other FF, which is a marker.
            for (; held < 32 && at < end && (data[at] != 0xFF || !data[at + 1]); held += 8) {
                bits |= (unsigned long long)data[at] << (56 - held);
                at += data[at] == 0xFF ? 2 : 1;
            }
            if (at >= stop) break;
            if (held < 8 && !block && !coefficient && bits == ~(~0ull >> held)) {  // Padding.
                if (at < end) pass(data[at + 1] & 7, scan.interval);
                at += 2, bits = held = 0;
                continue;
            }
            const Table& table = tables[choices >> (4 * block + (coefficient ? 2 : 0)) & 3];
            const int next = bits >> 48;
            int length = table.shortest[next >> 8];
            while (next >= table.limit[length]) length++;
            int symbol = 0;
            if (length > 16) faulty = true;
            else symbol = table.symbols[(next >> (16 - length)) + table.offset[length]];
            length += symbol & 15;
            if (length > held) {  // A marker has come too soon.
                faulty = true, bits = held = block = coefficient = 0;
                continue;
            }
            bits <<= length, held -= length;
            const bool last = coefficient && !(symbol & 15) && symbol != 0xF0;
            coefficient = last ? 64 : coefficient + 1 + (symbol >> 4);
            if (coefficient < 64) continue;
            if (coefficient > 64 || (last && symbol)) faulty = true;
            coefficient = 0;
            if (++block == blocks) block = 0, units++;
        }
        to = {bits, at, (Byte)held, (Byte)block, (Byte)coefficient};
    }
    __device__ void pass(int marker, int interval) {
        if (!markers) before = units, number = marker;
        if (units != before + (long long)markers * interval || marker != (number + markers) % 8)
            faulty = true;
        markers++;
    }
};

__device__ inline bool add_up(const Part* parts, int count, const Scan& scan) {
    long long units = 0, markers = 0;
    for (const Part* part = parts; part < parts + count; part++) {
        const bool due = units + part->before == (markers + 1) * scan.interval;
        if (part->faulty || (part->markers && (!due || part->number != markers % 8))) return false;
        units += part->units, markers += part->markers;
    }
    return units == scan.units && markers == (units - 1) / scan.interval;
}

// `lengths` comes as zeros. A whole picture gets its length there, without what follows its end.
extern "C" __global__ void check(const File* files, int* lengths) {
    __shared__ Scan scan;
    __shared__ Table tables[4];
    __shared__ Part parts[PARTS];
    const Byte* data = files[blockIdx.x].data;
    const int length = files[blockIdx.x].length;

    if (!threadIdx.x) scan.read(data, length);
    __syncthreads();
    const int start = scan.start;
    if (!start) return;
    bool wrong = false;
    EACH(n, 4) wrong |= scan.sources[n] && !tables[n].read(data + scan.sources[n], n < 2);
    for (int at = start + threadIdx.x; at < length - 1; at += blockDim.x)
        if (data[at] == 0xFF && data[at + 1] && (data[at + 1] & 0xF8) != 0xD0) {
            atomicMin(&scan.end, at);
            break;
        }
    if (__syncthreads_or(wrong)) return;
    const int end = scan.end;
    if (end == start || end == length || data[end + 1] != 0xD9) return;

    const int even = (end - start + PARTS - 1) / PARTS;
    const int size = even > SMALLEST_PART ? even : SMALLEST_PART;
    const int count = (end - start + size - 1) / size;
    EACH(n, count) {
        const int at = start + n * size;
        parts[n].from = {0, at + (data[at - 1] == 0xFF), 0, 0, 0};
        parts[n].stale = true;
    }
    for (bool again = true; again; again = __syncthreads_or(again)) {
        EACH(n, count) if (parts[n].stale)
            parts[n].walk(data, scan, tables, n + 1 < count ? start + (n + 1) * size : end + 1);
        __syncthreads();
        again = false;
        EACH(n, count) if (n && !(parts[n].from == parts[n - 1].to))
            parts[n].from = parts[n - 1].to, parts[n].stale = again = true;
    }
    if (!threadIdx.x && add_up(parts, count, scan)) lengths[blockIdx.x] = end + 2;
}
