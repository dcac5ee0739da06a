// A service whose orders pile up in a global, beside sessions that are as large, are made as often,
// and outlive any run. Only their holders tell the two apart.
#include "puppet.h"

#include <deque>
#include <memory>
#include <thread>
#include <vector>

struct Order {
    virtual ~Order() = default;
    char lines[400] = {};
};

struct Session {
    virtual ~Session() = default;
    char token[400] = {};
};

std::deque<std::unique_ptr<Order>> orders;
std::vector<std::unique_ptr<Session>> sessions;
std::vector<std::unique_ptr<char[]>> notes;

static NOINLINE void place_order()
{
    orders.emplace_back(new Order);
}

static NOINLINE void renew_session(size_t slot)
{
    sessions[slot].reset(new Session);
}

static NOINLINE void serve_requests(long each_ms, long scratch_blocks)
{
    for (size_t slot = 0;; usleep(1000)) {
        for (long i = 0; i < each_ms; i++) {
            place_order();
            renew_session(slot++ % sessions.size());
        }
        for (long i = 0; i < scratch_blocks; i++)
            free(keep(malloc(64)));
    }
}

// sessions COUNT
COMMAND(open_sessions)
{
    sessions.resize(number[0]);
    for (auto &session : sessions)
        session.reset(new Session);
    return 0;
}

// notes COUNT
COMMAND(take_notes)
{
    for (long i = 0; i < number[0]; i++)
        notes.emplace_back(new char[8]);
    return 0;
}

// start ORDERS_IN_A_MS SCRATCH_BLOCKS_IN_A_MS
COMMAND(start)
{
    std::thread(serve_requests, number[0], number[1]).detach();
    return 0;
}

int main()
{
    static const struct command commands[] = {
        {"sessions", open_sessions}, {"notes", take_notes}, {"start", start}, {nullptr, nullptr}};

    _exit(serve(commands));
}
