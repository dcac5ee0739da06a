/* Linked into static builds alone. */
#include <elfutils/version.h>
#include <nss.h>
#include <search.h>

/* To look a user or a host up, glibc loads the plug-ins that /etc/nsswitch.conf names, and with
 * them the host's own C library, which crashes a static program that was built on another version.
 * These two sources are built in. */
__attribute__((constructor)) static void use_built_in_name_services(void)
{
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("initgroups", "files");
    __nss_configure_lookup("services", "files");
    __nss_configure_lookup("protocols", "files");
    __nss_configure_lookup("hosts", "files dns");
}

#if _ELFUTILS_VERSION == 192
/* Debian 13's libelf.a and libdw.a call these, and lack them. A tree begins with its root. The lock
 * that follows is not needed, since no handle is used by two threads at once. */
void eu_search_tree_init(void **root)
{
    *root = NULL;
}

void *eu_tsearch(const void *key, void **root, comparison_fn_t compare)
{
    return tsearch(key, root, compare);
}

void *eu_tfind(const void *key, void **root, comparison_fn_t compare)
{
    return tfind(key, root, compare);
}

void *eu_tdelete(const void *key, void **root, comparison_fn_t compare)
{
    return tdelete(key, root, compare);
}

void eu_tdestroy(void **root, void (*release)(void *))
{
    tdestroy(*root, release);
    *root = NULL;
}

void eu_search_tree_fini(void **root, void (*release)(void *))
{
    eu_tdestroy(root, release);
}
#endif
