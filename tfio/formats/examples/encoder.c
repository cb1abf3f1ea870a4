// Encodes rows of columns as framed tf.train.Example or SequenceExample records.
// A record is built backwards, so that each message's size is known when its header is written.

#include <string.h>

#include "columns.h"

enum { HEADER = 12, FOOTER = 4, DELIMITED = 2 };

uint32_t masked_crc32c(const uint8_t *data, uint64_t size);  // in framing.c

// Mirrored in encoding.py. flattening.py describes the arrays, and makes sure that they agree.
typedef struct {
    const uint8_t *name;
    int64_t name_size, kind;
    const uint8_t *is_present;
    const int64_t *step_offsets, *value_offsets, *byte_offsets;
    const uint8_t *data;
} FlatColumn;

typedef struct {
    uint8_t *floor, *at;  // The free space lies between them.
    bool is_full;
} Output;

static inline bool reserve(Output *out, size_t size) {
    if (size > (size_t)(out->at - out->floor)) {
        out->is_full = true;
        return false;
    }
    out->at -= size;
    return true;
}

static inline void put(Output *out, const uint8_t *data, int64_t start, int64_t end) {
    if (start != end && reserve(out, end - start)) memcpy(out->at, data + start, end - start);
}

static inline void put_varint(Output *out, uint64_t value) {
    if (!reserve(out, value < 0x80 ? 1 : (70 - __builtin_clzll(value)) / 7)) return;
    uint8_t *at = out->at;
    for (; value >= 0x80; value >>= 7) *at++ = (uint8_t)value | 0x80;
    *at = (uint8_t)value;
}

// Makes a field of all that has been written before `end`.
static inline void wrap(Output *out, uint64_t number, const uint8_t *end) {
    put_varint(out, end - out->at);
    put_varint(out, number << 3 | DELIMITED);
}

static inline void put_feature(Output *out, const FlatColumn *column, int64_t index) {
    int64_t first = column->value_offsets[index], stop = column->value_offsets[index + 1];
    const uint8_t *end = out->at;
    if (column->kind == BYTES) {
        for (int64_t i = stop; i > first; i--) {
            const uint8_t *value_end = out->at;
            put(out, column->data, column->byte_offsets[i - 1], column->byte_offsets[i]);
            wrap(out, 1, value_end);
        }
    } else if (column->kind == FLOATS) {
        put(out, column->data, 4 * first, 4 * stop);
    } else {
        for (int64_t i = stop; i > first; i--) {
            uint64_t value;
            memcpy(&value, column->data + 8 * (i - 1), sizeof value);
            put_varint(out, value);
        }
    }
    if (column->kind != BYTES && first < stop) wrap(out, 1, end);  // Numbers are packed.
    if (column->kind != UNKNOWN_KIND) wrap(out, column->kind, end);
}

static inline void put_entry(Output *out, const FlatColumn *column, int64_t row) {
    const uint8_t *end = out->at;
    if (column->step_offsets) {
        for (int64_t i = column->step_offsets[row + 1]; i > column->step_offsets[row]; i--) {
            const uint8_t *step_end = out->at;
            put_feature(out, column, i - 1);
            wrap(out, 1, step_end);
        }
    } else {
        put_feature(out, column, row);
    }
    wrap(out, 2, end);
    const uint8_t *name_end = out->at;
    put(out, column->name, 0, column->name_size);
    wrap(out, 1, name_end);
    wrap(out, 1, end);
}

static inline void put_entries(Output *out, const FlatColumn *columns, int64_t count, int64_t row) {
    for (int64_t i = count - 1; i >= 0 && !out->is_full; i--) {
        if (!columns[i].is_present || columns[i].is_present[row]) put_entry(out, &columns[i], row);
    }
}

// Encodes rows from `*row` up to `rows`, for as long as they fit, and moves `*row` past them.
// The first `features` columns are features, and the rest feature lists. Returns the bytes used.
EXPORT int64_t tfio_encode_examples(const FlatColumn *columns, int64_t features, int64_t count,
                                    int64_t *row, int64_t rows, uint8_t *buffer, int64_t capacity) {
    uint8_t *record = buffer;
    for (; *row < rows && buffer + capacity - record >= HEADER + FOOTER; ++*row) {
        uint8_t *payload = record + HEADER, *end = buffer + capacity - FOOTER;
        Output out = {payload, end, false};
        put_entries(&out, columns + features, count - features, *row);
        if (out.at != end) wrap(&out, 2, end);
        const uint8_t *features_end = out.at;
        put_entries(&out, columns, features, *row);
        wrap(&out, 1, features_end);
        if (out.is_full) break;

        uint64_t size = end - out.at;
        memmove(payload, out.at, size);
        memcpy(record, &size, sizeof size);
        uint32_t checksums[] = {masked_crc32c(record, sizeof size), masked_crc32c(payload, size)};
        memcpy(record + sizeof size, &checksums[0], 4);
        memcpy(payload + size, &checksums[1], FOOTER);
        record = payload + size + FOOTER;
    }
    return record - buffer;
}
