#include "text.h"

#include "numeric.h"

static char *word(char *out, const char *text) {
    size_t length = strlen(text);
    memcpy(out, text, length);
    return out + length;
}

static char *number(char *out, uint64_t value, int least_digits) {
    int digits = 1;
    for (uint64_t rest = value / 10; rest; rest /= 10)
        digits++;
    digits = digits < least_digits ? least_digits : digits;
    for (int place = digits - 1; place >= 0; place--, value /= 10)
        out[place] = (char)('0' + value % 10);
    return out + digits;
}

static int64_t floor_div(int64_t value, int64_t by) { return value / by - (value % by < 0); }

static int64_t at_most(int64_t value, int64_t most) { return value < most ? value : most; }

/* Years are counted from March, so that a leap day ends its year, its four years and its era. */
static char *calendar_date(char *out, int64_t day, bool *before_christ) {
    static const int starts[] = {0, 31, 61, 92, 122, 153, 184, 214, 245, 275, 306, 337};
    day -= 31 + 29;
    int64_t eras = floor_div(day, 146097);
    day -= eras * 146097;
    int64_t centuries = at_most(day / 36524, 3);
    day -= centuries * 36524;
    int64_t fours = day / 1461;
    day -= fours * 1461;
    int64_t years = at_most(day / 365, 3);
    day -= years * 365;
    int month = 11;
    while (starts[month] > day)
        month--;
    int64_t year = 2000 + 400 * eras + 100 * centuries + 4 * fours + years + (month >= 10);

    *before_christ = year < 1;
    out = number(out, (uint64_t)(year < 1 ? 1 - year : year), 4);
    out = number(word(out, "-"), (uint64_t)(month + 2) % 12 + 1, 2);
    return number(word(out, "-"), (uint64_t)(day - starts[month] + 1), 2);
}

size_t time_text(uint64_t ticks, char *start) {
    uint64_t seconds = ticks / 1000000;
    char *out = number(start, seconds / 3600, 2);
    out = number(word(out, ":"), seconds / 60 % 60, 2);
    out = number(word(out, ":"), seconds % 60, 2);
    if (ticks % 1000000) {
        out = number(word(out, "."), ticks % 1000000, 6);
        while (out[-1] == '0')
            out--;
    }
    return (size_t)(out - start);
}

size_t date_text(int32_t day, char *start) {
    if (day == INT32_MIN || day == INT32_MAX)
        return (size_t)(word(start, day < 0 ? "-infinity" : "infinity") - start);
    bool before_christ;
    char *out = calendar_date(start, day, &before_christ);
    return (size_t)(word(out, before_christ ? " BC" : "") - start);
}

size_t timestamp_text(int64_t ticks, bool zoned, char *start) {
    if (ticks == INT64_MIN || ticks == INT64_MAX)
        return (size_t)(word(start, ticks < 0 ? "-infinity" : "infinity") - start);
    bool before_christ;
    int64_t in_day = ticks % DAY_MICROSECONDS;
    char *out = word(calendar_date(start, floor_div(ticks, DAY_MICROSECONDS), &before_christ), " ");
    out += time_text((uint64_t)(in_day < 0 ? in_day + DAY_MICROSECONDS : in_day), out);
    return (size_t)(word(word(out, zoned ? "+00" : ""), before_christ ? " BC" : "") - start);
}

size_t uuid_text(const uint8_t *value, char *start) {
    char *out = start;
    for (int place = 0; place < 16; place++) {
        if (place == 4 || place == 6 || place == 8 || place == 10)
            *out++ = '-';
        *out++ = "0123456789abcdef"[value[place] >> 4];
        *out++ = "0123456789abcdef"[value[place] & 15];
    }
    return (size_t)(out - start);
}

size_t numeric_text_bytes(const uint8_t *value) {
    int weight = (int16_t)get16(value + 2);
    return sizeof "-Infinity" + 4 * (size_t)(weight < 0 ? 0 : weight) + get16(value + 6);
}

size_t numeric_text(const uint8_t *value, char *start) {
    int weight = (int16_t)get16(value + 2), places = get16(value + 6);
    unsigned sign = get16(value + 4);
    if (sign > NUMERIC_NEGATIVE) {
        const char *infinity = sign == NUMERIC_INFINITY ? "Infinity" : "-Infinity";
        return (size_t)(word(start, sign == NUMERIC_NAN ? "NaN" : infinity) - start);
    }
    char *out = number(word(start, sign ? "-" : ""), weight < 0 ? 0 : digit_at(value, 0), 1);
    for (int place = 1; place <= weight; place++)
        out = number(out, digit_at(value, place), 4);
    out = word(out, places ? "." : "");
    for (int place = weight + 1; places > 0; place++, places -= 4) {
        int shown = places < 4 ? places : 4;
        out = number(out, digit_at(value, place) / TENS[4 - shown], shown);
    }
    return (size_t)(out - start);
}
