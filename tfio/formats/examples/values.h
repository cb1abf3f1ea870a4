// Appends one record's value to a column. No offset can overflow, since decoder.c ends the batch.

#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include "wire.h"

// Mirrored in native.py, but for the last.
typedef enum {
    OK,
    FULL,  // The batch must be taken before this record fits.
    MALFORMED,
    OTHER_KIND,
    OTHER_COUNT,
    MISSING,
    TOO_MANY_COLUMNS,
    TOO_LARGE,
    NO_MEMORY,
    NO_KIND,  // The Feature holds no list.
} Status;

#define TRY(step)                                               \
    do {                                                        \
        Status status_ = (step);                                \
        if (__builtin_expect(status_ != OK, 0)) return status_; \
    } while (0)

enum { PAGE = 4096, HUGE_PAGE = 2 << 20 };

COLD Status grow(Buffer *buffer, size_t more) {
    size_t needed = buffer->size + more, hint = buffer->expected + buffer->expected / 8;
    size_t capacity = needed < hint ? hint : needed + needed / 2 + 64;
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) return NO_MEMORY;
    if (capacity >= 2 * HUGE_PAGE) {  // Faults would otherwise cost more than the copy.
        uintptr_t first = (uintptr_t)data & ~(uintptr_t)(PAGE - 1);
        madvise((void *)first, (uintptr_t)data + capacity - first, MADV_HUGEPAGE);
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return OK;
}

// Afterwards the buffer has an address, even for no bytes.
HOT Status reserve(Buffer *buffer, size_t more) {
    return buffer->capacity - buffer->size > more ? OK : grow(buffer, more);
}

HOT Status append(Buffer *buffer, const void *data, size_t size) {
    TRY(reserve(buffer, size));
    uint8_t *end = buffer->data + buffer->size;
    buffer->size += size;
    memcpy(end, data, size);
    return OK;
}

COLD Status start_offsets(Buffer *offsets) {
    return offsets->size ? OK : append(offsets, &(int32_t){0}, sizeof(int32_t));
}

HOT Status append_offset(Buffer *offsets, int32_t end) {
    if (!offsets->size) TRY(start_offsets(offsets));
    return append(offsets, &end, sizeof end);
}

HOT Status add_integers(Column *column, Span packed) {
    TRY(reserve(&column->data, sizeof(uint64_t) * span_size(packed)));
    uint64_t *values = (uint64_t *)column->data.data;
    int64_t count = column->values;
    while (packed.at < packed.end) {
        if (!read_varint(&packed, &values[count++])) return MALFORMED;
    }
    column->values = count;
    column->data.size = count * sizeof *values;
    return OK;
}

// Adds one string, or packed numbers.
HOT Status add_delimited(Column *column, Span body) {
    size_t size = span_size(body);
    if (column->kind == INTEGERS) return add_integers(column, body);
    if (column->kind == FLOATS) {
        column->values += size / 4;
        if (size == 4) return append(&column->data, body.at, 4);  // This copy needs no call.
        return size % 4 ? MALFORMED : append(&column->data, body.at, size);
    }
    column->values++;
    TRY(append(&column->data, body.at, size));
    return append_offset(&column->byte_offsets, column->data.size);
}

static Status add_list(Column *column, Span list) {
    Field field;
    for (bool is_first = true; list.at < list.end; is_first = false) {
        if (!read_field(&list, &field)) return MALFORMED;
        if (field.number != 1) continue;
        if (field.type == VARINT && column->kind == INTEGERS) {
            TRY(append(&column->data, &field.value, sizeof field.value));
            column->values++;
        } else if (field.type == DELIMITED || (field.type == FIXED32 && column->kind == FLOATS)) {
            TRY(add_delimited(column, field.body));
            // TensorFlow takes packed numbers at a list's start for the whole of it.
            if (is_first && field.type == DELIMITED && column->kind != BYTES) break;
        } else {
            return MALFORMED;
        }
    }
    return OK;
}

// As in TensorFlow, only a Feature's first list counts.
COLD Status add_any_feature(Column *column, Span feature) {
    Field field;
    while (feature.at < feature.end) {
        if (!read_field(&feature, &field)) return MALFORMED;
        if (field.number > INTEGERS) continue;
        if (field.type != DELIMITED) return MALFORMED;
        if (column->kind == UNKNOWN_KIND) column->kind = field.number;
        column->misfit = field.number;
        return column->kind == column->misfit ? add_list(column, field.body) : OTHER_KIND;
    }
    return NO_KIND;
}

HOT Status add_feature(Column *column, Span feature) {
    Span rest = feature, list, body;
    if (column->kind != UNKNOWN_KIND && read_expected(&rest, column->kind, &list) &&
        read_expected(&list, 1, &body) && list.at == list.end) {
        return add_delimited(column, body);
    }
    return add_any_feature(column, feature);
}

// Ends a row, or a step, that began when the column had `before` values.
HOT Status end_values(Column *column, int64_t before) {
    if (column->rank < 0) return append_offset(&column->value_offsets, column->values);
    if (column->values - before == column->elements) return OK;
    column->misfit = column->values - before;
    return OTHER_COUNT;
}

static Status add_feature_list(Column *column, Span list) {
    Field field;
    while (list.at < list.end) {
        if (!read_field(&list, &field)) return MALFORMED;
        if (field.number != 1) continue;
        if (field.type != DELIMITED) return MALFORMED;
        int64_t before = column->values;
        Status status = add_feature(column, field.body);
        if (status != NO_KIND) TRY(status);
        TRY(end_values(column, before));
        column->steps++;
    }
    return OK;
}

static Status add_cut_feature(Column *column, Span feature) {
    int64_t before = column->values;
    TRY(add_any_feature(column, feature));
    int64_t count = column->misfit = column->values - before;
    int64_t steps = column->elements ? count / column->elements : 0;
    column->steps += steps;
    return steps * column->elements == count ? OK : OTHER_COUNT;
}

COLD Status add_steps(Column *column, Span value) {
    TRY((column->source == FEATURE_LIST ? add_feature_list : add_cut_feature)(column, value));
    return append_offset(&column->step_offsets, column->steps);
}

// A column costs nothing in the records that lack it, until it is next met. Only here is validity
// written, so rows are valid unless they are marked.
COLD Status fill_with_nulls(Column *column, int64_t rows) {
    Buffer *validity = &column->validity;
    size_t more = (rows + 7) / 8 - validity->size;
    TRY(reserve(validity, more));
    memset(validity->data + validity->size, 0xFF, more);
    validity->size += more;
    for (; column->rows < rows; column->rows++, column->nulls++) {
        validity->data[column->rows / 8] &= ~(1 << column->rows % 8);
        TRY(column->source == FEATURE ? append_offset(&column->value_offsets, column->values)
                                      : append_offset(&column->step_offsets, column->steps));
    }
    return OK;
}

HOT Status add_row(Column *column, int64_t row, Span value) {
    int64_t before = column->values;
    if (column->rows < row) TRY(fill_with_nulls(column, row));
    Status status = column->source == FEATURE ? add_feature(column, value) : add_steps(column, value);
    if (status != OK) return status == NO_KIND ? OK : status;  // That counts as missing.
    column->rows++;
    return column->source == FEATURE ? end_values(column, before) : OK;
}

// Gives a column that has `rows` rows or fewer all the buffers that Arrow wants.
static inline Status finish_column(Column *column, int64_t rows) {
    if (column->nulls || column->rows < rows) TRY(fill_with_nulls(column, rows));
    if (column->rank < 0) TRY(start_offsets(&column->value_offsets));
    if (column->kind == BYTES) TRY(start_offsets(&column->byte_offsets));
    return column->data.data ? OK : reserve(&column->data, 0);
}
