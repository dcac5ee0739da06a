// Makes a Boost.Interprocess segment (heap_segment KIND PATH BYTES) and shapes it on command. Each
// line of stdin gets a line in answer.
#include <boost/interprocess/managed_external_buffer.hpp>
#include <boost/interprocess/managed_heap_memory.hpp>
#include <boost/interprocess/managed_mapped_file.hpp>
#include <boost/interprocess/managed_shared_memory.hpp>
#include <fcntl.h>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <sys/mman.h>
#include <thread>
#include <vector>

namespace bip = boost::interprocess;
using locked_manager = bip::managed_mapped_file::segment_manager;

static const size_t chainbase_header = 1024;

template <typename Manager> class shaper
{
  public:
    shaper(Manager *manager, std::string path) : manager(manager), path(std::move(path))
    {
    }

    void serve()
    {
        for (std::string line; std::getline(std::cin, line);) {
            std::istringstream words(line);
            std::string command;

            words >> command;
            obey(command, words);
            std::cout << R"({"free": )" << manager->get_free_memory() << R"(, "manager": )"
                      << reinterpret_cast<uintptr_t>(manager) << "}" << std::endl;
        }
    }

  private:
    Manager *manager;
    std::string path;
    std::vector<void *> blocks;
    std::mt19937 random{1};

    void obey(const std::string &command, std::istream &words)
    {
        std::string word;
        size_t size = 0;

        words >> word >> size;
        if (command == "mix")
            mix(std::stoul(word));
        else if (command == "fill")
            fill(std::stoul(word), size);
        else if (command == "churn")
            std::thread(&shaper::churn, this, std::stoul(word)).detach();
        else if (command == "chunks")
            write_blocks(word);
        else if (command == "grow") // as another process would: this mapping stays as it is
            bip::managed_mapped_file::grow(path.c_str(), std::stoul(word));
    }

    void *any_block()
    {
        size_t size = 1 + random() % (random() % 10 ? 300 : 20000);

        return memset(manager->allocate(size), 0x5a, size);
    }

    void mix(size_t count)
    {
        for (size_t i = 0; i < count; i++)
            blocks.push_back(any_block());
        for (size_t i = 0; i < blocks.size(); i++) {
            if (i / 500 % 4 == 1 || random() % 3 == 0)
                manager->deallocate(std::exchange(blocks[i], nullptr));
        }
    }

    void fill(size_t count, size_t size)
    {
        for (size_t i = 0; i < count; i++) {
            void *block = manager->allocate(size);

            if (i % 16 == 0)
                blocks.push_back(block);
        }
        for (void *&block : blocks)
            manager->deallocate(std::exchange(block, nullptr));
    }

    void churn(size_t count)
    {
        for (std::vector<void *> slots(count);;) {
            void *&slot = slots[random() % count];

            manager->deallocate(slot);
            slot = any_block();
        }
    }

    // A block starts 16 bytes before its data, whose last 8 bytes lie in the next block.
    void write_blocks(const std::string &file)
    {
        std::ofstream out(file, std::ios::binary);

        for (void *block : blocks) {
            if (!block)
                continue;

            uint64_t data = reinterpret_cast<uintptr_t>(block);
            uint64_t extent[] = {data - 16, data + manager->size(block) - 8};

            out.write(reinterpret_cast<char *>(extent), sizeof(extent));
        }
    }
};

template <typename Manager> static void serve(Manager *manager, const std::string &path)
{
    shaper<Manager>(manager, path).serve();
}

static char *map(size_t size, int flags, int fd)
{
    return static_cast<char *>(mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0));
}

static locked_manager *make_chainbase(char *base, size_t size)
{
    memcpy(base, "CHAINB01\1", 10);
    return new (base + chainbase_header) locked_manager(size - chainbase_header);
}

static void serve_chainbase_file(const std::string &path, size_t size, bool is_private)
{
    int fd = open(path.c_str(), O_RDWR | O_CREAT, 0600);

    if (ftruncate(fd, static_cast<off_t>(size)))
        abort();

    char *base = map(size, MAP_SHARED, fd);

    make_chainbase(base, size);
    if (is_private) {
        munmap(base, size);
        base = map(size, MAP_PRIVATE, fd);
    }
    serve(reinterpret_cast<locked_manager *>(base + chainbase_header), path);
}

static void run(const std::string &kind, const std::string &path, size_t size)
{
    const size_t neighbour = 3 << 20;

    if (kind == "file") {
        bip::managed_mapped_file segment(bip::open_or_create, path.c_str(), size);
        serve(segment.get_segment_manager(), path);
    } else if (kind == "shm") {
        bip::managed_shared_memory segment(bip::create_only, path.c_str(), size);
        bip::shared_memory_object::remove(path.c_str());
        serve(segment.get_segment_manager(), path);
    } else if (kind == "heap") {
        bip::managed_heap_memory segment(size);
        serve(segment.get_segment_manager(), path);
    } else if (kind == "buffer") {
        bip::managed_external_buffer segment(bip::create_only,
                                             map(size, MAP_SHARED | MAP_ANONYMOUS, -1), size);
        serve(segment.get_segment_manager(), path);
    } else if (kind == "chainbase-anonymous") {
        char *area = map(size + 2 * neighbour, MAP_PRIVATE | MAP_ANONYMOUS, -1);

        memset(area, 0x5a, neighbour);
        serve(make_chainbase(area + neighbour, size), path);
    } else {
        serve_chainbase_file(path, size, kind == "chainbase-private");
    }
}

int main(int argc, char **argv)
{
    try {
        if (argc == 4)
            run(argv[1], argv[2], std::stoul(argv[3]));
    } catch (const std::exception &error) {
        std::cerr << error.what() << std::endl;
        return 1;
    }
}
