/* From plain CSV to the rows of a binary COPY, which cost the server less to take in. */
#pragma once

#include "columns.h"

/* The most that `csv_to_binary` writes. */
size_t csv_binary_bytes(const uint8_t *content, size_t length, size_t width);

/* Returns the end of what it wrote, or NULL at anything but the plainest spelling of a value. */
uint8_t *csv_to_binary(const uint8_t *content, size_t length, const struct column *columns,
                       size_t width, uint8_t *out);
