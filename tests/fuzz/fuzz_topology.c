/* A saved `nvidia-smi topo -m`. What is accepted is a square, symmetric matrix. */
#include "config/config.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char yaml[] = "nodes: [{name: n, simulate: {topology: links.txt}}]";
    CLEANUP(arena_free) struct arena arena = {0};
    struct cluster_spec cluster;
    struct error err = {0};

    fuzz_file("links.txt", data, size);
    const char *path = fuzz_file("cluster.yaml", yaml, strlen(yaml));
    if (!fuzz_accepted(cluster_spec_load(path, &arena, &cluster, &err), &err))
        return 0;
    int64_t gpus = cluster.nodes->simulate.gpus;
    struct numbers links = cluster.nodes->simulate.links;
    REQUIRE(gpus >= 1 && gpus <= MAX_GPUS_IN_NODE && links.count == (size_t)(gpus * gpus));
    for (int64_t row = 0; row < gpus; row++)
        for (int64_t column = 0; column < row; column++)
            REQUIRE(links.items[row * gpus + column] > LINK_UNKNOWN &&
                    links.items[row * gpus + column] == links.items[column * gpus + row]);
    return 0;
}
