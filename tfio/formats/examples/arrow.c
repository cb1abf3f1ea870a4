// Hands finished columns to Arrow, with no copy. Arrow frees them through `release`. Each goes by
// itself, or a program that kept a batch's labels would keep its images too.

#include <stdlib.h>

#include "columns.h"

static void release(ArrowArray *array) {
    for (int64_t i = 0; i < array->n_children; i++) {
        if (array->children[i]->release) array->children[i]->release(array->children[i]);
    }
    for (int64_t i = 0; i < array->n_buffers; i++) free((void *)array->buffers[i]);
    free(array->private_data);
    array->release = NULL;
}

// One allocation holds the table of buffers, the children, and the table of those.
static bool start(ArrowArray *array, int64_t length, int64_t buffers, int64_t children) {
    size_t size = 3 * sizeof(void *) + children * (sizeof(ArrowArray) + sizeof(ArrowArray *));
    const void **storage = calloc(1, size);
    if (!storage) return false;
    ArrowArray *own = (ArrowArray *)(storage + 3), **table = (ArrowArray **)(own + children);
    for (int64_t i = 0; i < children; i++) table[i] = own + i;
    *array = (ArrowArray){length, 0, 0, buffers, children, storage, table, NULL, release, storage};
    return true;
}

static const void *take(Buffer *buffer) {
    const void *data = buffer->data;
    *buffer = (Buffer){.expected = buffer->size};
    return data;
}

// Makes `*array` a list with these offsets, or of fixed size without, and goes on to its child.
static bool nest(ArrowArray **array, int64_t length, Buffer *offsets) {
    if (!start(*array, length, offsets ? 2 : 1, 1)) return false;
    if (offsets) (*array)->buffers[1] = take(offsets);
    *array = (*array)->children[0];
    return true;
}

static bool export_values(Column *column, ArrowArray *array, int64_t length) {
    int64_t buffers = column->kind == UNKNOWN_KIND ? 0 : column->kind == BYTES ? 3 : 2;
    if (!start(array, length, buffers, 0)) return false;
    if (column->kind == UNKNOWN_KIND) array->null_count = length;
    if (column->kind == BYTES) array->buffers[1] = take(&column->byte_offsets);
    if (buffers) array->buffers[buffers - 1] = take(&column->data);
    return true;
}

static bool export_levels(Column *column, ArrowArray *array) {
    int64_t length = column->rows;
    if (column->source != FEATURE) {
        if (!nest(&array, length, &column->step_offsets)) return false;
        length = column->steps;
    }
    if (column->rank < 0) {
        if (!nest(&array, length, &column->value_offsets)) return false;
        length = column->values;
    }
    for (int32_t axis = 0; axis < column->rank; length *= column->shape[axis++]) {
        if (!nest(&array, length, NULL)) return false;
    }
    return export_values(column, array, length);
}

bool export_column(Column *column) {
    ArrowArray *array = &column->exported;
    drop_exported(column);
    if (!export_levels(column, array)) return false;
    if ((array->null_count = column->nulls)) array->buffers[0] = take(&column->validity);
    column->rows = column->nulls = column->steps = column->values = 0;
    return true;
}

void drop_exported(Column *column) {
    if (column->exported.release) release(&column->exported);
}
