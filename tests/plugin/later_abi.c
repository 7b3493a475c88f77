/* The test plugin behind a table of ABI VERSION, 8 to 12. Each function whose signature has changed
 * since v7 checks its new arguments and passes the rest on. */

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { INIT = 1, GET_PROPERTIES = 3, LISTEN, CONNECT, REG_MR = 7, ISEND = 10, IRECV, V7_SLOTS = 19 };

/* Exported by the library that this one is linked to. The engine prefers the later table. */
extern void *ncclNetPlugin_v7[V7_SLOTS];
#define V7(slot, ...) ((int (*)(__VA_ARGS__))ncclNetPlugin_v7[slot])

#define PASTE(a, b) a##b
#define TABLE_OF(version) PASTE(ncclNetPlugin_v, version)
void *TABLE_OF(VERSION)[22];

#if VERSION >= 11
static int context;
#define CONTEXT void *given_context,
#define CHECK_CONTEXT assert(given_context == &context)
#else
#define CONTEXT
#define CHECK_CONTEXT
#endif

#if VERSION >= 10
#define PROFILED(...) __VA_ARGS__
#else
#define PROFILED(...)
#endif

#if VERSION >= 9
typedef size_t Size;
#else
typedef int Size;
#endif

struct Identity {
  const char *name, *pci_path;
  uint64_t guid;
  int pointer_support;
} __attribute__((packed));

struct Limits {
  int speed, port;
  float latency;
  int max_comms, max_receives, device_type, device_version;
};

struct Properties {
  struct Identity identity;
  int registration_is_global;
#if VERSION >= 9
  int force_flush;
#endif
  struct Limits limits;
};

#if VERSION >= 11
static int init(void **out, uint64_t comm_id, const int *traffic_class, void *logger,
                void *profiler) {
  (void)comm_id;
  assert(*traffic_class == -1 && profiler == NULL);
  *out = &context;
#else
static int init(void *logger PROFILED(, void *profiler)) {
  PROFILED(assert(profiler == NULL);)
#endif
  return V7(INIT, void *)(logger);
}

static int get_properties(int device, struct Properties *out) {
  _Alignas(8) struct {
    struct Identity identity;
    struct Limits limits;
  } old;
  int status = V7(GET_PROPERTIES, int, void *)(device, &old);
  *out = (struct Properties){.identity = old.identity, .limits = old.limits};
  return status;
}

static int listen_on(CONTEXT int device, void *handle, void **out) {
  CHECK_CONTEXT;
  return V7(LISTEN, int, void *, void **)(device, handle, out);
}

#if VERSION == 10
static int connect_to(int device, const int *traffic_class, void *handle, void **out, void *gpu) {
  assert(*traffic_class == -1);
#else
static int connect_to(CONTEXT int device, void *handle, void **out, void *gpu) {
  CHECK_CONTEXT;
#endif
  return V7(CONNECT, int, void *, void **, void *)(device, handle, out, gpu);
}

static int reg_mr(void *comm, void *data, size_t size, int type, void **out) {
  assert(size <= INT32_MAX);
  return V7(REG_MR, void *, void *, int, int, void **)(comm, data, size, type, out);
}

static int isend(void *comm, void *data, Size size, int tag, void *region,
                 PROFILED(void *profile, ) void **out) {
  assert(size <= INT32_MAX PROFILED(&&profile == NULL));
  return V7(ISEND, void *, void *, int, int, void *, void **)(comm, data, size, tag, region, out);
}

static int irecv(void *comm, int count, void **data, Size *sizes, int *tags, void **regions,
                 PROFILED(void **profiles, ) void **out) {
  assert(sizes[0] <= INT32_MAX PROFILED(&&profiles[0] == NULL));
  int size = sizes[0];
  return V7(IRECV, void *, int, void **, int *, int *, void **, void **)(comm, count, data, &size,
                                                                         tags, regions, out);
}

__attribute__((constructor)) static void fill_table(void) {
  void **table = memcpy(TABLE_OF(VERSION), ncclNetPlugin_v7, sizeof ncclNetPlugin_v7);
  table[INIT] = init;
  table[GET_PROPERTIES] = get_properties;
  table[LISTEN] = listen_on;
  table[CONNECT] = connect_to;
  table[REG_MR] = reg_mr;
  table[ISEND] = isend;
  table[IRECV] = irecv;
}
