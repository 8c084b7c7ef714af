/* The content ends in a line feed, which no value takes. So a reader that looks at one byte after
 * the other stops there at the latest. Each returns where its value ends, or NULL. */
#include "csv.h"

#define MOST_DIGITS 38
/* Beyond its text, a value takes its length, a numeric's header, and two digits that are part full.
 */
#define MOST_ADDED_BYTES (4 + 8 + 2 * 2)

typedef const uint8_t *text;

static inline bool is_digit(uint8_t byte) { return (unsigned)byte - '0' < 10; }

static inline text skip_digits(text at) {
    while (is_digit(*at))
        at++;
    return at;
}

static inline text fixed_digits(text at, int count, int *number) {
    for (*number = 0; count--; at++) {
        if (!is_digit(*at))
            return NULL;
        *number = *number * 10 + *at - '0';
    }
    return at;
}

/* Two digits after a mark, for a number up to `most`. */
static inline text marked_pair(text at, uint8_t mark, int most, int *number) {
    return at && *at == mark && (at = fixed_digits(at + 1, 2, number)) && *number <= most ? at
                                                                                          : NULL;
}

static inline text read_boolean(text at, uint8_t **out) {
    bool value = (*at | 0x20) == 't';
    for (const char *letter = value ? "true" : "false"; *letter; letter++)
        if ((*at++ | 0x20) != *letter)
            return NULL;
    *out = put32(*out, 1);
    *(*out)++ = value;
    return at;
}

static inline text read_integer(text at, uint8_t **out) {
    bool negative = *at == '-';
    text first = at += negative;
    uint64_t number = 0;
    while (is_digit(*at))
        number = number * 10 + *at++ - '0';
    if (at == first || at - first > 19 || number > (uint64_t)INT64_MAX + negative)
        return NULL;
    *out = put64(put32(*out, 8), negative ? -number : number);
    return at;
}

/* The server drops zeros at both ends, and checks the rest against the column's precision. */
static inline text read_decimal(text at, uint8_t **out) {
    bool negative = *at == '-';
    text whole = at + negative, point = skip_digits(whole), fraction = point + (*point == '.');
    text end = skip_digits(fraction);
    if (point == whole || point - whole > MOST_DIGITS || end - fraction > MOST_DIGITS)
        return NULL;
    int before = (int)(point - whole + 3) / 4, after = (int)(end - fraction + 3) / 4;
    uint8_t *to = put32(*out, (uint32_t)(8 + 2 * (before + after)));
    to = put16(put16(to, (uint16_t)(before + after)), (uint16_t)(before - 1));
    to = put16(put16(to, negative ? NUMERIC_NEGATIVE : 0), (uint16_t)(end - fraction));
    for (at = whole; before--;) {
        unsigned digit = 0;
        while (point - at > 4 * before)
            digit = digit * 10 + *at++ - '0';
        to = put16(to, (uint16_t)digit);
    }
    for (at = fraction; after--;) {
        unsigned digit = 0;
        for (int place = 0; place < 4; place++)
            digit = digit * 10 + (at < end ? *at++ - '0' : 0);
        to = put16(to, (uint16_t)digit);
    }
    *out = to;
    return end;
}

/* As days since 2000. */
static inline text parse_date(text at, int *days) {
    static const int before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    int year, month, day;
    at = marked_pair(marked_pair(fixed_digits(at, 4, &year), '-', 12, &month), '-', 31, &day);
    if (!at || !year || !month || !day)
        return NULL;
    bool leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0));
    if (day > before[month] - before[month - 1] + (leap & (month == 2)))
        return NULL;
    unsigned past = (unsigned)year - 1;
    int since_year_1 = (int)(365 * past + past / 4 - past / 100 + past / 400);
    *days = since_year_1 + before[month - 1] + (leap & (month > 2)) + day - 1 - 730119;
    return at;
}

static inline text read_date(text at, uint8_t **out) {
    int days;
    if ((at = parse_date(at, &days)))
        *out = put32(put32(*out, 4), (uint32_t)days);
    return at;
}

/* As minutes east of UTC. */
static inline text parse_zone(text at, int *east) {
    int hours, minutes = 0, sign = *at == '-' ? -1 : 1;
    if (*at == 'Z')
        return at + 1;
    if (!(at = marked_pair(at, sign < 0 ? '-' : '+', 23, &hours)))
        return NULL;
    if (*at == ':' || is_digit(*at))
        at = fixed_digits(at + (*at == ':'), 2, &minutes);
    *east = sign * (60 * hours + minutes);
    return minutes < 60 ? at : NULL;
}

static inline text read_timestamp(text at, bool zoned, uint8_t **out) {
    int days, hour = 0, minute = 0, second = 0, microseconds = 0, east = 0;
    if (!(at = parse_date(at, &days)))
        return NULL;
    if (*at == 'T' || *at == ' ') {
        at = marked_pair(marked_pair(at, *at, 23, &hour), ':', 59, &minute);
        if (at && *at == ':' && (at = marked_pair(at, ':', 59, &second)) && *at == '.') {
            if (!is_digit(*++at))
                return NULL;
            for (int place = 0; place < 6; place++)
                microseconds = microseconds * 10 + (is_digit(*at) ? *at++ - '0' : 0);
        }
        at = at && zoned ? parse_zone(at, &east) : at;
    } else if (zoned)
        return NULL;
    int64_t seconds = (hour * 60 + minute - east) * 60 + second;
    *out = put64(put32(*out, 8),
                 (uint64_t)(days * DAY_MICROSECONDS + seconds * 1000000 + microseconds));
    return at;
}

static inline text read_text(text at, bool quoted, uint8_t **out) {
    static const bool ends[2][256] = {
        {['"'] = true, ['\r'] = true, ['\n'] = true, [','] = true},
        {['"'] = true, ['\r'] = true, ['\n'] = true},
    };
    uint8_t *first = *out + 4, *to = first;
    for (;; at += 2) {
        while (!ends[quoted][*at])
            *to++ = *at++;
        if (!quoted || at[0] != '"' || at[1] != '"')
            break;
        *to++ = '"';
    }
    put32(*out, (uint32_t)(to - first));
    *out = to;
    return at;
}

static inline text read_value(text at, enum kind kind, bool quoted, uint8_t **out) {
    switch (kind) {
    case BOOL:
        return read_boolean(at, out);
    case BITS64:
        return read_integer(at, out);
    case DECIMAL:
        return read_decimal(at, out);
    case DATE:
        return read_date(at, out);
    case TIMESTAMP_TEXT:
    case TIMESTAMPTZ_TEXT:
        return read_timestamp(at, kind == TIMESTAMPTZ_TEXT, out);
    case BYTES:
        return read_text(at, quoted, out);
    default:
        return NULL;
    }
}

size_t csv_binary_bytes(text content, size_t length, size_t width) {
    size_t rows = 0;
    for (text at = content; (at = memchr(at, '\n', length - (size_t)(at - content))); at++)
        rows++;
    return length + rows * (2 + width * MOST_ADDED_BYTES);
}

uint8_t *csv_to_binary(text at, size_t length, const struct column *columns, size_t width,
                       uint8_t *out) {
    if (!width || length > INT32_MAX || (length && at[length - 1] != '\n'))
        return NULL;
    for (text end = at + length; at < end;) {
        out = put16(out, (uint16_t)width);
        for (size_t place = 0; place < width; place++) {
            bool quoted = *at == '"';
            if (*at == ',' || *at == '\n' || *at == '\r')
                out = put32(out, UINT32_MAX);
            else if (!(at = read_value(at + quoted, columns[place].kind, quoted, &out)))
                return NULL;
            else if (quoted && *at++ != '"')
                return NULL;
            bool last = place + 1 == width;
            at += last && *at == '\r';
            if (*at++ != (last ? '\n' : ','))
                return NULL;
        }
    }
    return out;
}
