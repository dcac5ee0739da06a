#include "known_names.h"

#include "nmtbpf/base/vec.h"

/* Every frame is looked up, so all lists of a role are merged before main, and never change. */
static VEC(const char *) sorted[NAME_ROLES];

static int compare_name(const void *key, const void *element)
{
    const unsigned char *name = key, *entry = *(const unsigned char *const *)element;

    while (*entry && *entry != '*' && *entry == *name)
        entry++, name++;
    if (*entry == '*' || (!*entry && *name == '('))
        return 0;
    return *name - *entry;
}

bool name_has_role(const char *name, enum name_role role)
{
    return name &&
           bsearch(name, sorted[role].items, sorted[role].count, sizeof(name), compare_name);
}

bool name_has_mark(const char *name, enum name_role role)
{
    vec_for_each (mark, &sorted[role]) {
        if (name && strstr(name, *mark))
            return true;
    }
    return false;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

__attribute__((constructor)) static void merge_names(void)
{
    for (enum name_role role = 0; role < NAME_ROLES; role++) {
        traits_for_each (traits) {
            for (const char *const *name = (*traits)->names[role]; name && *name; name++)
                vec_push(&sorted[role], *name);
        }
        vec_sort(&sorted[role], compare_entries);
    }
}

static const struct traits libraries = {
    .names[RUNTIME_CATEGORY] = NAMES(CATEGORY_THREAD),
    .names[RUNTIME_MODULE] =
        NAMES("ld-2.*", "ld-linux*", "ld-musl-*", "libc", "libc++", "libc++abi", "libc-2.*",
              "libc.musl-*", "libdl", "libdl-2.*", "libgcc_s", "libm", "libm-2.*", "libnss_*",
              "libpthread", "libpthread-2.*", "libresolv", "librt", "librt-2.*", "libstdc++",
              "libunwind"),
    .names[LOADER_MODULE] = NAMES("ld-2.*", "ld-linux*"),
    .names[INTERPRETER_MODULE] = NAMES("libperl", "libruby*", "perl", "php*", "ruby*"),
    .names[PLATFORM_FUNCTION] =
        NAMES("<bytes::*", "<futures*", "<hyper::*", "<serde*", "<tokio*", "absl::*", "boost::*",
              "bytes::*", "fmt::*", "folly::*", "futures::*", "futures_*", "google::protobuf::*",
              "hyper::*", "serde::*", "serde_json::*", "smallvec::*", "tokio::*", "tokio_util::*"),
    .names[PLATFORM_MARK] =
        NAMES("/.conan", "/_deps/", "/rustc/", "/third_party/", "/usr/include/",
              "/vcpkg_installed/", "/vendor/", "cargo/git/checkouts/", "cargo/registry/"),
    .names[POOL_FUNCTION] = NAMES(
        "AllocSetAlloc*", "BumpAlloc*", "GenerationAlloc*", "MemoryContextAlloc*",
        "MemoryContextStrdup", "SlabAlloc*", "_obstack_newchunk", "apr_allocator_alloc",
        "apr_bucket_alloc", "apr_palloc", "apr_pcalloc", "apr_pvsprintf", "boost::pool<*",
        "bumpalo::Bump*", "g_string_chunk_insert*", "google::protobuf::internal::SerialArena::*",
        "leveldb::Arena::*", "llvm::BumpPtrAllocatorImpl<*", "ngx_palloc", "ngx_palloc_block",
        "ngx_pcalloc", "ngx_pnalloc", "palloc", "palloc0", "palloc_extended", "rocksdb::Arena::*",
        "std::pmr::__pool_resource::*", "std::pmr::monotonic_buffer_resource::*",
        "std::pmr::synchronized_pool_resource::*", "std::pmr::unsynchronized_pool_resource::*"),
    .names[POOL_CREATOR] =
        NAMES("AllocSetContextCreate*", "BumpContextCreate", "GenerationContextCreate",
              "SlabContextCreate", "_obstack_begin*", "apr_pool_create*", "ngx_create_pool"),
    .names[WRAPPER_FUNCTION] = NAMES(
        "CRYPTO_clear_realloc", "CRYPTO_malloc", "CRYPTO_memdup", "CRYPTO_realloc", "CRYPTO_strdup",
        "CRYPTO_strndup", "CRYPTO_zalloc", "Perl_safesyscalloc", "Perl_safesysmalloc",
        "Perl_safesysrealloc", "SDL_calloc", "SDL_malloc", "SDL_realloc", "__rdl_*", "__rg_*",
        "__rust_alloc*", "__rust_realloc", "__rustc::*", "aligned_alloc", "av_malloc_array",
        "av_mallocz", "av_realloc_array", "checked_calloc", "checked_malloc", "checked_realloc",
        "dbMallocRawFinish", "dbReallocFinish", "do_xmalloc", "g_aligned_alloc*", "g_malloc*",
        "g_memdup*", "g_realloc*", "g_slice_alloc*", "g_strdup*", "g_strndup", "g_try_malloc*",
        "g_try_realloc*", "l_alloc", "llvm::allocate_buffer", "mallocWithAlarm", "ngx_alloc",
        "ngx_calloc", "ngx_memalign", "objspace_xmalloc0", "operator new*", "pg_malloc*",
        "pg_realloc", "pg_strdup", "posix_memalign", "ruby_xcalloc", "ruby_xmalloc*",
        "ruby_xrealloc*", "safe_calloc", "safe_malloc", "safe_realloc", "sqlite3DbMalloc*",
        "sqlite3DbRealloc*", "sqlite3DbStrDup", "sqlite3DbStrNDup", "sqlite3Malloc*",
        "sqlite3MemMalloc", "sqlite3MemRealloc", "sqlite3Realloc", "sqlite3_malloc*",
        "sqlite3_realloc*", "uprv_calloc*", "uprv_malloc*", "uprv_realloc*", "uv__calloc",
        "uv__malloc", "uv__realloc", "uv__strdup", "x2nrealloc", "x2realloc", "xcharalloc",
        "ximalloc", "xirealloc", "xmallocz", "xmemdupz", "xpalloc", "zcalloc_*", "zmalloc_*",
        "zrealloc_*", "ztrycalloc*", "ztrymalloc*", "ztryrealloc*"),
    .names[RUNTIME_FUNCTION] =
        NAMES("_IO_*", "_ZNKSt*", "_ZNSt*", "_ZSt*", "__GI_*", "__alloc_dir", "__asprintf*",
              "__clone*", "__cxa_*", "__cxxabiv1::*", "__fdopen", "__fopen_internal", "__getdelim",
              "__gnu_cxx::*", "__libc_*", "__mmap*", "__opendir*", "__realpath*", "__tsearch",
              "__vasprintf*", "_start", "asprintf", "clone", "clone3", "fdopen", "fmemopen",
              "fopen", "fopen64", "getcwd", "getdelim", "getline", "libc_start_main_stage2", "mmap",
              "mmap64", "mremap", "open_memstream", "opendir", "realpath", "scandir",
              "start_thread", "std::*", "tsearch", "vasprintf"),
    .names[KEEPING_FUNCTION] = NAMES(
        "_GLOBAL__sub_I_eh_alloc.cc", "_IO_doallocbuf", "_IO_file_doallocate", "_IO_wdoallocbuf",
        "_IO_wfile_doallocate", "_Unwind_Find_FDE", "__add_to_environ", "__cxa_atexit",
        "__cxa_thread_atexit*", "__dcigettext", "__gconv_find_shlib", "__gconv_find_transform",
        "__gconv_load_*", "__gconv_read_conf", "__new_exitfn", "__nss_*", "__register_atfork",
        "__res_init", "__resolv_conf_*", "__tz*", "__wcsmbs_load_conv", "_dl_*", "_dlerror_run",
        "_nl_*", "_nss_*", "atexit", "backtrace", "bind_textdomain_codeset", "bindtextdomain",
        "btowc", "ctime", "ctime_r", "dlerror", "dlopen", "dlsym", "getgrgid*", "getgrnam*",
        "gethostbyaddr*", "gethostbyname*", "getlogin*", "getprotobyname*", "getpwnam*",
        "getpwuid*", "getservbyname*", "getservbyport*", "global_state_allocate", "gmtime",
        "gmtime_r", "localtime", "localtime_r", "mbrtowc", "mbsrtowcs", "mbstowcs", "mktime",
        "new_composite_name", "nss_database_*", "nss_load_library", "on_exit", "openlog", "perror",
        "pthread_create", "pthread_setspecific", "putenv", "read_alias_file", "set_binding_values",
        "setenv", "setlocale", "std::io::stdio::*", "std::ios_base::Init::Init",
        "std::ios_base::sync_with_stdio", "std::rt::init", "std::rt::lang_start_internal",
        "std::sys::pal::unix::stack_overflow::*", "std::sys::unix::stack_overflow::*",
        "std::sys_common::thread_info::*", "std::thread::current*", "strerror", "strerror_l",
        "strerror_r", "strftime", "strftime_l", "strsignal", "syslog", "textdomain", "timegm",
        "tzset", "tzset_internal", "wcrtomb", "wcsrtombs", "wcstombs"),
};

const struct traits *const *const all_traits[] = {(const struct traits *const[]){&libraries, NULL},
                                                  runtime_traits, allocator_traits, NULL};

const char *own_heap_next_step(const char *category)
{
    traits_for_each (traits) {
        const char *own = (*traits)->own_heap.category;

        if (own && category && strcmp(own, category) == 0)
            return (*traits)->own_heap.next_step;
    }
    return NULL;
}
