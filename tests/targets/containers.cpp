// Leaks through the standard library's containers, from functions that call no allocator.
#include <map>
#include <string>
#include <thread>
#include <vector>

static void *volatile kept;

__attribute__((noinline)) void leak_strings(int count)
{
    auto *text = new std::string;

    for (int i = 0; i < count; i++)
        text->append(100, 'x');
    kept = text;
}

__attribute__((noinline)) void leak_vectors(int count)
{
    auto *numbers = new std::vector<long>;

    for (int i = 0; i < count; i++)
        numbers->push_back(i);
    kept = numbers;
}

namespace
{
struct Index {
    std::map<int, std::string> names;

    __attribute__((always_inline)) void add(int key)
    {
        names[key] = std::string(50 + key % 7, 'n');
    }
};
} // namespace

int main()
{
    leak_strings(10000);
    leak_vectors(10000);
    std::thread([] {
        Index index;

        for (int i = 0; i < 500; i++)
            index.add(i);
    }).join();
}
