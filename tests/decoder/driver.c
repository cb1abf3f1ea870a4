// Fuzzes the decoder and the framing: driver SEEDS ROUNDS. SEEDS is a record file of examples.
// Built with FUZZING, it keeps the inputs that reach new code, and makes allocations fail.

#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "columns.h"

typedef struct {
    int32_t status;
    Column *culprit;
    int64_t rows, count;
    Column **columns;
} Decoder;

Decoder *tfio_decoder_new(int64_t, uint64_t);
void tfio_decoder_free(Decoder *);
Column *tfio_decoder_select(Decoder *, const uint8_t *, int64_t, int32_t, int32_t, int32_t,
                            const int64_t *, const uint8_t *, int64_t);
int64_t tfio_decoder_add(Decoder *, const uint8_t *, const int64_t *, const int64_t *, int64_t);
int32_t tfio_decoder_take(Decoder *, Column *const *, int64_t);
int64_t tfio_scan_records(const uint8_t *, int64_t, int64_t, int64_t, int32_t, int64_t *, int64_t *,
                          int64_t);
int64_t tfio_skip_records(const uint8_t *, int64_t, int64_t, int64_t, int64_t *);
int64_t tfio_find_header(const uint8_t *, int64_t, int64_t);

enum { MOST_INPUTS = 4096, EDGES = 1 << 16, HEADER = 12, FOOTER = 4 };
static Span inputs[MOST_INPUTS];
static size_t input_count, edge_count, batch_count, statuses[16];
static int64_t allocations_left = -1;

static size_t below(size_t limit) { return (size_t)random() % limit; }

#ifdef FUZZING
void __sanitizer_cov_trace_pc(void) {
    static bool is_reached[EDGES];
    static uintptr_t last;
    uintptr_t here = (uintptr_t)__builtin_return_address(0) - (uintptr_t)tfio_decoder_new;
    bool *edge = &is_reached[(here ^ last) % EDGES];
    edge_count += !*edge;
    *edge = true;
    last = here * 31;
}

void *__real_realloc(void *, size_t), *__real_calloc(size_t, size_t);
void *__wrap_realloc(void *old, size_t size) {
    return allocations_left-- ? __real_realloc(old, size) : NULL;
}
void *__wrap_calloc(size_t count, size_t size) {
    return allocations_left-- ? __real_calloc(count, size) : NULL;
}
#endif

// A copy with no spare byte, so that any overrun is seen.
static Span mutated(Span from) {
    static const uint8_t TELLING[] = {0, 1, 2, 4, 8, 0x0A, 0x0B, 0x0C, 0x0D, 0x12, 0x1A, 0x80, 0xFF};
    size_t size = from.end - from.at, kept = below(16) ? size : below(size + 1);
    uint8_t *data = memcpy(malloc(kept), from.at, kept);
    for (size_t changes = kept ? below(4) : 0; changes; changes--) {
        size_t at = below(kept), source = below(kept), length = below(24);
        switch (below(5)) {
            case 0: data[at] = below(256); break;
            case 1: data[at] = TELLING[below(sizeof TELLING)]; break;
            case 2: data[at] += below(5) - 2; break;
            case 3: memset(data + at, 0xFF, at + length <= kept ? length : 0); break;
            default:
                if (at + length <= kept && source + length <= kept) {
                    memmove(data + at, data + source, length);
                }
        }
    }
    return (Span){data, data + kept};
}

static int64_t last_offset(const ArrowArray *array) {
    const int32_t *offsets = array->buffers[1];
    assert(offsets[0] == 0);
    for (int64_t i = 0; i < array->length; i++) assert(offsets[i] <= offsets[i + 1]);
    return offsets[array->length];
}

static void check(const Column *column, int64_t rows) {
    const ArrowArray *array = &column->exported;
    const uint8_t *validity = array->buffers[0];
    int64_t nulls = 0, axis = 0;
    for (int64_t i = 0; validity && i < rows; i++) nulls += !(validity[i / 8] >> i % 8 & 1);
    assert(array->length == rows && array->null_count == nulls);
    for (; array->n_children; array = array->children[0]) {
        bool has_offsets = array->n_buffers == 2;
        int64_t length = has_offsets ? last_offset(array) : array->length * column->shape[axis++];
        assert(array->children[0]->length == length);
    }
    if (column->kind == UNKNOWN_KIND) return;
    int64_t width = column->kind == FLOATS ? 4 : 8;
    int64_t size = column->kind == BYTES ? last_offset(array) : width * array->length;
    const volatile uint8_t *data = array->buffers[array->n_buffers - 1];
    assert(data);
    if (size) (void)data[size - 1];
}

static bool select_some(Decoder *decoder) {
    static const int64_t SHAPES[][2] = {{2, 1}, {1, 2}, {2, 1}, {0, 2}};
    static const char *const PAIRS[] = {"", "\x0A\4\x0A\0\x0A\0", "\x12\x0A\x0A\x08........",
                                        "\x1A\4\x0A\2\1\2"};
    for (int32_t kind = BYTES; kind <= INTEGERS; kind++) {
        Source source = below(3);
        int32_t rank = source == CUT_FEATURE || below(2) ? (int32_t)below(3) : -1;
        const uint8_t *name = (const uint8_t *)" bfi" + kind, *pair = (const uint8_t *)PAIRS[kind];
        int64_t size = source == FEATURE && rank >= 0 && below(2) ? pair[1] + 2 : 0;
        const int64_t *shape = SHAPES[below(4)];
        if (!tfio_decoder_select(decoder, name, 1, source, kind, rank, shape, pair, size)) {
            return false;
        }
    }
    return true;
}

static bool take(Decoder *decoder) {
    int64_t rows = decoder->rows;
    if (tfio_decoder_take(decoder, decoder->columns, decoder->count)) return false;
    for (int64_t i = 0; i < decoder->count; i++) check(decoder->columns[i], rows);
    return ++batch_count;
}

static void decode(Span record) {
    bool takes_all = below(2);
    allocations_left = below(16) ? -1 : (int64_t)below(100);
    Decoder *decoder = tfio_decoder_new(takes_all ? 45 : 0, random());
    if (!decoder) return;
    bool is_sound = takes_all || select_some(decoder);
    // Sound records come first, so that the shortcuts for known features are taken.
    for (int64_t left = below(4), start = 0; is_sound && left >= 0; left--) {
        Span next = left ? inputs[below(48)] : record;
        int64_t end = next.end - next.at;
        is_sound = tfio_decoder_add(decoder, next.at, &start, &end, 1);
        statuses[decoder->status]++;
        if (is_sound && (!left || !below(3))) is_sound = take(decoder);
    }
    tfio_decoder_free(decoder);
}

static void scan(Span frames) {
    int64_t size = frames.end - frames.at, starts[2], ends[2], passed = 0, stop = below(size + 9);
    int64_t count = tfio_scan_records(frames.at, size, 0, stop, below(2), starts, ends, 2);
    assert(!count || (starts[count - 1] <= ends[count - 1] && ends[count - 1] + FOOTER <= size));
    assert(tfio_skip_records(frames.at, size, 0, stop, &passed) >= 0 && passed >= count);
    int64_t found = tfio_find_header(frames.at, size, size - below(size < 99 ? size + 1 : 99));
    assert(found == -1 || found + HEADER <= size);
    free((void *)frames.at);
}

int main(int count, char **arguments) {
    static uint8_t file[1 << 20];
    int64_t starts[64], ends[64];
    assert(count == 3);
    int64_t size = fread(file, 1, sizeof file, fopen(arguments[1], "rb"));
    size_t seeds = tfio_scan_records(file, size, 0, size, true, starts, ends, 64);
    assert(seeds >= 48 && ends[seeds - 1] + FOOTER == size);  // So this processor's CRC is right.
    for (; input_count < seeds; input_count++) {
        inputs[input_count] = (Span){file + starts[input_count], file + ends[input_count]};
    }
    for (long rounds = atol(arguments[2]); rounds; rounds--) {
        size_t known = edge_count, first = below(seeds - 2);
        Span record = mutated(inputs[below(input_count)]);
        decode(record);
        if (edge_count > known && input_count < MOST_INPUTS) {
            inputs[input_count++] = record;
        } else {
            free((void *)record.at);
        }
        if (rounds % 8) continue;
        scan(mutated((Span){file + starts[first] - HEADER, file + ends[first + 2] + FOOTER}));
    }
    assert(batch_count);
    printf("{\"batches\": %zu, \"edges\": %zu, \"statuses\": [", batch_count, edge_count);
    for (int i = 0; i < 16; i++) printf("%zu%s", statuses[i], i < 15 ? ", " : "]}\n");
    return 0;
}
