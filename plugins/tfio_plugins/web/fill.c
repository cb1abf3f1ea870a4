/* The loop of fill.py. OpenSSL's functions are passed in, so this links only libc. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

enum { SSL_ERROR_WANT_READ = 2, MAX_CALL_MS = 50, MAX_BUFFERS = 1024, ENDED = -1 };
enum { FLOWING_BYTES = 256 << 10 }; /* For each MAX_CALL_MS, on average. */

struct openssl {
    int (*read)(void *ssl, void *buffer, int size);
    int (*get_error)(const void *ssl, int result);
    void (*clear_errors)(void);
};

struct fill {
    struct iovec *buffers; /* What is still to be filled. None is empty. */
    size_t buffer_count;
    const char *head; /* Bytes that have already arrived. */
    size_t head_size;
    int fd;
    const struct openssl *openssl;
    void *ssl; /* NULL without TLS. */
    int error;
};

static long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static void advance(struct fill *fill, size_t count) {
    while (count) {
        struct iovec *buffer = fill->buffers;
        size_t taken = least(count, buffer->iov_len);
        buffer->iov_base = (char *)buffer->iov_base + taken;
        buffer->iov_len -= taken;
        count -= taken;
        if (!buffer->iov_len) fill->buffers++, fill->buffer_count--;
    }
}

/* Here rather than in Python, since the first write to a huge page waits for it to be zeroed. */
static void place_head(struct fill *fill) {
    while (fill->head_size && fill->buffer_count) {
        size_t count = least(fill->head_size, fill->buffers->iov_len);
        memcpy(fill->buffers->iov_base, fill->head, count);
        fill->head += count;
        fill->head_size -= count;
        advance(fill, count);
    }
}

/* The socket blocks, for as long as its SO_RCVTIMEO. */
static ssize_t receive(struct fill *fill) {
    struct msghdr message = {.msg_iov = fill->buffers,
                             .msg_iovlen = least(fill->buffer_count, MAX_BUFFERS)};
    ssize_t count = recvmsg(fill->fd, &message, MSG_WAITALL);
    if (count > 0) {
        advance(fill, (size_t)count);
        return count;
    }
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    if (count < 0) fill->error = errno; /* The socket tells it only once. */
    return ENDED;
}

/* The socket does not block. Errors are left to Python's ssl module, whose next read meets them. */
static ssize_t decrypt(struct fill *fill) {
    const struct openssl *openssl = fill->openssl;
    ssize_t count = 0;
    long long ends_at = now_ms() + MAX_CALL_MS;
    openssl->clear_errors();
    while (fill->buffer_count) {
        struct iovec *buffer = fill->buffers;
        int result = openssl->read(fill->ssl, buffer->iov_base, (int)least(buffer->iov_len, INT_MAX));
        long long left = ends_at - now_ms();
        if (result > 0) {
            advance(fill, (size_t)result);
            count += result;
        } else if (openssl->get_error(fill->ssl, result) != SSL_ERROR_WANT_READ) {
            if (!count) count = ENDED;
            break;
        }
        struct pollfd input = {.fd = fill->fd, .events = POLLIN};
        if (left <= 0 || (result <= 0 && poll(&input, 1, (int)left) <= 0)) break;
    }
    openssl->clear_errors();
    return count;
}

/* Returns on a signal, and after MAX_CALL_MS unless the bytes are flowing, so that the caller can
 * notice Ctrl-C or a stall. */
EXPORTED ssize_t tfio_fill(struct fill *fill, int flowing_ms) {
    ssize_t total = 0, due = 0;
    place_head(fill);
    for (long long began = now_ms(), until = began + flowing_ms;;) {
        ssize_t count = fill->ssl ? decrypt(fill) : receive(fill);
        if (count == ENDED) return total ? total : ENDED;
        total += count, due += FLOWING_BYTES;
        long long now = now_ms();
        int was_cut_short = now - began < MAX_CALL_MS * 3 / 4;
        if (was_cut_short || total < due || !fill->buffer_count) return total;
        if (now + MAX_CALL_MS / 2 > until) return total;
        began = now;
    }
}

EXPORTED int tfio_unread(const struct fill *fill) {
    int count;
    return ioctl(fill->fd, FIONREAD, &count) ? 0 : count;
}
