/* An IDX file, plain and gzipped. Unpacked it lies on the heap, where an overrun shows. */
#include "tests/fuzz/array.h"

#include <zlib.h>

static bool opens(const void *bytes, size_t size)
{
    traind_source *source;

    if (traind_source_idx("x", fuzz_file("array.idx", bytes, size), &source) < 0)
        return false;
    read_and_close(source);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum {
        SMALL_GZIP_WINDOW = 16 + 9
    };
    size_t room = size * 2 + 64;
    CLEANUP(free_pointer) unsigned char *packed = xcalloc(room, 1);
    z_stream stream = {(Bytef *)data, (uInt)size, .next_out = packed, .avail_out = (uInt)room};

    REQUIRE(deflateInit2(&stream, 1, Z_DEFLATED, SMALL_GZIP_WINDOW, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    deflateEnd(&stream);
    bool plain = opens(data, size), gzipped = opens(packed, stream.total_out);
    REQUIRE(plain == gzipped || data[0] == 0x1f);
    return 0;
}
