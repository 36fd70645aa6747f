/* load.c - find the CUDA backend, a plugin, so that the library needs no CUDA to load. */
#include "common/cleanup.h"
#include "common/file.h"
#include "common/memory.h"
#include "worker/backend/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <string.h>

#define PLUGIN "libtraind-cuda.so"

/* Beside the library, or in ../lib for a program that has the library's code linked in. */
static char *plugin_path(void)
{
    Dl_info info;
    struct link_map *self = NULL;
    if (!dladdr1(&backend_host, &info, (void **)&self, RTLD_DL_LINKMAP))
        return NULL;
    bool is_program = self->l_name[0] == '\0';
    char origin[PATH_MAX];
    if (is_program)
        return path_beside_program("../lib/" PLUGIN);
    /* The loader made this absolute when it loaded us, so a later chdir does not matter. */
    if (dlinfo(self, RTLD_DI_ORIGIN, origin) < 0)
        return NULL;
    return xasprintf("%s/" PLUGIN, origin);
}

int backend_load_cuda(const struct backend **backend, struct error *err)
{
    CLEANUP(free_pointer) char *path = plugin_path();
    bool installed = path && access(path, F_OK) == 0;
    void *plugin = dlopen(installed ? path : PLUGIN, RTLD_NOW | RTLD_LOCAL);
    if (!plugin) {
        const char *why = dlerror();
        if (!installed && strncmp(why, PLUGIN ":", sizeof PLUGIN) == 0)
            return error_set(err, ENOSYS,
                             "this traind was built without its CUDA backend (" PLUGIN "); "
                             "install the CUDA toolkit and build it again");
        return error_set(err, ELIBACC,
                         "cannot load the CUDA backend: %s; install the CUDA runtime, or add its "
                         "folder to LD_LIBRARY_PATH",
                         why);
    }
    *backend = dlsym(plugin, "traind_cuda_backend");
    if (!*backend || strcmp((*backend)->version, TRAIND_VERSION) != 0)
        return error_set(err, ELIBBAD,
                         PLUGIN " is not that of traind " TRAIND_VERSION "; install traind again");
    return 0;
}
