// Finds TFRecord frames in memory. It stops at anything unusual, and leaves that to records.py.

#include <stdint.h>
#include <string.h>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define EXPORT __attribute__((visibility("default")))
enum { HEADER = 12, FOOTER = 4 };

static uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static uint32_t load32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

// A call into a library for each small record would cost more than decoding it.
#if defined(__x86_64__)
static int has_crc_instructions(void) { return __builtin_cpu_supports("sse4.2"); }

static inline uint32_t add64(uint32_t crc, uint64_t word) {
    uint64_t wide = crc;
    __asm__("crc32q %1, %0" : "+r"(wide) : "r"(word));
    return (uint32_t)wide;
}

static inline uint32_t add8(uint32_t crc, uint8_t byte) {
    __asm__("crc32b %1, %0" : "+r"(crc) : "r"(byte));
    return crc;
}
#elif defined(__aarch64__)
static int has_crc_instructions(void) { return (getauxval(AT_HWCAP) & (1 << 7)) != 0; }

static inline uint32_t add64(uint32_t crc, uint64_t word) {
    __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}

static inline uint32_t add8(uint32_t crc, uint8_t byte) {
    __asm__(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"((uint32_t)byte));
    return crc;
}
#else
static int has_crc_instructions(void) { return 0; }
static inline uint32_t add64(uint32_t crc, uint64_t word) { return crc ^ (uint32_t)word; }
static inline uint32_t add8(uint32_t crc, uint8_t byte) { return crc ^ byte; }
#endif

static uint32_t masked_crc32c(const uint8_t *data, uint64_t size) {
    static int is_fast = -1;
    uint32_t crc = ~0u;
    if (__atomic_load_n(&is_fast, __ATOMIC_RELAXED) < 0) {
        __atomic_store_n(&is_fast, has_crc_instructions() != 0, __ATOMIC_RELAXED);
    }
    if (__atomic_load_n(&is_fast, __ATOMIC_RELAXED)) {
        for (; size >= 8; data += 8, size -= 8) crc = add64(crc, load64(data));
        for (; size; data++, size--) crc = add8(crc, *data);
    }
    for (; size; data++, size--) {
        crc ^= *data;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

static int is_header(const uint8_t *at) {
    return load64(at) >> 48 == 0 && masked_crc32c(at, 8) == load32(at + 8);
}

// Notes the payloads of up to `most` whole, intact records of up to `longest` bytes that begin
// from `at` and before `stop`. Returns how many.
EXPORT int64_t tfio_scan_records(const uint8_t *data, int64_t size, int64_t at, int64_t stop,
                                 int64_t longest, int64_t *starts, int64_t *ends, int64_t most) {
    int64_t count = 0;
    while (count < most && at < stop && size - at >= HEADER + FOOTER && is_header(data + at)) {
        int64_t start = at + HEADER, length = (int64_t)load64(data + at);
        if (length > longest || length > size - start - FOOTER) break;
        if (masked_crc32c(data + start, length) != load32(data + start + length)) break;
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
