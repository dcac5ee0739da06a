/* Addresses to names. Every function may be called from several threads at once. */
#pragma once

#include "nmtbpf/elf/elf_file.h"
#include "nmtbpf/model/report.h"
#include "nmtbpf/symbolize/code_names.h"
#include "nmtbpf/target/target.h"

/* The names of one file. Symbols and debug information are read on first use. */
struct symbolizer;

/* `file` outlasts the symbolizer. `path` is as the target sees it. Separate debug files are found
 * now, in the target's root and then in nmtbpf's own, so `target` is not kept; it may be NULL. */
struct symbolizer *symbolizer_create(struct elf_file *file, const char *path,
                                     const struct target *target);
/* Takes `names`, which may be NULL. Before any other call. */
void symbolizer_set_names(struct symbolizer *symbolizer, struct code_names *names);
void symbolizer_destroy(struct symbolizer *symbolizer);

/* What the budget below starts at, for all files together. */
#define SYMBOLIZER_BUDGET_BYTES ((size_t)32 << 20)

/* For when no process maps the file any more: closes it and its debug files. Functions keep their
 * names. Lines and inlined calls that have not been read yet are read now if they fit `*budget`,
 * which pays for them; if not, they are there for as long as the file stays on disk. Once the file
 * is mapped again, give that to target_file_take_up with elf_file_source. */
void symbolizer_let_go(struct symbolizer *symbolizer, size_t *budget);

/* The file's name cut at ".so", cleaned. */
const char *symbolizer_module(const struct symbolizer *symbolizer);
/* The same for any path, for the caller to free. */
char *symbolizer_module_name(const char *path);

/* The frames for a return address, innermost first: at least one, and more where calls were
 * inlined. They are cached, and last as long as the symbolizer. */
size_t symbolizer_resolve(struct symbolizer *symbolizer, uint64_t return_vaddr,
                          const struct frame **frames);

/* Whether a download may yet change its frames. Ask before resolving. */
bool symbolizer_is_waiting(const struct symbolizer *symbolizer);
/* Why a download has not helped, if a frame has lacked a name; or NULL. */
const char *symbolizer_download_trouble(const struct symbolizer *symbolizer);

struct function_range {
    const char *name; /* as in a frame */
    uint64_t start, end;
    unsigned depth; /* 0 for a function's own code, 1 for a call inlined into it, and so on */
};

/* Every function and inlined call, for matching config rules. A name lasts for the visit alone, and
 * `visit` must not call the symbolizer. Downloads play no part, so that rules do not depend on how
 * fast a server is. */
void symbolizer_for_each_function(struct symbolizer *symbolizer,
                                  void (*visit)(const struct function_range *range, void *context),
                                  void *context);

/* Whether a glob from a config file fits a frame's function name. Parameters, template arguments
 * and anonymous namespaces may be left out of it. `name` may be NULL. */
bool function_matches(const char *pattern, const char *name);
