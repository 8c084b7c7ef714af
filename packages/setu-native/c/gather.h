/* The messages of a COPY, taken from libpq one after another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A PGconn, and functions of the very libpq that made it. */
struct libpq {
    void *connection;
    int socket;
    int (*get_copy_data)(void *connection, char **message, int async);
    int (*consume_input)(void *connection);
    void (*free)(void *memory);
};

struct gathered {
    char *content;
    size_t length, capacity;
    size_t count, last; /* messages, and the length of the last */
    char *pending;      /* the last message, if it is not yet in `content` for lack of room */
    int ended;          /* what PQgetCopyData said: -1 at the end, -2 after an error */
};

/* Add messages until there are `most`, or `size` bytes, or a tenth of a second has passed. */
void gather(const struct libpq *pq, struct gathered *got, size_t most, size_t size);

/* Move the pending message into `content`, which now has room for it. */
void keep_pending(const struct libpq *pq, struct gathered *got);
