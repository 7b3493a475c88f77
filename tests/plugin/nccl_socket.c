/* Exposes NCCL's own socket transport as a plugin, so that the engine meets a table that we did not
 * write. libnccl.so.2 does not export it, so scripts/gpu-check reads its place with nm and defines
 * LIBRARY (the path), OFFSET and TABLE_BYTES (the symbol's value and size), and TABLE (the name for
 * that release's ABI, such as ncclNetPlugin_v11). */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *TABLE[TABLE_BYTES / sizeof(void *)];

__attribute__((constructor)) static void copy_table(void) {
  struct link_map *loaded;
  void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL || dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  memcpy(TABLE, (const char *)loaded->l_addr + OFFSET, sizeof TABLE);
}
