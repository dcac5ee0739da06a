// hoard SEED STEPS: fills many kinds of containers in a seeded order, with stale pointers among
// them, and says as JSON what each holder has and how many there are of each type. It then waits.
// For each line "grow N" it adds N sessions.
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

enum Holder {
    SESSIONS,
    ORDERS,
    EVENTS,
    JOBS,
    SHAPES,
    IDS,
    LOG,
    QUEUES,
    CACHE,
    ITEMS,
    TABLE,
    SCRATCH,
    STACK,
    MAPPING,
    NOBODY,
    HOLDERS
};

static const char *const paths[] = {"sessions",   "orders",     "events",     "jobs",
                                    "shapes",     "ids",        "server.log", "server.queues",
                                    "app->cache", "app->items", "table",      "scratch",
                                    "thread",     "mapping",    "nobody"};
static thread_local Holder charged = NOBODY;
static long usable[HOLDERS], blocks[HOLDERS];

__attribute__((noinline)) void *operator new(size_t size)
{
    void *block = malloc(size);

    if (charged != NOBODY)
        usable[charged] += malloc_usable_size(block), blocks[charged]++;
    return block;
}

__attribute__((noinline)) void operator delete(void *block) noexcept
{
    if (charged != NOBODY && block)
        usable[charged] -= malloc_usable_size(block), blocks[charged]--;
    free(block);
}

void operator delete(void *block, size_t) noexcept
{
    operator delete(block);
}

struct Session {
    Session(size_t name_length, size_t visits) : name(name_length, 's'), history(visits)
    {
    }
    virtual ~Session() = default;
    std::string name;
    std::vector<long> history;
    void *padding[6]; // NOLINT: it keeps what the block had before
};

struct Order {
    virtual ~Order() = default;
    long amounts[9] = {};
};

struct Job {
    virtual ~Job() = default;
    char input[150] = "a job that waits";
};

namespace geometry
{
struct Shape {
    virtual ~Shape() = default;
};

struct Circle : Shape {
    double radius = 1;
};

template <int Corners> struct Polygon : Shape {
    double corners[2 * Corners] = {};
};
} // namespace geometry

struct Item {
    Item *next, *previous;
    char *text;
    long weights[14];
};

struct Row {
    long cells[37];
};

struct App {
    long started = 1;
    std::unordered_map<long, std::vector<char>> cache;
    Item *items = nullptr;
};

// Those of other kinds point into the structures below, and own nothing.
void *cursors[8];
std::unordered_map<long, Session *> sessions;
std::map<std::string, std::shared_ptr<Order>> orders;
std::list<std::string> events;
std::deque<std::unique_ptr<Job>> jobs;
std::vector<std::unique_ptr<geometry::Shape>> shapes;
std::set<long> ids;
struct Server {
    long port;
    std::vector<std::string> log;
    std::map<long, std::list<long>> queues;
} server;
App *app;
Row *table[1 << 14];
thread_local std::vector<std::unique_ptr<Order>> scratch;

static std::mt19937_64 dice;
static long next_id = 1L << 40, circles, triangles;

static size_t roll(size_t low, size_t high)
{
    return low + dice() % (high - low + 1);
}

// Longer than any library keeps within the string itself.
static size_t text_length()
{
    return roll(24, 200);
}

static void *any_foreign_pointer()
{
    switch (roll(0, 4)) {
    case 0:
        return shapes.empty() ? nullptr : shapes[roll(0, shapes.size() - 1)].get();
    case 1:
        return jobs.empty() ? nullptr : jobs[roll(0, jobs.size() - 1)].get();
    case 2:
        return app->items;
    case 3:
        return events.empty() ? nullptr : reinterpret_cast<void **>(&events.back()) - 2;
    default:
        return table[roll(0, std::size(table) - 1)];
    }
}

__attribute__((noinline)) static void add_session()
{
    auto *session = new Session(text_length(), roll(1, 60));

    if (roll(0, 3) == 0)
        session->padding[roll(0, 5)] = any_foreign_pointer();
    sessions[next_id++] = session;
    if (roll(0, 3) == 0) {
        auto found = sessions.find(next_id - (long)roll(1, 500));

        if (found != sessions.end()) {
            delete found->second;
            sessions.erase(found);
        }
    }
}

static void add_item()
{
    auto *item = new Item{app->items, nullptr, static_cast<char *>(operator new(300)), {}};

    memset(item->text, 't', 300);
    if (app->items)
        app->items->previous = item;
    app->items = item;
    if (roll(0, 200) == 0)
        cursors[roll(0, 3)] = item;
}

static void add_shape()
{
    if (roll(0, 1))
        shapes.push_back(std::make_unique<geometry::Circle>()), circles++;
    else
        shapes.push_back(std::make_unique<geometry::Polygon<3>>()), triangles++;
}

static void step(Holder holder)
{
    switch (charged = holder) {
    case SESSIONS:
        return add_session();
    case ORDERS:
        orders[std::to_string(dice()) + std::string(text_length(), 'o')] =
            std::make_shared<Order>();
        return;
    case EVENTS:
        events.emplace_back(text_length(), 'e');
        if (roll(0, 2) == 0)
            events.pop_front();
        return;
    case JOBS:
        jobs.push_back(std::make_unique<Job>());
        if (roll(0, 2) == 0)
            jobs.pop_front();
        return;
    case SHAPES:
        return add_shape();
    case IDS:
        ids.insert((long)roll(1, 1000000));
        return;
    case LOG:
        server.log.emplace_back(text_length(), 'l');
        return;
    case QUEUES:
        server.queues[(long)roll(1, 300)].push_back((long)roll(1, 50));
        return;
    case CACHE:
        app->cache[next_id++].resize(roll(1, 900));
        return;
    case ITEMS:
        return add_item();
    default:
        if (Row *&row = table[roll(0, std::size(table) - 1)]; !row)
            row = new Row{{1}};
    }
}

[[noreturn]] static void work(int ready, size_t count)
{
    std::list<Row> own;

    charged = SCRATCH;
    while (scratch.size() < count)
        scratch.push_back(std::make_unique<Order>());
    charged = STACK;
    own.resize(count);
    charged = NOBODY;
    for (ssize_t rc = write(ready, &own, 1);; rc = pause())
        (void)rc;
}

static void fill_mapping(size_t count)
{
    // The pages around it keep it from merging with any other.
    auto *pages =
        static_cast<char *>(mmap(nullptr, 4 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    auto **slots = reinterpret_cast<Row **>(pages + (1 << 20));

    mprotect(slots, 2 << 20, PROT_READ | PROT_WRITE);
    charged = MAPPING;
    for (size_t i = 0; i < count; i++)
        slots[i] = new Row{{2}};
}

static void tell(size_t spare)
{
    size_t queued = 0;

    for (const auto &queue : server.queues)
        queued += queue.second.size();
    printf(
        "{\"types\": {\"Session\": %zu, \"Order\": %zu, \"Job\": %zu, \"geometry::Circle\": %ld, "
        "\"geometry::Polygon<3>\": %ld, \"std::map/set node\": %zu, \"std::list node\": %zu, "
        "\"std::unordered_map/set node\": %zu, \"std::unordered_map/set buckets\": 2, "
        "\"std::string buffer\": %zu, \"std::vector buffer\": %zu, \"std::deque map\": 1}, "
        "\"holders\": {",
        sessions.size(), orders.size() + spare, jobs.size(), circles, triangles,
        orders.size() + ids.size() + server.queues.size(), events.size() + queued + spare,
        sessions.size() + app->cache.size(),
        sessions.size() + orders.size() + events.size() + server.log.size(),
        sessions.size() + app->cache.size() + 3);
    for (int holder = 0; holder < NOBODY; holder++)
        printf("%s\"%s\": [%ld, %ld]", holder ? ", " : "", paths[holder], blocks[holder],
               usable[holder]);
    puts("}}");
    fflush(stdout);
}

int main(int, char **argv)
{
    size_t steps = strtoul(argv[2], nullptr, 10), spare = steps / 50;
    double weights[TABLE + 1];
    int ready[2];
    char line[64];

    dice.seed(strtoul(argv[1], nullptr, 10));
    for (double &weight : weights)
        weight = (double)roll(1, 10);
    app = new App;
    for (std::discrete_distribution<int> pick(weights, weights + TABLE + 1); steps--;) {
        step(static_cast<Holder>(pick(dice)));
        charged = NOBODY;
    }
    cursors[4] = reinterpret_cast<void **>(&*std::next(sessions.begin(), 3)) - 1;
    cursors[5] = reinterpret_cast<void **>(&*std::next(events.begin(), 3)) - 2;
    fill_mapping(spare);
    charged = NOBODY;
    if (pipe(ready))
        return 1;
    std::thread(work, ready[1], spare).detach();
    if (read(ready[0], line, 1) != 1)
        return 1;
    for (tell(spare); fgets(line, sizeof(line), stdin); tell(spare)) {
        for (long count = strtol(line + strlen("grow "), nullptr, 10); count > 0; count--)
            step(SESSIONS);
    }
    _exit(0);
}
