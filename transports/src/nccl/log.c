/* The logger that NCCL net plugins call. It is variadic, so it has to be C; log.rs decides. */

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

static bool (*is_wanted)(int level, const char *format);
static void (*record)(int level, const char *text);

/* Called once, before any plugin has the logger. */
void wirecost_nccl_log_to(bool (*filter)(int, const char *), void (*sink)(int, const char *)) {
  is_wanted = filter;
  record = sink;
}

void wirecost_nccl_log(int level, unsigned long flags, const char *source, int line,
                       const char *format, ...) {
  (void)flags, (void)source, (void)line;
  if (format == NULL || !is_wanted(level, format)) return;
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (length >= 0) record(level, text);
}
