#include "worker/data/content.h"

#include "common/cleanup.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#define MAX_UNPACKED ((size_t)1 << 31)

int content_map(const char *path, struct content *content, struct error *err)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return error_sys(err, errno, "it cannot be opened");
    if (!S_ISREG(status.st_mode))
        return error_set(err, EINVAL, "it is not a regular file, which reading by index needs");
    if (status.st_size == 0)
        return error_set(err, EINVAL, "it is empty; copy or download it again");

    void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return error_sys(err, errno, "it cannot be mapped");
    *content = (struct content){bytes, status.st_size, .mapped = true};
    return 0;
}

static int inflate_all(z_stream *stream, struct content *out, struct error *err)
{
    size_t capacity = 0;

    for (;;) {
        if (out->size == capacity) {
            if (capacity == MAX_UNPACKED)
                return error_set(
                    err, EFBIG, "it unpacks past the limit of 2G; gunzip it, so that it is mapped");
            capacity = capacity ? capacity * 2 : 1 << 16;
            unsigned char *grown = realloc(out->bytes, capacity);
            if (!grown)
                return error_set(err, ENOMEM, "no memory to unpack it; gunzip it");
            out->bytes = grown;
        }
        stream->next_out = out->bytes + out->size;
        stream->avail_out = capacity - out->size;
        int result = inflate(stream, Z_NO_FLUSH);
        out->size = capacity - stream->avail_out;

        /* As gunzip does, pass over zeros that pad the file to a block. */
        for (; result == Z_STREAM_END && stream->avail_in && !*stream->next_in; stream->avail_in--)
            stream->next_in++;
        if (result == Z_STREAM_END && stream->avail_in == 0)
            return 0;
        if (result == Z_STREAM_END) /* pigz and bgzip write several members */
            result = inflateReset(stream);
        if (result != Z_OK)
            return error_set(err, EINVAL, "its gzip data is %s; copy or download it again",
                             result == Z_BUF_ERROR ? "truncated" : "damaged");
    }
}

int content_unpack(struct content *content, struct error *err)
{
    z_stream stream = {.next_in = content->bytes, .avail_in = content->size};
    struct content unpacked = {0};

    if (!content_starts_with(content, "\x1f\x8b"))
        return 0;
    if (content->size > MAX_UNPACKED)
        return error_set(err, EFBIG, "it is gzipped and past the limit of 2G; gunzip it");
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK)
        return error_set(err, ENOMEM, "no memory to unpack it");
    int result = inflate_all(&stream, &unpacked, err);
    inflateEnd(&stream);
    content_free(content);
    *content = unpacked;
    return result;
}

void content_free(struct content *content)
{
    if (content->mapped)
        munmap(content->bytes, content->size);
    else
        free(content->bytes);
    *content = (struct content){0};
}

bool content_starts_with(const struct content *content, const char *magic)
{
    return content->size >= strlen(magic) && memcmp(content->bytes, magic, strlen(magic)) == 0;
}
