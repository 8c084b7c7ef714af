/* Postgres's numeric. On the wire it is four 16-bit fields (the count of digits, the weight of the
 * first, the sign, and the decimal places to print), then digits in base 10,000. */
#pragma once

#include "columns.h"

#define NUMERIC_NAN 0xC000
#define NUMERIC_INFINITY 0xD000
#define NUMERIC_MINUS_INFINITY 0xF000
/* 39 decimal digits that straddle the point need eleven in base 10,000. */
#define DECIMAL_WIRE_BYTES (8 + 2 * 11)

static const uint16_t TENS[] = {1, 10, 100, 1000, 10000};

static inline unsigned digit_at(const uint8_t *value, int place) {
    return place >= 0 && place < get16(value) ? get16(value + 8 + 2 * place) : 0;
}

static inline bool is_numeric(const uint8_t *value, size_t length) {
    if (length < 8 || length != 8 + 2 * (size_t)get16(value))
        return false;
    for (size_t at = 8; at < length; at += 2)
        if (get16(value + at) > 9999)
            return false;
    unsigned sign = get16(value + 4);
    return !sign || sign == NUMERIC_NEGATIVE || sign == NUMERIC_NAN || sign == NUMERIC_INFINITY ||
           sign == NUMERIC_MINUS_INFINITY;
}

/* False if decimal128(precision, scale) lacks the value. */
static inline bool numeric_to_decimal(const uint8_t *value, int precision, int scale,
                                      uint128 *unscaled) {
    int first = 0, last = get16(value) - 1, weight = (int16_t)get16(value + 2);
    unsigned sign = get16(value + 4);
    if (sign > NUMERIC_NEGATIVE)
        return false;
    while (first <= last && !digit_at(value, first))
        first++;
    while (first <= last && !digit_at(value, last))
        last--;
    if (first > last)
        return true;

    unsigned top = digit_at(value, first), bottom = digit_at(value, last);
    int digits = 4 * (weight - first) + scale + 1 + (top > 9) + (top > 99) + (top > 999);
    int zeros = 4 * (weight - last) + scale; /* that follow the last digit, or that it must shed */
    if (digits > precision || zeros < -3 || (zeros < 0 && bottom % TENS[-zeros]))
        return false;
    uint128 sum = 0;
    for (int place = first; place < last; place++)
        sum = sum * 10000 + get16(value + 8 + 2 * place);
    sum = zeros < 0 ? sum * TENS[4 + zeros] + bottom / TENS[-zeros] : sum * 10000 + bottom;
    for (; zeros > 0; zeros--)
        sum *= 10;
    *unscaled = sign ? -sum : sum;
    return true;
}
