// Uses much of the standard library and frees all of it. With an argument it leaks one string.
#include <clocale>
#include <ctime>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>

static const std::vector<std::string> names(10, std::string(100, 'n'));
static thread_local std::string scratch;

__attribute__((noinline)) void lose_string()
{
    auto *text = new std::string(500, 'x');

    asm volatile("" : : "r"(text) : "memory");
}

int main(int argc, char **argv)
try {
    std::map<int, std::unique_ptr<std::string>> table;
    std::ostringstream text;
    std::string line;
    std::time_t now = std::time(nullptr);

    std::setlocale(LC_ALL, "C.UTF-8");
    for (int i = 0; i < 100; i++)
        table[i] = std::make_unique<std::string>(names[i % 10]);
    std::thread([] { scratch.assign(1000, 's'); }).join();
    try {
        throw std::runtime_error("caught below, and long enough to be on the heap");
    } catch (const std::exception &error) {
        text << error.what() << 1.5 << std::localtime(&now)->tm_year;
    }
    std::getline(std::ifstream(argv[0]), line);
    std::getline(std::cin, line);
    std::cout << text.str().size() << std::endl;
    if (argc > 1)
        lose_string();
    return 0;
} catch (...) {
    return 1;
}
