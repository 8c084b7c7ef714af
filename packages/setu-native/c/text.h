/* Values as Postgres prints them with DateStyle ISO in UTC. Each returns the bytes written. */
#pragma once

#include "columns.h"

/* Enough for any value but a numeric. */
#define FIXED_TEXT_BYTES 40

size_t uuid_text(const uint8_t *value, char *out);
size_t date_text(int32_t day, char *out);
size_t time_text(uint64_t ticks, char *out);
size_t timestamp_text(int64_t ticks, bool zoned, char *out);

size_t numeric_text_bytes(const uint8_t *value);
size_t numeric_text(const uint8_t *value, char *out);
