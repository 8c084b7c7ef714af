#include "decode.h"

#include "numeric.h"
#include "text.h"

/* The years 1 to 9999, which are those that Arrow parses and prints. */
#define FIRST_DAY (-730119)
#define LAST_DAY 2921939

/* The length that each kind has on the wire, or 0 if it varies. */
static const uint8_t WIRE_LENGTHS[KINDS] = {
    [BOOL] = 1,
    [BITS16] = 2,
    [BITS32] = 4,
    [BITS64] = 8,
    [OID] = 4,
    [DATE] = 4,
    [TIME] = 8,
    [TIMESTAMP] = 8,
    [UUID_TEXT] = 16,
    [DATE_TEXT] = 4,
    [TIME_TEXT] = 8,
    [TIMESTAMP_TEXT] = 8,
    [TIMESTAMPTZ_TEXT] = 8,
};

/* The most bytes of data that a value needs beside its row's own, or -1 if it is malformed. */
static inline ptrdiff_t room(enum kind kind, const uint8_t *value, size_t length) {
    if (WIRE_LENGTHS[kind])
        return length != WIRE_LENGTHS[kind] ? -1 : has_offsets(kind) ? FIXED_TEXT_BYTES : 0;
    if (kind == BYTES)
        return (ptrdiff_t)length;
    if (kind == JSONB) /* its first byte is the format's version */
        return length && value[0] == 1 ? (ptrdiff_t)length - 1 : -1;
    if (!is_numeric(value, length))
        return -1;
    return kind == DECIMAL ? 0 : (ptrdiff_t)numeric_text_bytes(value);
}

bool measure(const uint8_t *content, size_t length, struct column *columns, size_t width,
             size_t most, size_t budget, struct extent *extent) {
    const uint8_t *at = content, *end = content + length;
    size_t rows = 0, needed = 0, row_bytes = 0;
    for (size_t place = 0; place < width; place++)
        row_bytes += arrow_width(columns[place].kind);

    for (; at < end && rows < most && (needed < budget || !rows); rows++, needed += row_bytes) {
        if (end - at < 2 || get16(at) != width)
            return false;
        at += 2;
        for (struct column *column = columns; column < columns + width; column++) {
            if (end - at < 4)
                return false;
            int32_t size = (int32_t)get32(at);
            at += 4;
            if (size == -1)
                continue;
            if (size < 0 || size > end - at)
                return false;
            ptrdiff_t bytes = room(column->kind, at, (size_t)size);
            if (bytes < 0)
                return false;
            column->size += (size_t)bytes;
            needed += (size_t)bytes;
            at += size;
        }
    }
    *extent = (struct extent){rows, (size_t)(at - content)};
    return true;
}

#define STORE(type, value)                                                                         \
    do {                                                                                           \
        type stored = (type)(value);                                                               \
        memcpy(column->data + row * sizeof stored, &stored, sizeof stored);                        \
    } while (0)

/* False if the column's Arrow type lacks the value. */
static inline bool store(struct column *column, size_t row, const uint8_t *value) {
    switch (column->kind) {
    case BOOL:
        column->data[row / 8] |= (uint8_t)((value[0] != 0) << row % 8);
        return true;
    case BITS16:
        STORE(uint16_t, get16(value));
        return true;
    case BITS32:
        STORE(uint32_t, get32(value));
        return true;
    case BITS64:
        STORE(uint64_t, get64(value));
        return true;
    case OID:
        STORE(uint64_t, get32(value));
        return true;
    case DATE: {
        int32_t day = (int32_t)get32(value);
        STORE(uint32_t, (uint32_t)day + EPOCH_DAYS);
        return FIRST_DAY <= day && day <= LAST_DAY;
    }
    case TIME:
        STORE(uint64_t, get64(value));
        return get64(value) < (uint64_t)DAY_MICROSECONDS;
    case TIMESTAMP: {
        int64_t ticks = (int64_t)get64(value);
        STORE(uint64_t, (uint64_t)ticks + EPOCH_DAYS * DAY_MICROSECONDS);
        return FIRST_DAY * DAY_MICROSECONDS <= ticks && ticks < (LAST_DAY + 1) * DAY_MICROSECONDS;
    }
    default: {
        uint128 unscaled = 0;
        bool fits = numeric_to_decimal(value, column->precision, column->scale, &unscaled);
        STORE(uint128, unscaled);
        return fits;
    }
    }
}

/* Returns the bytes written. */
static inline size_t append(enum kind kind, const uint8_t *value, size_t length, char *out) {
    switch (kind) {
    case BYTES:
        memcpy(out, value, length);
        return length;
    case JSONB:
        memcpy(out, value + 1, length - 1);
        return length - 1;
    case UUID_TEXT:
        return uuid_text(value, out);
    case NUMERIC_TEXT:
        return numeric_text(value, out);
    case DATE_TEXT:
        return date_text((int32_t)get32(value), out);
    case TIME_TEXT:
        return time_text(get64(value), out);
    default:
        return timestamp_text((int64_t)get64(value), kind == TIMESTAMPTZ_TEXT, out);
    }
}

void fill(const uint8_t *at, struct column *columns, size_t width, size_t rows) {
    for (struct column *column = columns; column < columns + width; column++) {
        column->size = 0;
        if (has_offsets(column->kind))
            column->offsets[0] = 0;
        else if (column->kind == BOOL)
            memset(column->data, 0, (rows + 7) / 8);
    }
    for (size_t row = 0; row < rows; row++) {
        at += 2;
        for (struct column *column = columns; column < columns + width; column++) {
            enum kind kind = column->kind;
            int32_t length = (int32_t)get32(at);
            at += 4;
            if (length < 0) {
                column->valid[row / 8] &= (uint8_t)~(1u << row % 8);
                column->nulls++;
                if (kind != BOOL && !has_offsets(kind))
                    memset(column->data + row * arrow_width(kind), 0, arrow_width(kind));
                length = 0;
            } else if (has_offsets(kind)) {
                char *out = (char *)column->data + column->size;
                column->size += append(kind, at, (size_t)length, out);
            } else if (!store(column, row, at)) {
                column->unfit = true;
            }
            if (has_offsets(kind))
                column->offsets[row + 1] = (int32_t)column->size;
            at += length;
        }
    }
}
