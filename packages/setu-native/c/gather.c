#include "gather.h"

#include <poll.h>
#include <string.h>
#include <time.h>

#define TURN_MILLISECONDS 100

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void keep_pending(const struct libpq *pq, struct gathered *got) {
    memcpy(got->content + got->length, got->pending, got->last);
    got->length += got->last;
    pq->free(got->pending);
    got->pending = NULL;
}

void gather(const struct libpq *pq, struct gathered *got, size_t most, size_t size) {
    const int64_t deadline = milliseconds() + TURN_MILLISECONDS;
    int dry = 0; /* tries since the last message */
    while (got->count < most && (got->length < size || !got->count)) {
        int length = pq->get_copy_data(pq->connection, &got->pending, 1);
        if (length < 0) {
            got->ended = length;
            return;
        }
        if (length) {
            got->count++, got->last = (size_t)length, dry = 0;
            if (got->last > got->capacity - got->length)
                return;
            keep_pending(pq, got);
            continue;
        }
        int left = (int)(deadline - milliseconds());
        if (left <= 0)
            return;
        /* The server sends 8 kB at a time. Waking for each costs both sides more than the rows. */
        if (++dry == 2 && got->length > 1 << 16)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        else if (dry >= 2)
            poll(&(struct pollfd){.fd = pq->socket, .events = POLLIN}, 1, left);
        if (!pq->consume_input(pq->connection)) {
            got->ended = -2;
            return;
        }
    }
}
