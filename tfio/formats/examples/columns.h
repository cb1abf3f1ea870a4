// The columns that decoder.c fills and arrow.c hands over. Their buffers are in Arrow's layout.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
enum { MOST_AXES = 32 };

// The field numbers of tf.train.Feature's lists.
typedef enum { UNKNOWN_KIND, BYTES, FLOATS, INTEGERS } Kind;

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    size_t expected;  // The last batch's size, which spares the next one from growing.
} Buffer;

// The start of it is mirrored in native.py.
typedef struct {
    uint8_t *name;
    int64_t name_size;
    int32_t kind;
    int32_t is_sequence;  // A feature list of a SequenceExample.
    int32_t is_seen;
    int32_t rank;  // -1 unless it is declared with a shape.
    int64_t shape[MOST_AXES];
    int64_t elements;  // The product of `shape`.
    Span fallback;     // The default, as an encoded Feature, if there is one.
    Span found;        // Its value in the record that is being decoded.
    int64_t found_in;  // The number of the last record that had it, from 1.
    int64_t rows, nulls, steps, values;
    Buffer validity, step_offsets, value_offsets, byte_offsets, data;
} Column;

// Arrow's C data interface.
typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

// Moves the buffers of these columns, each with `rows` rows, into a struct array. The columns are
// then empty. False if memory runs out.
bool export_columns(Column *const *columns, int64_t count, int64_t rows, ArrowArray *batch);
