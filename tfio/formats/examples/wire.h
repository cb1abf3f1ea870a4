// Reading protobuf's wire format. No function reads outside its span.

#pragma once

#include <string.h>

#include "columns.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, START_GROUP = 3, END_GROUP = 4, FIXED32 = 5 };
enum { DEEPEST_GROUP = 100 };

typedef struct {
    uint32_t number, type;
    uint64_t value;  // Of a varint.
    Span body;       // Of any other type.
} Field;

HOT size_t span_size(Span span) { return (size_t)(span.end - span.at); }

HOT uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

HOT uint32_t load32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

HOT bool read_varint(Span *span, uint64_t *value) {
    uint64_t result = 0;
    for (int shift = 0; shift < 70 && span->at < span->end; shift += 7) {
        uint8_t byte = *span->at++;
        result |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            *value = result;
            return true;
        }
    }
    return false;
}

static inline bool read_plain_field(Span *span, Field *field) {
    uint64_t tag, size = 0;
    if (!read_varint(span, &tag) || tag < 8 || tag >> 32) return false;
    *field = (Field){.number = (uint32_t)tag >> 3, .type = tag & 7};
    switch (field->type) {
        case DELIMITED:
            if (!read_varint(span, &size)) return false;
            break;
        case VARINT: return read_varint(span, &field->value);
        case FIXED32: size = 4; break;
        case FIXED64: size = 8; break;
        case START_GROUP:
        case END_GROUP: break;
        default: return false;
    }
    if (size > span_size(*span)) return false;
    field->body = (Span){span->at, span->at + size};
    span->at += size;
    return true;
}

static bool skip_group(Span *span, uint32_t number, int depth) {
    Field field;
    while (depth < DEEPEST_GROUP && read_plain_field(span, &field)) {
        if (field.type == END_GROUP) return field.number == number;
        if (field.type == START_GROUP && !skip_group(span, field.number, depth + 1)) return false;
    }
    return false;
}

static inline bool read_field(Span *span, Field *field) {
    if (!read_plain_field(span, field) || field->type == END_GROUP) return false;
    return field->type != START_GROUP || skip_group(span, field->number, 0);
}

// A shortcut for a delimited field with this small number and under 16 KiB, which nearly all are.
// If anything else comes next, it reads nothing.
HOT bool read_expected(Span *span, uint32_t number, Span *body) {
    const uint8_t *at = span->at;
    if (__builtin_expect(span_size(*span) < 2 || at[0] != (number << 3 | DELIMITED), 0)) {
        return false;
    }
    size_t size = at[1];
    at += 2;
    if (__builtin_expect(size >= 0x80, 0)) {
        if (at == span->end || *at >= 0x80) return false;
        size = (size & 0x7F) | (size_t)*at++ << 7;
    }
    if (__builtin_expect(size > (size_t)(span->end - at), 0)) return false;
    *body = (Span){at, span->at = at + size};
    return true;
}
