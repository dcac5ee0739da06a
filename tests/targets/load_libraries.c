/* For each line "SIZE PATH", loads a build of named_library.c and has it allocate that much. A
 * negative size unloads the library afterwards. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    char line[4096], *path;

    setlinebuf(stdout);
    while (fgets(line, sizeof(line), stdin)) {
        long size = strtol(line, &path, 10);

        path[strcspn(path, "\n")] = '\0';

        void *loaded = dlopen(path + 1, RTLD_NOW | RTLD_NOLOAD);
        void *library = loaded ?: dlopen(path + 1, RTLD_NOW);
        void (*allocate)(size_t) = library ? dlsym(library, "exported_function") : NULL;

        if (!allocate)
            return 1;
        if (loaded)
            dlclose(loaded); /* so that one more unloads it */
        allocate(labs(size));
        if (size < 0)
            dlclose(library);
        puts("done");
    }
    return 0;
}
