#include "known_names.h"

#include "nmtbpf/base/util.h"

static int compare_name(const void *key, const void *element)
{
    const unsigned char *name = key, *entry = *(const unsigned char *const *)element;

    while (*entry && *entry != '*' && *entry == *name)
        entry++, name++;
    if (*entry == '*' || (!*entry && *name == '('))
        return 0;
    return *name - *entry;
}

bool name_list_has(const struct name_list *list, const char *name)
{
    return name && bsearch(name, list->names, list->count, sizeof(*list->names), compare_name);
}

#define NAME_LIST(list, ...)                                                                       \
    static const char *const list##_names[] = {__VA_ARGS__};                                       \
    const struct name_list list = {list##_names, ARRAY_SIZE(list##_names)}

NAME_LIST(runtime_modules, "ld-2.*", "ld-linux*", "ld-musl-*", "libc", "libc++", "libc++abi",
          "libc-2.*", "libc.musl-*", "libdl", "libdl-2.*", "libgcc_s", "libm", "libm-2.*",
          "libnss_*", "libpthread", "libpthread-2.*", "libresolv", "librt", "librt-2.*",
          "libstdc++", "libunwind");

NAME_LIST(loader_modules, "ld-2.*", "ld-linux*");

NAME_LIST(allocator_modules, "libjemalloc", "libmimalloc*", "libtcmalloc*");

NAME_LIST(wrapper_functions, "AllocateHeap", "CRYPTO_clear_realloc", "CRYPTO_malloc",
          "CRYPTO_memdup", "CRYPTO_realloc", "CRYPTO_strdup", "CRYPTO_strndup", "CRYPTO_zalloc",
          "Perl_safesyscalloc", "Perl_safesysmalloc", "Perl_safesysrealloc", "PyMem_*",
          "PyObject_Calloc", "PyObject_Malloc", "PyObject_Realloc", "ReallocateHeap", "SDL_calloc",
          "SDL_malloc", "SDL_realloc", "_PyMem_*", "_PyObject_Calloc", "_PyObject_Malloc",
          "_PyObject_Realloc", "__rdl_*", "__rg_*", "__rust_alloc*", "__rust_realloc", "__rustc::*",
          "_rjem_*", "aligned_alloc", "alloc_new_heap", "av_malloc_array", "av_mallocz",
          "av_realloc_array", "checked_calloc", "checked_malloc", "checked_realloc",
          "dbMallocRawFinish", "dbReallocFinish", "do_xmalloc", "g_aligned_alloc*", "g_malloc*",
          "g_memdup*", "g_realloc*", "g_slice_alloc*", "g_strdup*", "g_strndup", "g_try_malloc*",
          "g_try_realloc*", "je_*", "l_alloc", "mallocWithAlarm", "mi_heap_*", "mi_malloc*",
          "mi_new*", "mi_zalloc*", "new_heap", "ngx_alloc", "ngx_calloc", "ngx_memalign",
          "objspace_xmalloc0", "operator new*", "os::malloc", "os::realloc", "os::strdup",
          "pg_malloc*", "pg_realloc", "pg_strdup", "posix_memalign", "ruby_xcalloc",
          "ruby_xmalloc*", "ruby_xrealloc*", "safe_calloc", "safe_malloc", "safe_realloc",
          "sqlite3DbMalloc*", "sqlite3DbRealloc*", "sqlite3DbStrDup", "sqlite3DbStrNDup",
          "sqlite3Malloc*", "sqlite3MemMalloc", "sqlite3MemRealloc", "sqlite3Realloc",
          "sqlite3_malloc*", "sqlite3_realloc*", "sysmalloc*", "tc_malloc*", "tc_new*",
          "tcmalloc::*", "uprv_calloc*", "uprv_malloc*", "uprv_realloc*", "uv__calloc",
          "uv__malloc", "uv__realloc", "uv__strdup", "x2nrealloc", "x2realloc", "xcharalloc",
          "ximalloc", "xirealloc", "xmallocz", "xmemdupz", "xpalloc", "zcalloc_*", "zmalloc_*",
          "zrealloc_*", "ztrycalloc*", "ztrymalloc*", "ztryrealloc*");

NAME_LIST(runtime_functions, "_IO_*", "_ZNKSt*", "_ZNSt*", "_ZSt*", "__GI_*", "__alloc_dir",
          "__asprintf*", "__clone*", "__cxa_*", "__cxxabiv1::*", "__fdopen", "__fopen_internal",
          "__getdelim", "__gnu_cxx::*", "__libc_*", "__mmap*", "__opendir*", "__realpath*",
          "__tsearch", "__vasprintf*", "_start", "asprintf", "clone", "clone3", "fdopen",
          "fmemopen", "fopen", "fopen64", "getcwd", "getdelim", "getline", "libc_start_main_stage2",
          "mmap", "mmap64", "mremap", "open_memstream", "opendir", "realpath", "scandir",
          "start_thread", "std::*", "tsearch", "vasprintf");

NAME_LIST(keeping_functions, "_GLOBAL__sub_I_eh_alloc.cc", "_IO_doallocbuf", "_IO_file_doallocate",
          "_IO_wdoallocbuf", "_IO_wfile_doallocate", "_Unwind_Find_FDE", "__add_to_environ",
          "__cxa_atexit", "__cxa_thread_atexit*", "__dcigettext", "__gconv_find_shlib",
          "__gconv_find_transform", "__gconv_load_*", "__gconv_read_conf", "__new_exitfn",
          "__nss_*", "__register_atfork", "__res_init", "__resolv_conf_*", "__tz*",
          "__wcsmbs_load_conv", "_dl_*", "_dlerror_run", "_nl_*", "_nss_*", "atexit", "backtrace",
          "bind_textdomain_codeset", "bindtextdomain", "btowc", "ctime", "ctime_r", "dlerror",
          "dlopen", "dlsym", "getgrgid*", "getgrnam*", "gethostbyaddr*", "gethostbyname*",
          "getlogin*", "getprotobyname*", "getpwnam*", "getpwuid*", "getservbyname*",
          "getservbyport*", "global_state_allocate", "gmtime", "gmtime_r", "localtime",
          "localtime_r", "mbrtowc", "mbsrtowcs", "mbstowcs", "mktime", "new_composite_name",
          "nss_database_*", "nss_load_library", "on_exit", "openlog", "perror", "pthread_create",
          "pthread_setspecific", "putenv", "read_alias_file", "set_binding_values", "setenv",
          "setlocale", "std::io::stdio::*", "std::ios_base::Init::Init",
          "std::ios_base::sync_with_stdio", "std::rt::init", "std::rt::lang_start_internal",
          "std::sys::pal::unix::stack_overflow::*", "std::sys::unix::stack_overflow::*",
          "std::sys_common::thread_info::*", "std::thread::current*", "strerror", "strerror_l",
          "strerror_r", "strftime", "strftime_l", "strsignal", "syslog", "textdomain", "timegm",
          "tzset", "tzset_internal", "wcrtomb", "wcsrtombs", "wcstombs");

NAME_LIST(machine_modules, "libjimage", "libjvm");

NAME_LIST(machine_services, "Unsafe_*");

NAME_LIST(runtime_categories, "Image Heap", "Java Heap", "Thread");

NAME_LIST(platform_functions, "com.sun.*", "java.*", "javax.*", "jdk.*", "sun.*");

NAME_LIST(platform_files, "node:*");
