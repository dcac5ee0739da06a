// Uses the parts of the C and C++ runtimes that keep memory for themselves. With an argument, it
// also leaks through them.
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <dirent.h>
#include <dlfcn.h>
#include <iostream>
#include <libintl.h>
#include <pwd.h>
#include <string>
#include <thread>

#define FRAME extern "C" __attribute__((noinline))

static void *volatile kept;

FRAME void leak_strdup(const char *text)
{
    kept = strdup(text);
}

FRAME void leak_fopen()
{
    kept = fopen("/dev/null", "r");
}

FRAME void leak_opendir()
{
    kept = opendir("/");
}

FRAME void leak_asprintf()
{
    char *text;

    kept = asprintf(&text, "%300d", 1) > 0 ? text : nullptr;
}

FRAME void leak_realpath()
{
    kept = realpath("/tmp", nullptr);
}

static void use_runtimes()
{
    thread_local std::string name(100, 't');
    time_t now = time(nullptr);

    std::ios::sync_with_stdio(false);
    setlocale(LC_ALL, "C.UTF-8");
    textdomain("test");
    printf("%d %s %s %d\n", localtime(&now)->tm_year, gettext("text"), strerror(1234), getchar());
    std::cout << getpwuid(0)->pw_name << name << std::endl;
    kept = dlopen("libz.so.1", RTLD_NOW);
    kept = dlopen("no such library", RTLD_NOW);
    std::thread([] { kept = &name; }).join();
}

int main(int argc, char **argv)
{
    use_runtimes();
    if (argc > 1) {
        leak_strdup(argv[1]);
        leak_fopen();
        leak_opendir();
        leak_asprintf();
        leak_realpath();
    }
    return 0;
}
