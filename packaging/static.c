/* Linked into static builds alone. To look a user or a host up, glibc loads the plug-ins that
 * /etc/nsswitch.conf names, and with them the host's own C library, which crashes a static program
 * that was built on another version. These two sources are built in. */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_name_services(void)
{
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("initgroups", "files");
    __nss_configure_lookup("services", "files");
    __nss_configure_lookup("protocols", "files");
    __nss_configure_lookup("hosts", "files dns");
}
