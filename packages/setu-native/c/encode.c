#include "encode.h"

#include "numeric.h"

static inline bool bit(const uint8_t *bits, size_t row) { return bits[row / 8] >> row % 8 & 1; }

/* Division of 128 bits is slow, and most values have fewer. */
static inline uint16_t take_digit(uint128 *rest, unsigned base) {
    if (*rest >> 64) {
        uint16_t digit = (uint16_t)(*rest % base);
        *rest /= base;
        return digit;
    }
    uint64_t small = (uint64_t)*rest;
    *rest = small / base;
    return (uint16_t)(small % base);
}

static inline uint8_t *put_decimal(uint8_t *out, const uint8_t *value, int scale) {
    uint128 rest;
    memcpy(&rest, value, sizeof rest);
    bool negative = rest >> 127;
    rest = negative ? -rest : rest;

    uint16_t digits[11]; /* the lowest first */
    int count = 0, lowest = 0;
    switch (scale % 4) { /* a constant divisor is a multiplication */
    case 1:
        digits[count++] = take_digit(&rest, 10) * 1000;
        break;
    case 2:
        digits[count++] = take_digit(&rest, 100) * 100;
        break;
    case 3:
        digits[count++] = take_digit(&rest, 1000) * 10;
    }
    while (rest)
        digits[count++] = take_digit(&rest, 10000);
    while (lowest < count && !digits[lowest])
        lowest++;

    out = put32(out, (uint32_t)(8 + 2 * (count - lowest)));
    out = put16(out, (uint16_t)(count - lowest));
    out = put16(out, (uint16_t)(count > lowest ? count - 1 - (scale + 3) / 4 : 0));
    out = put16(put16(out, negative ? NUMERIC_NEGATIVE : 0), (uint16_t)scale);
    while (count > lowest)
        out = put16(out, digits[--count]);
    return out;
}

#define LOAD(type, name)                                                                           \
    type name;                                                                                     \
    memcpy(&name, column->data + row * sizeof name, sizeof name)

static inline uint8_t *put_value(uint8_t *out, const struct column *column, size_t row) {
    switch (column->kind) {
    case BOOL:
        out = put32(out, 1);
        *out = bit(column->data, row);
        return out + 1;
    case BITS16: {
        LOAD(uint16_t, bits);
        return put16(put32(out, 2), bits);
    }
    case BITS32: {
        LOAD(uint32_t, bits);
        return put32(put32(out, 4), bits);
    }
    case BITS64:
    case TIME: {
        LOAD(uint64_t, bits);
        return put64(put32(out, 8), bits);
    }
    case DATE: { /* the lowest value means -infinity, and those below it would wrap */
        LOAD(int32_t, day);
        if (day <= INT32_MIN + EPOCH_DAYS)
            return NULL;
        return put32(put32(out, 4), (uint32_t)(day - EPOCH_DAYS));
    }
    case TIMESTAMP: {
        LOAD(int64_t, ticks);
        if (ticks <= INT64_MIN + EPOCH_DAYS * DAY_MICROSECONDS)
            return NULL;
        return put64(put32(out, 8), (uint64_t)(ticks - EPOCH_DAYS * DAY_MICROSECONDS));
    }
    case DECIMAL:
        return put_decimal(out, column->data + 16 * row, column->scale);
    default: {
        size_t length = (size_t)(column->offsets[row + 1] - column->offsets[row]);
        out = put32(out, (uint32_t)length);
        return (uint8_t *)memcpy(out, column->data + column->offsets[row], length) + length;
    }
    }
}

size_t encoded_bytes(const struct column *columns, size_t width, size_t rows) {
    size_t bytes = 2 * rows;
    for (const struct column *column = columns; column < columns + width; column++) {
        bytes += 4 * rows;
        if (column->kind == BYTES)
            bytes +=
                (size_t)(column->offsets[column->first + rows] - column->offsets[column->first]);
        else
            bytes +=
                rows * (column->kind == DECIMAL ? DECIMAL_WIRE_BYTES : arrow_width(column->kind));
    }
    return bytes;
}

uint8_t *encode(const struct column *columns, size_t width, size_t rows, uint8_t *out) {
    for (size_t number = 0; number < rows; number++) {
        out = put16(out, (uint16_t)width);
        for (const struct column *column = columns; column < columns + width; column++) {
            size_t row = column->first + number;
            if (column->valid && !bit(column->valid, row))
                out = put32(out, UINT32_MAX);
            else if (!(out = put_value(out, column, row)))
                return NULL;
        }
    }
    return out;
}
