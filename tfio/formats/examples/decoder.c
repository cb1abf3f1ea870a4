// Decodes tf.train.Example and SequenceExample into columns, one batch at a time.

#include "values.h"

// The start of it is mirrored in native.py.
typedef struct {
    int32_t status;
    Column *culprit;
    int64_t rows;
    int64_t count;
    Column **columns;
    int64_t changes;       // Grows whenever the schema changes.
    int64_t most_columns;  // 0 if only those that were selected are taken.
    bool takes_lists;
    uint64_t seeds[2];
    int64_t records;
    size_t batch_bytes, default_bytes;  // The latter is what a row's default strings can take.
    Column **table, **found, **dense;   // All have `slots` places, as `columns` has.
    size_t slots, found_count, dense_count;
} Decoder;

// With its size, these two words tell a name of up to 16 bytes from all others.
HOT void ends_of(Span name, uint64_t *head, uint64_t *tail) {
    size_t size = span_size(name);
    if (size >= 8) {
        *head = load64(name.at), *tail = load64(name.end - 8);
    } else if (size >= 4) {
        *head = load32(name.at), *tail = load32(name.end - 4);
    } else {
        *head = *tail = size ? name.at[0] | name.at[size / 2] << 8 | name.end[-1] << 16 : 0;
    }
}

HOT uint64_t mix(const Decoder *decoder, uint64_t first, uint64_t second) {
    __uint128_t product = (__uint128_t)(first ^ decoder->seeds[0]) * (second ^ decoder->seeds[1]);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

// Writers put each record's features in an order of their own, so every name is looked up.
HOT Column **slot_of(const Decoder *decoder, Span name, bool is_list) {
    size_t size = span_size(name);
    uint64_t head, tail;
    ends_of(name, &head, &tail);
    uint64_t hash = mix(decoder, head, tail) + size;
    for (size_t at = 8; at + 8 < size; at += 8) hash = mix(decoder, hash, load64(name.at + at));
    for (;; hash++) {
        Column **slot = &decoder->table[hash & (decoder->slots - 1)], *column = *slot;
        if (!column ||
            (column->name_head == head && column->name_tail == tail &&
             column->name_size == (int64_t)size && (column->source == FEATURE_LIST) == is_list &&
             (size <= 16 || !memcmp(column->name, name.at, size)))) {
            return slot;
        }
    }
}

static void enter(Decoder *decoder, Column *column) {
    Span name = {column->name, column->name + column->name_size};
    ends_of(name, &column->name_head, &column->name_tail);
    *slot_of(decoder, name, column->source == FEATURE_LIST) = column;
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
    for (int64_t i = 0; i < decoder->count; i++) enter(decoder, decoder->columns[i]);
    return true;
}

// The name and the default lie behind the column, in its allocation.
COLD Column *new_column(Decoder *decoder, Span name, Source source, size_t fallback_size) {
    if (8 * (size_t)decoder->count >= decoder->slots && !make_room(decoder, 2 * decoder->slots)) {
        return NULL;
    }
    Column *column = calloc(1, sizeof *column + span_size(name) + fallback_size);
    if (!column) return NULL;
    column->name = memcpy(column + 1, name.at, span_size(name));
    column->name_size = (int64_t)span_size(name);
    column->source = source;
    column->rank = -1;
    enter(decoder, column);
    return decoder->columns[decoder->count++] = column;
}

// Notes where a wanted feature is. The last of a name wins, so none is decoded yet.
HOT Status note_entry(Decoder *decoder, Span name, Span value, bool is_list) {
    Column *column = *slot_of(decoder, name, is_list);
    if (!column) {
        if (!decoder->most_columns) return OK;
        if (decoder->count >= decoder->most_columns) return TOO_MANY_COLUMNS;
        column = new_column(decoder, name, is_list ? FEATURE_LIST : FEATURE, 0);
        if (!column) return NO_MEMORY;
    }
    if (column->found_in != decoder->records) {
        if (!column->found_in) decoder->changes++;
        column->found_in = decoder->records;
        decoder->found[decoder->found_count++] = column;
    } else if (column->rank >= 0 && !is_list && value.at == value.end) {
        return OK;  // For a feature with a shape, TensorFlow passes over a Feature of no kind.
    }
    column->found = value;
    return OK;
}

// Reads the next field of a map, however it is written. Sets `rest` to what follows.
COLD Status note_any_entry(Decoder *decoder, Span map, bool is_list, const uint8_t **rest) {
    Field entry, field;
    if (!read_field(&map, &entry)) return MALFORMED;
    *rest = map.at;
    if (entry.number != 1) return OK;
    if (entry.type != DELIMITED) return MALFORMED;
    Span name = {map.at, map.at}, value = name;
    bool is_entry = entry.body.at == entry.body.end, has_value = false;
    while (entry.body.at < entry.body.end) {
        if (!read_field(&entry.body, &field)) return MALFORMED;
        if (field.number > 2) continue;
        if (field.type != DELIMITED || (field.number == 2 && has_value)) return MALFORMED;
        *(field.number == 1 ? &name : &value) = field.body;
        has_value |= field.number == 2;
        is_entry = true;
    }
    return is_entry ? note_entry(decoder, name, value, is_list) : MALFORMED;
}

// `map` is a Features or a FeatureLists.
HOT Status note_entries(Decoder *decoder, Span map, bool is_list) {
    while (map.at < map.end) {
        Span rest = map, entry, name, value;
        if (read_expected(&rest, 1, &entry) && read_expected(&entry, 1, &name) &&
            read_expected(&entry, 2, &value) && entry.at == entry.end) {
            TRY(note_entry(decoder, name, value, is_list));
            map.at = rest.at;
        } else {
            const uint8_t *next;
            TRY(note_any_entry(decoder, map, is_list, &next));
            map.at = next;
        }
    }
    return OK;
}

static Status note_features(Decoder *decoder, Span record) {
    Field field;
    bool has_features = record.at == record.end, has_lists = false, is_foreign = false;
    decoder->records++;
    decoder->found_count = 0;
    while (record.at < record.end) {
        if (!read_field(&record, &field)) return MALFORMED;
        if (field.type != DELIMITED) {
            is_foreign |= field.number == 1;
        } else if (field.number == 1) {
            has_features = true;
            TRY(note_entries(decoder, field.body, false));
        } else if (field.number == 2) {
            has_lists = true;
            if (decoder->takes_lists) TRY(note_entries(decoder, field.body, true));
        }
    }
    // Almost any other message would pass for an example with unknown fields and no features.
    return has_features || (has_lists && !is_foreign) ? OK : MALFORMED;
}

static Status add_record(Decoder *decoder, Span record) {
    // Arrow's offsets have 32 bits, and each byte, value or step takes a byte of the input.
    size_t size = span_size(record) + decoder->default_bytes;
    if (size >= INT32_MAX) return TOO_LARGE;
    if (decoder->batch_bytes + size >= INT32_MAX) return FULL;
    decoder->batch_bytes += size;
    TRY(note_features(decoder, record));
    int64_t row = decoder->rows;
    for (Column **next = decoder->found, **end = next + decoder->found_count; next < end; next++) {
        Column *column = decoder->culprit = *next;
        int32_t kind = column->kind;
        TRY(add_row(column, row, column->found));
        if (column->kind != kind) decoder->changes++;
    }
    for (Column **next = decoder->dense, **end = next + decoder->dense_count; next < end; next++) {
        if ((*next)->rows > row) continue;
        Column *column = decoder->culprit = *next;
        TRY(column->fallback.at ? add_row(column, row, column->fallback) : MISSING);
    }
    decoder->rows++;
    return OK;
}

EXPORT void tfio_decoder_free(Decoder *decoder) {
    for (int64_t i = 0; i < decoder->count; i++) {
        Column *column = decoder->columns[i];
        drop_exported(column);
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
    decoder->takes_lists = most_columns > 0;
    decoder->seeds[0] = seed;
    decoder->seeds[1] = seed * 0x9E3779B97F4A7C15u;
    if (make_room(decoder, 64)) return decoder;
    tfio_decoder_free(decoder);
    return NULL;
}

// Takes this feature, before any record is added. A `rank` of -1 leaves its length free.
// features.py has checked the shape and the default.
EXPORT Column *tfio_decoder_select(Decoder *decoder, const uint8_t *name, int64_t name_size,
                                   int32_t source, int32_t kind, int32_t rank, const int64_t *shape,
                                   const uint8_t *fallback, int64_t fallback_size) {
    Column *column = new_column(decoder, (Span){name, name + name_size}, source, fallback_size);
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
        if (kind == BYTES) decoder->default_bytes += fallback_size;
    }
    decoder->takes_lists |= source == FEATURE_LIST;
    if (rank >= 0 && source == FEATURE) decoder->dense[decoder->dense_count++] = column;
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

// Ends the batch, which has rows, and exports these columns. All that have been met must be there.
EXPORT int32_t tfio_decoder_take(Decoder *decoder, Column *const *columns, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        TRY(finish_column(columns[i], decoder->rows));
        if (!export_column(columns[i])) return NO_MEMORY;
    }
    decoder->rows = decoder->batch_bytes = 0;
    return OK;
}
