// restless: for each line of input it starts one way of keeping pointers that a look from outside
// could take for a leak, or really loses blocks. It answers each line with how
// often its cache has been used.
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

template <int Words> struct Sized {
    virtual ~Sized() = default;
    long words[Words] = {};
};

struct Card : Sized<3> {
};
struct Token : Sized<5> {
};
struct Hidden : Sized<9> {
};
struct Orphan : Sized<11> {
};

struct Link {
    virtual ~Link() = default;
    Link *next = nullptr;
};

struct Family {
    virtual ~Family() = default;
    std::map<long, std::unique_ptr<Orphan>> members;
};

struct Journal {
    Link *volatile newest = nullptr;
};

std::vector<Card *> deck, pools;
std::vector<Card *> *volatile copied;
std::atomic<Token *> near_hand;
std::atomic<Token *> *far_hand;
std::vector<uint32_t> ids;
Journal *journal;
std::atomic<long> uses;
std::list<std::pair<long, std::string>> recent;
std::unordered_map<long, decltype(recent)::iterator> by_key;
alignas(8) unsigned char disguised[1 << 16];

// The pauses leave a processor for whoever looks.
template <typename Work> static void keep_doing(Work work)
{
    std::thread([work] {
        for (std::mt19937 dice;; usleep(300)) // NOLINT: any sequence will do
            work(dice);
    }).detach();
}

static std::vector<Card *> deal(long count)
{
    std::vector<Card *> cards(count);

    std::generate(cards.begin(), cards.end(), [] { return new Card; });
    return cards;
}

static void shuffle(long count)
{
    deck = deal(count);
    keep_doing([](auto &dice) { std::shuffle(deck.begin(), deck.end(), dice); });
}

static void copy(long count)
{
    copied = new std::vector<Card *>(deal(count));
    keep_doing([](auto &) {
        auto *old = copied;

        copied = new std::vector<Card *>(*old);
        std::fill(old->begin(), old->end(), nullptr);
        delete old;
    });
}

static void relay(long)
{
    far_hand = new std::atomic<Token *>(new Token);
    keep_doing([](auto &) { near_hand = far_hand->exchange(near_hand.exchange(nullptr)); });
}

static void prepend(long count)
{
    auto add = [] {
        auto *link = new Link;

        link->next = journal->newest;
        journal->newest = link;
    };

    for (journal = new Journal; count--;)
        add();
    keep_doing([add](auto &) { add(); });
}

static void use_key(long key, size_t capacity)
{
    if (auto found = by_key.find(key); found != by_key.end())
        return recent.splice(recent.begin(), recent, found->second);
    by_key[key] = recent.emplace(recent.begin(), key, std::string(30 + key % 200, 'v'));
    if (recent.size() > capacity) {
        by_key.erase(recent.back().first);
        recent.pop_back();
    }
}

static void cache_at_rest(long count)
{
    for (long key = 0; key < count; key++)
        use_key(key, count);
}

template <int Uses> static void cache(long count)
{
    cache_at_rest(count);
    keep_doing([count](auto &dice) {
        for (int i = 0; i < Uses; i++, uses++)
            use_key((long)(dice() % (count * 5 / 4)), count);
    });
}

static void spawn(long count)
{
    keep_doing([count](auto &) {
        std::thread([count] {
            for (Card *card : deal(count))
                delete card;
        }).join();
    });
}

// What makes the blocks runs on a thread that ends, so that no stack keeps a stale pointer.
template <typename Work> static void apart(Work work)
{
    std::thread(work).join();
}

static void in_register(long)
{
    static std::atomic<bool> is_there;

    std::thread([] {
        for (auto *block = new Hidden;; pause()) {
            asm volatile("" : "+r"(block));
            is_there = true;
        }
    }).detach();
    while (!is_there)
        usleep(100);
}

static void in_epoll(long count)
{
    apart([count] {
        int epoll = epoll_create1(0);

        for (long i = 0; i < count; i++) {
            epoll_event event = {EPOLLIN, {new Hidden}};

            epoll_ctl(epoll, EPOLL_CTL_ADD, eventfd(0, 0), &event);
        }
    });
}

template <typename Form> static void disguise(long count, size_t offset, Form form)
{
    apart([=] {
        for (long i = 0; i < count; i++) {
            auto word = form(reinterpret_cast<uintptr_t>(new Hidden));

            memcpy(disguised + offset + 16 * i, &word, sizeof(word));
        }
    });
}

// Ids around the compressed form of the newest blocks' addresses.
static void number(long count)
{
    apart([count] {
        void *newest = malloc(4096);

        ids.resize(count);
        std::iota(ids.begin(), ids.end(), (reinterpret_cast<uintptr_t>(newest) >> 3) - count / 2);
        free(newest);
    });
}

static void pool(long count)
{
    while (count--) {
        pools.push_back(static_cast<Card *>(malloc(64 * sizeof(Card))));
        std::uninitialized_default_construct_n(pools.back(), 40);
    }
}

static void lose(long count)
{
    apart([count] {
        auto *family = new Family;

        for (long i = 0; i < count; i++) {
            family->members[i] = std::make_unique<Orphan>();
            asm volatile("" : : "r"(new Token), "r"(family) : "memory");
        }
    });
}

int main()
{
    const std::map<std::string, void (*)(long)> commands = {
        {"shuffle", shuffle},
        {"copy", copy},
        {"relay", relay},
        {"prepend", prepend},
        {"cache", cache<20>},
        {"cache_at_rest", cache_at_rest},
        {"cache_flat_out", cache<1000000>},
        {"count", [](long) {}},
        {"spawn", spawn},
        {"register", in_register},
        {"epoll", in_epoll},
        {"tagged",
         [](long n) { disguise(n, 0, [](uintptr_t p) { return p | 0xfffaUL << 48 | 1; }); }},
        {"unaligned", [](long n) { disguise(n, 3, [](uintptr_t p) { return p; }); }},
        {"inverted", [](long n) { disguise(n, 0, [](uintptr_t p) { return ~p; }); }},
        {"shifted", [](long n) { disguise(n, 0, [](uintptr_t p) { return p << 16 | 77; }); }},
        {"compressed",
         [](long n) { disguise(n, 4, [](uintptr_t p) { return (uint32_t)(p >> 3); }); }},
        {"number", number},
        {"pool", pool},
        {"lose", lose},
    };
    char line[64], name[32];

    puts("ready");
    for (long count; !fflush(stdout) && fgets(line, sizeof(line), stdin);
         printf("%ld\n", uses.load())) {
        if (sscanf(line, "%31s %ld", name, &count) != 2) // NOLINT: tests give the lines
            return 1;
        commands.at(name)(count);
    }
    _exit(0);
}
