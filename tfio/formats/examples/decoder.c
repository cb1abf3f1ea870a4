// Decodes tf.train.Example and SequenceExample into columns, one batch at a time.

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "columns.h"
#include "wire.h"

// Mirrored in native.py.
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
} Status;

// The start of it is mirrored in native.py.
typedef struct {
    int32_t status;
    int32_t changes;  // Counts the changes of the schema.
    Column *culprit;
    int64_t detail;  // The kind or the count that was found.
    int64_t rows;
    int64_t count;
    Column **columns;
    int64_t most_columns;  // 0 if only those that were selected are taken.
    uint64_t seed;
    int64_t records, input_bytes;
    Column **table, **found, **dense;  // All have `slots` places, as `columns` has.
    size_t slots, found_count, dense_count;
} Decoder;

#define TRY(step)                          \
    do {                                   \
        Status status_ = (step);           \
        if (status_ != OK) return status_; \
    } while (0)

enum { HUGE_PAGE = 2 << 20 };

static Status grow(Buffer *buffer, size_t more) {
    size_t capacity = buffer->size + more, hint = buffer->expected + buffer->expected / 8;
    capacity = capacity <= hint ? hint : capacity + capacity / 2 + 64;
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) return NO_MEMORY;
    if (capacity >= 2 * HUGE_PAGE) {  // Faults would otherwise cost more than the copy.
        uintptr_t first = (uintptr_t)data & ~(uintptr_t)4095;
        madvise((void *)first, (uintptr_t)data + capacity - first, MADV_HUGEPAGE);
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return OK;
}

static inline Status append(Buffer *buffer, const void *data, size_t size) {
    if (!buffer->data || buffer->capacity - buffer->size < size) TRY(grow(buffer, size));
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return OK;
}

static inline Status append_offset(Buffer *offsets, int64_t end) {
    int32_t values[] = {0, (int32_t)end};
    if (end > INT32_MAX) return TOO_LARGE;
    return offsets->size ? append(offsets, values + 1, 4) : append(offsets, values, 8);
}

static inline Status add_integer(Column *column, uint64_t value) {
    column->values++;
    return append(&column->data, &value, sizeof value);
}

static inline Status add_values(Column *column, Span list) {
    Field field;
    while (list.at < list.end) {
        if (!read_field(&list, &field)) return MALFORMED;
        if (field.number != 1) continue;
        bool is_packed = field.type == DELIMITED;
        if (column->kind == BYTES && is_packed) {
            TRY(append(&column->data, field.body.at, span_size(field.body)));
            TRY(append_offset(&column->byte_offsets, (int64_t)column->data.size));
            column->values++;
        } else if (column->kind == FLOATS && (is_packed || field.type == FIXED32)) {
            size_t size = span_size(field.body);
            if (size % 4) return MALFORMED;
            // With a constant size, the usual single value needs no call.
            TRY(size == 4 ? append(&column->data, field.body.at, 4)
                          : append(&column->data, field.body.at, size));
            column->values += size / 4;
        } else if (column->kind == INTEGERS && is_packed) {
            while (field.body.at < field.body.end) {
                if (!read_varint(&field.body, &field.value)) return MALFORMED;
                TRY(add_integer(column, field.value));
            }
        } else if (column->kind == INTEGERS && field.type == VARINT) {
            TRY(add_integer(column, field.value));
        } else {
            return MALFORMED;
        }
    }
    return OK;
}

// Finds a Feature's kind, and cuts off any list that a later one of another kind replaces.
static inline Status find_kind(Span *feature, Kind *kind) {
    Field field;
    *kind = UNKNOWN_KIND;
    for (Span rest = *feature; rest.at < rest.end;) {
        const uint8_t *start = rest.at;
        if (!read_field(&rest, &field)) return MALFORMED;
        if (field.number > INTEGERS) continue;
        if (field.type != DELIMITED) return MALFORMED;
        if (field.number != *kind) feature->at = start;
        *kind = field.number;
    }
    return OK;
}

static inline Status add_feature(Decoder *decoder, Column *column, Span feature, Kind kind) {
    Field field;
    int64_t before = column->values;
    if (kind != UNKNOWN_KIND && (int32_t)kind != column->kind) {
        decoder->detail = kind;
        if (column->kind != UNKNOWN_KIND) return OTHER_KIND;
        column->kind = kind;
        decoder->changes++;
    }
    while (feature.at < feature.end && read_field(&feature, &field)) {
        if (field.number == kind) TRY(add_values(column, field.body));
    }
    if (column->rank < 0) return append_offset(&column->value_offsets, column->values);
    decoder->detail = column->values - before;
    return decoder->detail == column->elements ? OK : OTHER_COUNT;
}

static inline Status end_row(Column *column, bool is_valid) {
    uint8_t none = 0;
    if (column->rows % 8 == 0) TRY(append(&column->validity, &none, 1));
    column->validity.data[column->rows / 8] |= is_valid << column->rows % 8;
    column->rows++;
    column->nulls += !is_valid;
    return OK;
}

// A column costs nothing in the records that lack it, until it is next met.
static inline Status fill_with_nulls(Column *column, int64_t rows) {
    while (column->rows < rows) {
        TRY(column->is_sequence ? append_offset(&column->step_offsets, column->steps)
                                : append_offset(&column->value_offsets, column->values));
        TRY(end_row(column, false));
    }
    return OK;
}

static Status add_steps(Decoder *decoder, Column *column, Span list) {
    Field field;
    Kind kind;
    while (list.at < list.end) {
        if (!read_field(&list, &field)) return MALFORMED;
        if (field.number != 1) continue;
        if (field.type != DELIMITED) return MALFORMED;
        TRY(find_kind(&field.body, &kind));
        TRY(add_feature(decoder, column, field.body, kind));
        column->steps++;
    }
    return append_offset(&column->step_offsets, column->steps);
}

static inline Status add_row(Decoder *decoder, Column *column, Span value) {
    Kind kind = UNKNOWN_KIND;
    decoder->culprit = column;
    if (!column->is_sequence) {
        TRY(find_kind(&value, &kind));
        if (kind == UNKNOWN_KIND) return OK;  // As in TensorFlow, it counts as missing.
    }
    TRY(fill_with_nulls(column, decoder->rows));
    TRY(column->is_sequence ? add_steps(decoder, column, value)
                            : add_feature(decoder, column, value, kind));
    return end_row(column, true);
}

static inline Column **slot_of(Decoder *decoder, Span name, bool is_sequence) {
    size_t size = span_size(name), left = size;
    uint64_t hash = decoder->seed + 2 * size + is_sequence, word = 0;
    for (const uint8_t *at = name.at; left; hash ^= hash >> 29) {
        if (left >= 8) {
            memcpy(&word, at, 8);
            at += 8, left -= 8;
        } else {
            for (word = 0; left; left--) word = word << 8 | *at++;
        }
        hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    }
    for (size_t index = hash ^ hash >> 32;; index++) {
        Column **slot = &decoder->table[index & (decoder->slots - 1)], *column = *slot;
        if (!column || (column->name_size == (int64_t)size && column->is_sequence == is_sequence &&
                        !memcmp(column->name, name.at, size))) {
            return slot;
        }
    }
}

static Span name_of(Column *column) {
    return (Span){column->name, column->name + column->name_size};
}

static bool resize(Column ***array, size_t slots) {
    Column **resized = realloc(*array, slots * sizeof *resized);
    if (resized) *array = resized;
    return resized != NULL;
}

static bool make_room(Decoder *decoder, size_t slots) {
    if (!resize(&decoder->table, slots) || !resize(&decoder->columns, slots) ||
        !resize(&decoder->found, slots) || !resize(&decoder->dense, slots)) {
        return false;
    }
    memset(decoder->table, 0, slots * sizeof *decoder->table);
    decoder->slots = slots;
    for (int64_t i = 0; i < decoder->count; i++) {
        Column *column = decoder->columns[i];
        *slot_of(decoder, name_of(column), column->is_sequence) = column;
    }
    return true;
}

// The name and the default lie behind the column, in its allocation.
static Column *new_column(Decoder *decoder, Span name, bool is_sequence, size_t fallback_size) {
    if (4 * (size_t)decoder->count >= decoder->slots && !make_room(decoder, 2 * decoder->slots)) {
        return NULL;
    }
    Column *column = calloc(1, sizeof *column + span_size(name) + fallback_size);
    if (!column) return NULL;
    column->name = memcpy(column + 1, name.at, span_size(name));
    column->name_size = (int64_t)span_size(name);
    column->is_sequence = is_sequence;
    column->rank = -1;
    return decoder->columns[decoder->count++] = *slot_of(decoder, name, is_sequence) = column;
}

// Notes where the wanted entries of a Features or a FeatureLists are. The last of a key wins.
static inline Status find_entries(Decoder *decoder, Span map, bool is_sequence) {
    Field entry, field;
    while (map.at < map.end) {
        if (!read_field(&map, &entry)) return MALFORMED;
        if (entry.number != 1) continue;
        if (entry.type != DELIMITED) return MALFORMED;
        Span name = {map.at, map.at}, value = name;
        bool is_entry = entry.body.at == entry.body.end;
        while (entry.body.at < entry.body.end) {
            if (!read_field(&entry.body, &field)) return MALFORMED;
            if (field.number > 2) continue;
            if (field.type != DELIMITED) return MALFORMED;
            *(field.number == 1 ? &name : &value) = field.body;
            is_entry = true;
        }
        if (!is_entry) return MALFORMED;
        Column *column = *slot_of(decoder, name, is_sequence);
        if (!column) {
            if (!decoder->most_columns) continue;
            if (decoder->count >= decoder->most_columns) return TOO_MANY_COLUMNS;
            if (!(column = new_column(decoder, name, is_sequence, 0))) return NO_MEMORY;
        }
        if (column->found_in != decoder->records) decoder->found[decoder->found_count++] = column;
        decoder->changes += !column->is_seen;
        column->is_seen = true;
        column->found_in = decoder->records;
        column->found = value;
    }
    return OK;
}

static Status add_record(Decoder *decoder, Span record) {
    Field field;
    bool is_example = record.at == record.end;
    decoder->culprit = NULL;
    // Arrow's offsets have 32 bits, and no column holds more bytes or values than the records do.
    if (decoder->rows && decoder->input_bytes + span_size(record) > INT32_MAX) return FULL;
    decoder->input_bytes += span_size(record);
    decoder->records++;
    decoder->found_count = 0;
    while (record.at < record.end) {
        if (!read_field(&record, &field)) return MALFORMED;
        if (field.number == 1 && field.type != DELIMITED) return MALFORMED;
        if (field.number > 2 || field.type != DELIMITED) continue;
        TRY(find_entries(decoder, field.body, field.number == 2));
        is_example = true;
    }
    if (!is_example) return MALFORMED;  // Almost any other message would pass for an empty one.
    for (size_t i = 0; i < decoder->found_count; i++) {
        TRY(add_row(decoder, decoder->found[i], decoder->found[i]->found));
    }
    for (size_t i = 0; i < decoder->dense_count; i++) {
        Column *column = decoder->dense[i];
        if (column->rows > decoder->rows) continue;
        decoder->culprit = column;
        if (!column->fallback.at) return MISSING;
        TRY(add_row(decoder, column, column->fallback));
    }
    decoder->rows++;
    return OK;
}

EXPORT void tfio_decoder_free(Decoder *decoder) {
    for (int64_t i = 0; i < decoder->count; i++) {
        Column *column = decoder->columns[i];
        free(column->validity.data);
        free(column->step_offsets.data);
        free(column->value_offsets.data);
        free(column->byte_offsets.data);
        free(column->data.data);
        free(column);
    }
    free(decoder->table);
    free(decoder->columns);
    free(decoder->found);
    free(decoder->dense);
    free(decoder);
}

// With `most_columns`, every feature is taken. `seed` keeps crafted names from colliding.
EXPORT Decoder *tfio_decoder_new(int64_t most_columns, uint64_t seed) {
    Decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) return NULL;
    decoder->most_columns = most_columns;
    decoder->seed = seed;
    if (make_room(decoder, 64)) return decoder;
    tfio_decoder_free(decoder);
    return NULL;
}

// Takes this feature, before any record is added. A `rank` of -1 leaves its length free.
EXPORT Column *tfio_decoder_select(Decoder *decoder, const uint8_t *name, int64_t name_size,
                                   int32_t is_sequence, int32_t kind, int32_t rank,
                                   const int64_t *shape, const uint8_t *fallback,
                                   int64_t fallback_size) {
    Column *column = new_column(decoder, (Span){name, name + name_size}, is_sequence, fallback_size);
    if (!column) return NULL;
    column->kind = kind;
    column->rank = rank;
    column->elements = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        column->elements *= column->shape[axis] = shape[axis];
    }
    if (fallback_size) {
        const uint8_t *copy = memcpy(column->name + name_size, fallback, fallback_size);
        column->fallback = (Span){copy, copy + fallback_size};
    }
    if (rank >= 0 && !is_sequence) decoder->dense[decoder->dense_count++] = column;
    return column;
}

// Returns how many records were added. If that is not all, `status` says why. After any status
// but FULL, the decoder can only be freed.
EXPORT int64_t tfio_decoder_add(Decoder *decoder, const uint8_t *data, const int64_t *starts,
                                const int64_t *ends, int64_t count) {
    int64_t added = 0;
    for (decoder->status = OK; added < count; added++) {
        decoder->status = add_record(decoder, (Span){data + starts[added], data + ends[added]});
        if (decoder->status != OK) break;
    }
    return added;
}

static Status finish(Column *column, int64_t rows) {
    int32_t zero = 0;
    TRY(fill_with_nulls(column, rows));
    if (column->rank < 0 && !column->value_offsets.size) {
        TRY(append(&column->value_offsets, &zero, 4));
    }
    if (column->kind == BYTES && !column->byte_offsets.size) {
        TRY(append(&column->byte_offsets, &zero, 4));
    }
    return append(&column->data, &zero, 0);  // Arrow wants an address even for no bytes.
}

// Moves the batch, which has rows, out as these columns. All that have been seen must be there.
EXPORT int32_t tfio_decoder_take(Decoder *decoder, Column *const *columns, int64_t count,
                                 ArrowArray *batch) {
    for (int64_t i = 0; i < count; i++) TRY(finish(columns[i], decoder->rows));
    if (!export_columns(columns, count, decoder->rows, batch)) return NO_MEMORY;
    decoder->rows = decoder->input_bytes = 0;
    return OK;
}
