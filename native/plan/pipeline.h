// The one way from selections to their elements, for any number of arrays in any number of objects:
//
//     plan  ->  locate  ->  fetch  ->  decode  ->  sink
//
// A request is cut into pieces whose plans fit the budget. Each piece's chunks are located, and grouped by the object
// that holds them. A local object is opened by the thread that first needs it, and any other goes through plan/fetch.h.
#pragma once

#include <functional>
#include <optional>

#include "plan/fetch.h"

namespace slabwise {

class Pipeline {
public:
    // With a `team`, it shares its threads with other calls.
    Pipeline(Sink& sink, Budget budget, Team* team = nullptr);
    ~Pipeline();

    // These two throw. The second is for a caller that has opened the array's only object.
    void run(const Request& request, Budget share);
    void run(const Request& request, const Source& source, Budget share);

    // Calls `run_one` for each of `count` items, with its share of the budget. `layout_of` gives an item's layout, or
    // one like it. A fault in an item's data leaves the others to go on, and any other exception ends them.
    std::vector<Fault> run_each(int64_t count, const std::function<const Layout&(int64_t)>& layout_of,
                                const std::function<void(int64_t, Budget)>& run_one);

    const Budget budget;

private:
    template <class Visit>
    void for_each_piece(const Request& request, Budget share, bool is_remote, Visit visit);
    void run_files(Located& located, const std::vector<Run>& runs, Budget share);

    Team own_team_;
    Shared shared_;
};

}  // namespace slabwise
