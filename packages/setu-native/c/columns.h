/* Arrow columns, and the kinds of value that Postgres's binary COPY has. Nothing here knows Python.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "only little-endian machines are supported"
#endif

/* In the order of `Kind` in kinds.py. */
enum kind {
    BOOL,
    BITS16,
    BITS32,
    BITS64,
    OID,
    DATE,
    TIME,
    TIMESTAMP,
    DECIMAL,
    /* Those from here on have offsets. */
    BYTES,
    JSONB,
    UUID_TEXT,
    NUMERIC_TEXT,
    DATE_TEXT,
    TIME_TEXT,
    TIMESTAMP_TEXT,
    TIMESTAMPTZ_TEXT,
    KINDS
};

struct column {
    enum kind kind;
    int precision, scale; /* of a DECIMAL */
    uint8_t *valid, *data;
    int32_t *offsets;
    size_t size; /* bytes of data, for a kind with offsets */
    size_t nulls;
    size_t first; /* when encoding, the row at which the array starts */
    bool unfit;   /* when decoding, it holds a value that its Arrow type lacks */
};

typedef unsigned __int128 uint128;

#define DAY_MICROSECONDS INT64_C(86400000000)
/* Postgres counts from 2000, and Arrow from 1970. */
#define EPOCH_DAYS 10957
#define NUMERIC_NEGATIVE 0x4000

static inline bool has_offsets(enum kind kind) { return kind >= BYTES; }

/* Bytes for each row in Arrow. A BOOL has only a bit of its one. */
static inline size_t arrow_width(enum kind kind) {
    static const uint8_t widths[] = {1, 2, 4, 8, 8, 4, 8, 8, 16};
    return has_offsets(kind) ? sizeof(int32_t) : widths[kind];
}

static inline uint16_t get16(const uint8_t *at) {
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return __builtin_bswap16(value);
}

static inline uint32_t get32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return __builtin_bswap32(value);
}

static inline uint64_t get64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return __builtin_bswap64(value);
}

static inline uint8_t *put16(uint8_t *out, uint16_t value) {
    value = __builtin_bswap16(value);
    return (uint8_t *)memcpy(out, &value, sizeof value) + sizeof value;
}

static inline uint8_t *put32(uint8_t *out, uint32_t value) {
    value = __builtin_bswap32(value);
    return (uint8_t *)memcpy(out, &value, sizeof value) + sizeof value;
}

static inline uint8_t *put64(uint8_t *out, uint64_t value) {
    value = __builtin_bswap64(value);
    return (uint8_t *)memcpy(out, &value, sizeof value) + sizeof value;
}
