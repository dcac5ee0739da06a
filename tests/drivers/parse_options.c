/* Reads its arguments as nmtbpf does, and runs nothing. */
#include "../../src/cli/options.h"

int main(int argc, char **argv)
{
    struct options options;
    struct error err;

    if (!options_parse(argc, argv, &options, &err))
        return 0;
    puts(err.text);
    return 2;
}
