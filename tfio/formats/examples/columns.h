// The columns that decoder.c fills and arrow.c hands over. Their buffers are in Arrow's layout.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
// The usual case is inlined into one loop, and the others stay out of its way.
#define HOT static inline __attribute__((always_inline))
#define COLD static __attribute__((noinline, unused))
enum { MOST_AXES = 32 };

// The field numbers of tf.train.Feature's lists.
typedef enum { UNKNOWN_KIND, BYTES, FLOATS, INTEGERS } Kind;

// Mirrored in features.py.
typedef enum {
    FEATURE,
    FEATURE_LIST,  // Of a SequenceExample: a Feature for each step.
    CUT_FEATURE,   // One Feature, whose values are cut into steps of the column's shape.
} Source;

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    size_t expected;  // The last batch's size, which spares the next one from growing.
} Buffer;

// Arrow's C data interface.
typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

// The start of it is mirrored in native.py.
typedef struct {
    ArrowArray exported;  // The last batch, until Arrow imports it.
    uint8_t *name;
    int64_t name_size;
    int32_t kind, source;
    int64_t found_in;  // The number of the last record that had it, from 1.
    int64_t misfit;    // The kind or the count of values that was refused.
    uint64_t name_head, name_tail;
    Span found;        // Its value in the record that is being decoded.
    int32_t rank;      // -1 unless it is declared with a shape.
    int64_t elements;  // The product of `shape`.
    int64_t rows, nulls, steps, values;
    Buffer data, value_offsets, byte_offsets, step_offsets, validity;
    Span fallback;  // The default, as an encoded Feature, if there is one.
    int64_t shape[MOST_AXES];
} Column;

// Moves a finished column's buffers into `exported`, and empties it. False if memory runs out.
bool export_column(Column *column);
// Frees `exported`, unless Arrow has taken it.
void drop_exported(Column *column);
