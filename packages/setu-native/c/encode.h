/* Arrow buffers as rows of binary COPY. It takes the kinds up to BYTES, but for OID. */
#pragma once

#include "columns.h"

/* The most bytes that the rows need. */
size_t encoded_bytes(const struct column *columns, size_t width, size_t rows);

/* The end of what was written, or NULL if a date or a time has no form in Postgres. */
uint8_t *encode(const struct column *columns, size_t width, size_t rows, uint8_t *out);
