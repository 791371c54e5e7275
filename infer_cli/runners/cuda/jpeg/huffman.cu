// Turning Huffman codes into coefficients, with a thread for each part of the coded data.
//
// A thread has to guess where in its part a code begins, and of which coefficient. But a walk from
// the wrong place soon falls into step. So `synchronize` has each thread walk again from where the
// one before it came out, until nothing changes. That is the method of Weissenberger and Schmidt,
// "Accelerating JPEG Decompression on GPUs" (2021). `store` then walks once more, and writes.

// What a walk reads at every step. From global memory, one thread's wait would hold up 31 others.
struct Shared {
    Table tables[4];
    unsigned words[WORDS][PARTS];

    __device__ void copy(const Share& share, int parts) {
        EACH(n, (int)sizeof(tables) / 4) ((int*)tables)[n] = ((const int*)share.coding.tables)[n];
        const Chunk& chunk = share.chunk();
        EACH(part, parts) for (int n = 0; n < WORDS; n++) words[n][part] = chunk.words[n][part];
        __syncthreads();
    }
};

// The next 32 bits of a part. A word is fetched before it is needed, to hide the wait.
struct Bits {
    const unsigned* next_word;
    unsigned high, low, ahead;
    int position;

    __device__ Bits(const Shared& shared, int part, int bit) : position(bit) {
        high = shared.words[bit / 32][part], low = shared.words[bit / 32 + 1][part];
        ahead = *(next_word = &shared.words[bit / 32 + 2][part]);
    }
    __device__ unsigned peek() const { return __funnelshift_l(low, high, position); }
    __device__ void skip(int count) {
        if ((position & 31) + count >= 32) high = low, low = ahead, ahead = *(next_word += PARTS);
        position += count;
    }
};

// The value that follows a code. One that starts with a zero bit is negative.
__device__ inline int value_of(Symbol symbol, unsigned next) {
    const int size = symbol.value_bits(), mask = (1 << size) - 1;
    const int value = next >> (32 - symbol.bits()) & mask;
    return 2 * value > mask ? value : value - mask;
}

// Walk one part from `from`, add what it holds to `tally`, and return the place in the next part.
template <class Visitor>
__device__ Place walk(
    const Share& share, const Shared& shared, int part, Place from, Tally& tally, Visitor& visitor
) {
    const Chunk& chunk = share.chunk();
    const Geometry& geometry = share.picture.geometry;
    const int blocks = geometry.blocks(), luma_blocks = geometry.luma_blocks();
    const int length = chunk.bits[part], choices = share.coding.choices;
    int block = from.block, coefficient = from.coefficient, passed = 0;
    Marker marker = chunk.markers[0][part];
    int clear = min(marker.bit() - 7, length);  // Before this bit, nothing but codes can come.
    Bits bits(shared, part, from.bit);
    for (;;) {
        const unsigned next = bits.peek();
        if (bits.position >= clear) {
            const int left = marker.bit() - bits.position;
            const bool is_padding = left == 0 || (left > 0 && left < 8 && !(~next >> (32 - left)));
            const bool is_in_place = is_padding && !block && !coefficient;
            if (is_in_place || left <= 0) {
                visitor.marker(marker.number(), is_in_place, tally);
                tally.markers++, tally.dc = block = coefficient = 0;
                bits = Bits(shared, part, marker.bit());
                marker = chunk.markers[++passed][part];
                clear = min(marker.bit() - 7, length);
                continue;
            }
            if (bits.position >= length) break;
        }
        const int choice = choices >> (4 * block + (coefficient ? 2 : 0)) & 3;
        const Symbol symbol = shared.tables[choice].find(next);
        bits.skip(symbol.bits());
        int value = value_of(symbol, next);
        if (!coefficient) {
            const int shift = 21 * Geometry::component(block, luma_blocks);
            tally.dc += (unsigned long long)(long long)value << shift;
            value = (short)((tally.dc + (1ull << 20 | 1ull << 41)) >> shift);  // Undo any borrowing.
        }
        coefficient += symbol.advance();
        visitor.coefficient(block, coefficient - 1, value, symbol);
        if (coefficient < 64) continue;
        coefficient = 0;
        if (++block == blocks) block = 0, tally.units++, visitor.next_unit();
    }
    return {(short)(bits.position - length), (Byte)block, (Byte)coefficient};
}

struct Counter {
    __device__ void marker(int, bool, const Tally&) {}
    __device__ void coefficient(int, int, int, Symbol) {}
    __device__ void next_unit() {}
};

// Writes coefficients four at a time, since the number of writes is what limits `store`.
struct Quads {
    unsigned long long *address = nullptr, values = 0;
    bool is_first = true;  // A part may share its first four, and its last, with its neighbours.

    __device__ void put(short* place, int index, int value) {
        if (unsigned long long* quad = (unsigned long long*)place + index / 4; quad != address) {
            if (address && !is_first) *address = values;
            else if (address) finish(), is_first = false;
            address = quad, values = 0;
        }
        values |= (unsigned long long)(unsigned short)value << 16 * (index % 4);
    }
    __device__ void finish() {
        if (address) atomicOr(address, values);
    }
};

// Keeps the coefficients of the window, and checks that the coded data is exactly the picture.
struct Storer {
    const Geometry& geometry;
    short *coefficients, *unit;  // The second is null outside the window.
    int interval, column, row, status = 0;
    Quads quads;

    __device__ Storer(const Share& share, int units)
        : geometry(share.picture.geometry), coefficients(share.picture.coefficients),
          interval(share.coding.interval), column(units % geometry.units_across),
          row(units / geometry.units_across) {
        find_unit();
    }
    __device__ void marker(int number, bool is_in_place, const Tally& tally) {
        const int all = geometry.units_across * geometry.units_down;
        const bool is_due = number == Marker::END
            ? tally.units == all && tally.markers == (all - 1) / interval
            : tally.units == (tally.markers + 1ll) * interval && number == tally.markers % 8;
        status |= !is_in_place || !is_due ? FAULTY : number == Marker::END ? ENDED : 0;
    }
    __device__ void coefficient(int block, int index, int value, Symbol symbol) {
        if (index < 64 && unit) quads.put(unit, 64 * block + index, value);
        if (index >= 64 && symbol.advance() != Symbol::END_OF_BLOCK) status |= FAULTY;
    }
    __device__ void next_unit() {
        if (++column == geometry.units_across) column = 0, row++;
        find_unit();
    }
    __device__ void find_unit() {
        const int x = column - geometry.left, y = row - geometry.top;
        const bool is_inside = x >= 0 && x < geometry.columns && y >= 0 && y < geometry.rows;
        unit = is_inside ? coefficients + 64 * geometry.blocks() * (y * geometry.columns + x) : nullptr;
    }
};

// In round 0 each chunk starts from a guess. In each later one, from where the last one came out.
extern "C" __global__ void synchronize(const Picture* pictures, const int* owners, int round) {
    __shared__ Shared shared;
    __shared__ Place from[PARTS], to[PARTS];
    __shared__ Tally tallies[PARTS];
    __shared__ bool stale[PARTS];
    const Share share(pictures, owners);
    const int count = share.parts_before(share.coding.end);
    if (!count) return;
    Chunk& chunk = share.chunk();
    const Place entry = round && share.number ? (&chunk - 1)->exits[round - 1] : Place{};
    if (round && !(entry != chunk.from[0])) {
        if (!threadIdx.x) chunk.exits[round] = chunk.exits[round - 1];
        return;
    }
    EACH(n, count) {
        from[n] = round && n ? chunk.from[n] : entry, stale[n] = !round || !n;
        if (round) to[n] = chunk.to[n], tallies[n] = chunk.tallies[n];
    }
    shared.copy(share, count);

    for (bool again = true; again; again = __syncthreads_or(again)) {
        EACH(n, count) if (stale[n]) {
            Counter counter;
            Tally tally = {};
            to[n] = walk(share, shared, n, from[n], tally, counter), tallies[n] = tally;
        }
        __syncthreads();
        again = false;
        EACH(n, count) if ((stale[n] = n && from[n] != to[n - 1])) from[n] = to[n - 1], again = true;
    }
    EACH(n, count) chunk.from[n] = from[n], chunk.to[n] = to[n], chunk.tallies[n] = tallies[n];
    if (threadIdx.x) return;
    Tally total = {};
    for (int n = 0; n < count; n++) total.append(tallies[n]);
    chunk.total = total, chunk.exits[round] = to[count - 1];
}

// The coefficients and the statuses come as zeros. Chunks that are still out of step are a fault.
extern "C" __global__ void store(const Picture* pictures, const int* owners, int* statuses) {
    __shared__ Shared shared;
    __shared__ Tally before[PARTS];
    const Share share(pictures, owners);
    const int count = share.parts_before(share.coding.end);
    if (!count) return;
    const Chunk& chunk = share.chunk();
    EACH(n, count) before[n] = chunk.tallies[n];
    __syncthreads();
    if (!threadIdx.x) {
        if (share.number && (&chunk - 1)->exits[ROUNDS - 1] != chunk.from[0])
            atomicOr(statuses + share.owner, FAULTY);
        Tally sum = {};
        for (int n = 0; n < share.number; n++) sum.append(share.picture.chunks[n].total);
        for (int n = 0; n < count; n++) {
            const Tally own = before[n];
            before[n] = sum, sum.append(own);
        }
    }
    shared.copy(share, count);

    EACH(n, count) {
        Tally tally = before[n];
        Storer storer(share, tally.units);
        walk(share, shared, n, chunk.from[n], tally, storer);
        storer.quads.finish();
        if (storer.status) atomicOr(statuses + share.owner, storer.status);
    }
}
