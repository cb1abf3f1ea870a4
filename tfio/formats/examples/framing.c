// Finds TFRecord frames in memory. It stops at anything unusual, and leaves that to records.py.

#include "wire.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

enum { HEADER = 12, FOOTER = 4 };

// A call into a library for each small record would cost more than decoding it.
#if defined(__x86_64__)
// `__builtin_cpu_supports` always says no when zig builds the wheels.
static bool has_crc_instructions(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_SSE4_2;
}

static inline uint64_t add64(uint64_t crc, uint64_t word) {
    __asm__("crc32q %1, %0" : "+r"(crc) : "r"(word));
    return crc;
}

static inline uint32_t add8(uint32_t crc, uint8_t byte) {
    __asm__("crc32b %1, %0" : "+r"(crc) : "r"(byte));
    return crc;
}
#elif defined(__aarch64__)
static bool has_crc_instructions(void) { return getauxval(AT_HWCAP) & (1 << 7); }

static inline uint64_t add64(uint64_t crc, uint64_t word) {
    __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}

static inline uint32_t add8(uint32_t crc, uint8_t byte) {
    __asm__(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"((uint32_t)byte));
    return crc;
}
#else
static bool has_crc_instructions(void) { return false; }
static inline uint64_t add64(uint64_t crc, uint64_t word) { return crc ^ word; }
static inline uint32_t add8(uint32_t crc, uint8_t byte) { return crc ^ byte; }
#endif

static bool is_fast;

__attribute__((constructor)) static void check_processor(void) { is_fast = has_crc_instructions(); }

uint32_t masked_crc32c(const uint8_t *data, uint64_t size) {
    uint64_t crc = UINT32_MAX;
    if (is_fast) {
        for (; size >= 8; data += 8, size -= 8) crc = add64(crc, load64(data));
        for (; size; data++, size--) crc = add8(crc, *data);
    }
    for (; size; data++, size--) {
        crc ^= *data;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    uint32_t result = ~crc;
    return (result >> 15 | result << 17) + 0xA282EAD8;
}

static bool is_header(const uint8_t *at) {
    return load64(at) >> 48 == 0 && masked_crc32c(at, 8) == load32(at + 8);
}

// Notes the payloads of up to `most` whole records that begin from `at` and before `stop`, and
// returns how many. Their headers are intact, and with `verify` so are they.
EXPORT int64_t tfio_scan_records(const uint8_t *data, int64_t size, int64_t at, int64_t stop,
                                 int32_t verify, int64_t *starts, int64_t *ends, int64_t most) {
    int64_t count = 0;
    if (verify && !is_fast) return 0;  // Python's library is then faster.
    while (count < most && at < stop && size - at >= HEADER + FOOTER && is_header(data + at)) {
        int64_t start = at + HEADER, length = (int64_t)load64(data + at);
        if (length > size - start - FOOTER) break;
        if (verify && masked_crc32c(data + start, length) != load32(data + start + length)) break;
        starts[count] = start;
        ends[count++] = start + length;
        at = start + length + FOOTER;
    }
    return count;
}

// Goes from header to header, and returns where that ends: from `stop` on, at a header that is not
// all within the data, or at bytes that are none. Adds the records that it passed to `count`.
EXPORT int64_t tfio_skip_records(const uint8_t *data, int64_t size, int64_t at, int64_t stop,
                                 int64_t *count) {
    for (; at < stop && size - at >= HEADER && is_header(data + at); ++*count) {
        at += HEADER + (int64_t)load64(data + at) + FOOTER;
    }
    return at;
}

// The first place from `at` on that looks like a header, or -1.
EXPORT int64_t tfio_find_header(const uint8_t *data, int64_t size, int64_t at) {
    for (; size - at >= HEADER; at++) {
        if (is_header(data + at)) return at;
    }
    return -1;
}
