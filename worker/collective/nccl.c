#include "worker/collective/nccl.h"

#include "common/buffer.h"
#include "common/cleanup.h"
#include "common/memory.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define SYMBOL(field, name)                                                                        \
    {                                                                                              \
        name, offsetof(struct nccl, field)                                                         \
    }

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    SYMBOL(get_version, "ncclGetVersion"),
    SYMBOL(error_string, "ncclGetErrorString"),
    SYMBOL(last_error, "ncclGetLastError"),
    SYMBOL(unique_id, "ncclGetUniqueId"),
    SYMBOL(init_rank, "ncclCommInitRankConfig"),
    SYMBOL(async_error, "ncclCommGetAsyncError"),
    SYMBOL(finalize, "ncclCommFinalize"),
    SYMBOL(destroy, "ncclCommDestroy"),
    SYMBOL(abort, "ncclCommAbort"),
    SYMBOL(group_start, "ncclGroupStart"),
    SYMBOL(group_end, "ncclGroupEnd"),
    SYMBOL(all_reduce, "ncclAllReduce"),
    SYMBOL(reduce_scatter, "ncclReduceScatter"),
    SYMBOL(broadcast, "ncclBroadcast"),
    SYMBOL(all_gather, "ncclAllGather"),
};

int nccl_load(struct nccl *nccl, struct error *err)
{
    const char *chosen = getenv("TRAIND_NCCL_LIBRARY"), *missing = NULL;
    void *library = dlopen(chosen && *chosen ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);

    *nccl = (struct nccl){0};
    if (!library)
        return error_set(err, ENOENT,
                         "cannot load NCCL: %s; install it, or add its folder to LD_LIBRARY_PATH "
                         "(PyTorch brings one in site-packages/nvidia/nccl/lib)",
                         dlerror());
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        memcpy((char *)nccl + symbols[i].offset, (void *)&address, sizeof address);
        missing = address ? missing : symbols[i].name;
    }
    if (nccl->get_version && nccl->get_version(&nccl->version) != 0)
        return error_set(err, EIO, "NCCL cannot tell its version; install it again");
    if (nccl->get_version && nccl->version < NCCL_OLDEST) {
        int major = nccl->version < 10000 ? 1000 : 10000; /* the code grew a digit in 2.9 */
        return error_set(err, ENOTSUP, "NCCL %d.%d is too old; install 2.%d or later",
                         nccl->version / major, nccl->version % major / 100,
                         NCCL_OLDEST / 100 % 100);
    }
    return missing ? error_set(err, ENOTSUP, "this NCCL has no %s; install it again", missing) : 0;
}

struct nccl_config nccl_nonblocking(void)
{
    enum {
        UNSET = INT_MIN
    };
    return (struct nccl_config){.size = sizeof(struct nccl_config),
                                .magic = 0xcafebeef,
                                .version = NCCL_OLDEST,
                                .blocking = 0,
                                .cluster_size = UNSET,
                                .min_ctas = UNSET,
                                .max_ctas = UNSET,
                                .split_share = UNSET,
                                .traffic_class = UNSET};
}

/* NCCL puts the host's short name for %h, and the process id for %p. */
static void expand_log_name(const char *pattern, struct buffer *path)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, HOST_NAME_MAX);
    for (const char *c = pattern; *c; c++) {
        if (*c != '%' || !c[1] || !strchr("hp%", c[1]) || *++c == '%')
            buffer_append(path, c, 1);
        else if (*c == 'h')
            buffer_append(path, host, strcspn(host, "."));
        else
            buffer_printf(path, "%d", getpid());
    }
}

/* A line reads "Channel 00/0 : 0[0] -> 1[1] via NET/IB/0/GDRDMA"; two words name the transport.
 * Where NVSwitch does the sums, NCCL may connect no such channel. */
static const char *transport_in(char *line)
{
    if (strstr(line, "NVLS comm "))
        return "NVLS";
    char *name = strstr(line, "Channel ") ? strstr(line, " via ") : NULL;
    if (!name)
        return NULL;
    name += strlen(" via ");
    size_t length = strcspn(name, "/ \n");
    if (name[length] == '/')
        length += 1 + strcspn(name + length + 1, "/ \n");
    name[length] = '\0';
    return name;
}

void nccl_logged_transports(char *text, size_t size)
{
    CLEANUP(buffer_free) struct buffer path = {0};
    CLEANUP(free_pointer) char *line = NULL;
    const char *pattern = getenv("NCCL_DEBUG_FILE");

    *text = '\0';
    expand_log_name(pattern ? pattern : "", &path);
    /* A name such as /dev/stdout cannot be read back. */
    FILE *log = strncmp(buffer_text(&path), "/dev/std", 8) ? fopen(buffer_text(&path), "re") : NULL;
    if (!log)
        return;
    for (size_t capacity = 0; getline(&line, &capacity, log) > 0;) {
        const char *name = transport_in(line);
        size_t used = strlen(text);
        if (name && !strstr(text, name))
            snprintf(text + used, size - used, "%s%s", used ? ", " : "", name);
    }
    fclose(log);
}
