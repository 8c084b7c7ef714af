/* Rows of binary COPY as Arrow buffers: measure, allocate, fill. */
#pragma once

#include "columns.h"

struct extent {
    size_t rows, bytes;
};

/* Take whole rows until there are `most`, or they need `budget` bytes in Arrow, and set each
 * column's `size` to the most that it needs. False if the content is malformed. */
bool measure(const uint8_t *content, size_t length, struct column *columns, size_t width,
             size_t most, size_t budget, struct extent *extent);

/* Decode the rows that `measure` took, which must not have changed. `valid` must be all ones. */
void fill(const uint8_t *content, struct column *columns, size_t width, size_t rows);
