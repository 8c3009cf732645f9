#include "plan/fetch.h"

#include <algorithm>
#include <cmath>

#include "plan/objects.h"
#include "plan/workspaces.h"
#include "store/fetcher.h"

namespace slabwise {
namespace {

constexpr int64_t connection_bytes = 64 << 10;  // what a request holds beside its body
constexpr int64_t unknown_size = INT64_MAX / 2, most_listed_ranges = 1 << 15, most_loads = 1024;

// A run, with what is known of its object.
struct Opened {
    Run run;
    int64_t size = unknown_size;
    Fetcher::Version version = nullptr;
};

// Chunks of one object, and the requests that they need.
struct Slice {
    Opened of;
    Ranges requests = {};
    bool is_whole = false;                 // its one request is for all of the object, whose size is a guess
    std::shared_ptr<const Box> part = {};  // as in Read
};

struct Load {
    std::vector<Slice> slices;
    int64_t bytes = 0, requests = 0;
    std::unique_ptr<Fetcher::Delivery> delivery;
};

int64_t total_bytes(const Ranges& ranges) {
    int64_t total = 0;
    for (auto [offset, bytes] : ranges) total += bytes;
    return total;
}

Ranges merged(const Stretches& stretches) {
    Ranges ranges;
    for (size_t at = 0; at < stretches.ends.size(); at += 2)
        ranges.emplace_back(stretches.ends[at], stretches.ends[at + 1] - stretches.ends[at]);
    return merge_ranges(std::move(ranges), stretches.max_gap_bytes);
}

// Fetches the chunks of one piece.
struct Fetching {
    Located& located;
    Shared& shared;
    Budget budget;
    bool is_in_turn;  // for bytes that are near at hand, and for a fold, whose rounding depends on the order
    const Layout& layout = located.plan.layout;
    std::vector<std::shared_ptr<DecodedChunk>> held = decltype(held)(located.plan.chunks());  // as in Read
    std::atomic<bool> met_absence{false};

    Read read(const Slice& slice, const std::vector<Part>& parts) const {
        Read read = located.read(slice.of.run, {-1, nullptr, std::max<int64_t>(slice.of.size, 0), &parts});
        read.held = &held[slice.of.run.first], read.part = slice.part.get();
        return read;
    }

    template <class Step>
    void naming(const Run& run, Step step) const {
        layout.objects ? located.naming(run, step) : step();
    }

    // `runs` has the run that each wanted chunk belongs to.
    std::unique_ptr<Fetcher::Delivery> fetch(const std::vector<Fetcher::Wanted>& wanted, const std::vector<Run>& runs,
                                             bool opens) const try {
        return layout.fetcher->fetch(wanted, opens);
    } catch (const Failure& failure) {
        for (const Run& run : runs)
            if (run.object == failure.object) naming(run, [] { throw; });
        throw;
    }

    void resolve(const Run& run, int64_t size, const uint8_t* table) {
        if (size < 0) met_absence = true;
        layout.objects->resolve(&located.locations[run.first], run.stop - run.first, size, table);
    }
};

// Takes loads in order, fetches them, and hands them to the sink.
class Carrier {
public:
    explicit Carrier(Fetching& piece) : piece_(piece), shared_(piece.shared) {}

    void add(Load load) {
        if (shared_.sink.needs != Sink::bytes) {
            for (const Slice& slice : load.slices)
                shared_.sink.take(piece_.read(slice, {}), &slice.requests, piece_.budget);
            return;
        }
        loads_.push_back(std::move(load));
        if (!piece_.is_in_turn) return loads_.size() < most_loads ? void() : finish();
        // This one is fetched while the one before it is decoded.
        auto task = [&](int64_t turn, int) { turn ? decode(loads_[0], piece_.budget) : fetch(loads_.back()); };
        if (piece_.layout.fetcher->is_remote()) parallel_waits(loads_.size(), 2, std::ref(task));
        else parallel_for(loads_.size(), piece_.budget.threads, std::ref(task));
        loads_.erase(loads_.begin(), loads_.end() - 1);
    }

    void finish() {
        if (piece_.is_in_turn) {
            for (Load& load : loads_) decode(load, piece_.budget);
            return loads_.clear();
        }
        Budget share = piece_.budget;
        share.memory_bytes /= std::clamp<int64_t>(loads_.size(), 1, share.threads);
        auto least_bytes = int64_t(bytes_per_worker(piece_.layout, 0));
        auto task = [&](int64_t number, int) {
            Load& load = loads_[number];
            Allowance::Share stored(shared_.stored, load.bytes + load.requests * connection_bytes);
            fetch(load);
            Allowance::Share decoding(shared_.decoding, std::max(share.memory_bytes, least_bytes));
            decode(load, share);
        };
        parallel_waits(loads_.size(), requests_in_flight, std::ref(task));
        loads_.clear();
    }

private:
    void fetch(Load& load) const {
        std::vector<Fetcher::Wanted> wanted;
        std::vector<Run> runs;
        for (const auto& [of, requests, is_whole, part] : load.slices)
            for (auto [offset, bytes] : requests) {
                int64_t stop = is_whole ? piece_.layout.objects->most_stored_bytes : offset + bytes;
                wanted.push_back({of.run.object, offset, stop, of.version}), runs.push_back(of.run);
            }
        if (!wanted.empty()) load.delivery = piece_.fetch(wanted, runs, false);
    }

    void decode(Load& load, Budget budget) const {
        auto delivery = std::move(load.delivery);  // freeing it needs the GIL, so that happens after the turn
        std::vector<std::vector<Part>> parts(load.slices.size());
        double chunks = 0, elements = 0;
        for (size_t at = 0, next = 0; at < parts.size(); next += load.slices[at++].requests.size()) {
            Slice& slice = load.slices[at];
            if (!slice.requests.empty())
                piece_.naming(slice.of.run, [&] { parts[at] = unpack(slice, &delivery->each[next]); });
            Read read = piece_.read(slice, parts[at]);
            chunks += double(read.chunks), elements += read.elements();
        }
        Turn turn(shared_.team);
        auto take = [&](int64_t at, int, Budget share) {
            const Slice& slice = load.slices[at];
            piece_.naming(slice.of.run,
                          [&] { shared_.sink.take(piece_.read(slice, parts[at]), &slice.requests, share); });
        };
        run_parts(piece_.layout, parts.size(), chunks, elements, budget, std::ref(take));
    }

    // A short object then fails at the chunk that it lacks.
    std::vector<Part> unpack(Slice& slice, const Fetcher::Arrived* arrived) const {
        std::vector<Part> parts;
        for (auto [offset, bytes] : slice.requests) {
            auto [data, count, size, version] = *arrived++;
            bool is_cut = size >= 0 &&
                          count < (slice.is_whole ? std::min(size, piece_.layout.objects->most_stored_bytes) : bytes);
            if (is_cut && slice.is_whole) damaged("arrived in part");
            slice.of.size = std::min({slice.of.size, size, is_cut ? offset + count : size});
            if (count) parts.push_back({offset, offset + (slice.is_whole ? count : std::min(count, bytes)), data});
        }
        if (slice.is_whole || slice.of.size < 0) piece_.resolve(slice.of.run, slice.of.size, nullptr);
        return parts;
    }

    Fetching& piece_;
    Shared& shared_;
    std::vector<Load> loads_;
};

// Cuts runs into slices, and fills loads with those.
class Packer {
public:
    Packer(Fetching& piece, int64_t runs) : piece_(piece), carrier_(piece) {
        bool is_remote = piece.layout.fetcher->is_remote();
        int64_t room =
            std::max<int64_t>(is_remote ? piece.shared.stored.bytes / 4 : piece.budget.memory_bytes / 12, 16 << 10);
        request_bytes_ = std::min(room, request_bytes);
        load_bytes_ = !piece.is_in_turn ? request_bytes_
                      : is_remote       ? 2 * room
                                        : std::min(room, piece.budget.threads * request_bytes);
        // With few objects, each is a load, so that none waits for another.
        load_requests_ = piece.is_in_turn ? requests_in_flight : 16;
        load_slices_ =
            piece.is_in_turn ? load_requests_ : std::clamp<int64_t>(runs / requests_in_flight, 1, load_requests_);
    }

    void add_whole(const Run& run) {
        Slice slice{{run}};
        Read read = piece_.read(slice, {});
        Box box;
        for (int64_t chunk = 0; chunk < read.chunks; ++chunk) {
            auto kept = piece_.layout.filters.empty() ? nullptr : read.cached(read.describe(chunk, box));
            if (kept && !kept->block_bytes) piece_.held[run.first + chunk] = std::move(kept);
            else slice.is_whole = true, slice.requests = {{0, piece_.layout.chunk_bytes}};
        }
        add(std::move(slice));
    }

    void add_ranges(const std::vector<Opened>& all) {
        for (const Opened& opened : all) piece_.located.sort_by_address(opened.run);
        // Ranges that can all be in flight at once take one round trip as they are.
        gap_bytes_ = are_few(all) ? least_gap_bytes : std::min(widest_gap_bytes, request_bytes_);
        for (const Opened& opened : all) cut(opened);
    }

    void finish() {
        if (!load_.slices.empty()) carrier_.add(std::move(load_));
        carrier_.finish();
    }

private:
    // Adds what one chunk of a slice needs.
    void list(const Slice& slice, int64_t chunk, Stretches& stretches) const {
        static const std::vector<Part> nothing;
        Read read = piece_.read(slice, nothing);
        Loan workspace;
        ChunkReader reader(read, workspace.get());
        piece_.naming(slice.of.run, [&] { piece_.held[chunk] = reader.list(chunk - slice.of.run.first, stretches); });
    }

    bool are_few(const std::vector<Opened>& all) const try {
        int64_t left = requests_in_flight;
        for (const Opened& opened : all) {
            Stretches stretches{least_gap_bytes, left};
            for (int64_t chunk = opened.run.first; chunk < opened.run.stop; ++chunk) list({opened}, chunk, stretches);
            left -= stretches.ends.size() / 2;
        }
        return true;
    } catch (Stretches::TooMany) {
        return false;
    }

    void cut(const Opened& opened) {
        Slice slice{opened};
        Run& run = slice.of.run;
        Stretches stretches{gap_bytes_, INT32_MAX};
        auto close = [&](int64_t stop) {
            if ((run.stop = stop) > run.first) add({slice.of, requests_for(merged(stretches))});
            run.first = stop, stretches.ends.clear();
        };
        bool is_divisible = piece_.layout.filters.empty() && piece_.layout.chunk_bytes > load_bytes_;
        for (int64_t chunk = run.first; chunk < opened.run.stop; ++chunk) {
            if (Box box; is_divisible && piece_.located.locations[chunk].address >= 0) {
                piece_.located.plan.describe(piece_.located.numbers[chunk], box);
                if (box.last_from() - box.from > load_bytes_) {
                    close(chunk), run.stop = chunk + 1;
                    cut_chunk(slice.of, box), ++run.first;
                    continue;
                }
            }
            list(slice, chunk, stretches);
            int64_t bytes = 0, ranges = stretches.ends.size() / 2;
            for (int64_t at = 0; at < ranges; ++at) bytes += stretches.ends[2 * at + 1] - stretches.ends[2 * at];
            if (bytes >= load_bytes_ || ranges >= load_requests_) close(chunk + 1);
        }
        close(opened.run.stop);
    }

    // For an unfiltered chunk of any size.
    void cut_chunk(const Opened& opened, const Box& box) {
        checkpoint();
        Slice slice{opened, {}, false, std::make_shared<Box>(box)};
        int64_t parts = requests_in_flight;
        try {
            Stretches stretches{gap_bytes_, most_listed_ranges};
            list(slice, opened.run.first, stretches);
            Ranges ranges = merged(stretches);
            parts = std::max<int64_t>(std::llround(double(total_bytes(ranges)) / double(load_bytes_)),
                                      ceil_div(ranges.size(), requests_in_flight));
            if (parts <= 1 || box.elements() == 1) return slice.requests = requests_for(ranges), add(std::move(slice));
        } catch (Stretches::TooMany) {
        }
        parts = std::min(parts, box.elements());
        for (int64_t number = 0; number < parts; ++number)
            if (Box part = box; part.narrow(number, parts)) cut_chunk(opened, part);
    }

    // Long ranges in equal parts, so that several connections share them.
    Ranges requests_for(const Ranges& ranges) const {
        if (!piece_.layout.fetcher->is_remote()) return ranges;
        Ranges requests;
        for (auto [offset, bytes] : ranges) {
            int64_t side = ceil_div(bytes, std::max<int64_t>((bytes + request_bytes_ / 2) / request_bytes_, 1));
            for (int64_t at = 0; at < bytes; at += side) requests.emplace_back(offset + at, std::min(side, bytes - at));
        }
        return requests;
    }

    void add(Slice slice) {
        load_.bytes += total_bytes(slice.requests), load_.requests += slice.requests.size();
        load_.slices.push_back(std::move(slice));
        if (load_.bytes >= load_bytes_ || load_.requests >= load_requests_ ||
            int64_t(load_.slices.size()) >= load_slices_)
            carrier_.add(std::exchange(load_, {}));
    }

    Fetching& piece_;
    Carrier carrier_;
    Load load_;
    int64_t request_bytes_, load_bytes_, load_requests_, load_slices_, gap_bytes_ = 0;
};

void fetch_opened(Fetching& piece, const std::vector<Opened>& opened, const std::vector<Run>& whole) {
    if (piece.shared.sink.needs == Sink::locations) {
        for (const Opened& each : opened) piece.shared.sink.take(piece.read({each}, {}), nullptr, piece.budget);
        return;
    }
    Packer packer(piece, opened.size() + whole.size());
    for (const Run& run : whole) packer.add_whole(run);
    packer.add_ranges(opened);
    packer.finish();
}

// The first request to an object is for its size and its table, and later ones stay with that version.
void open_and_fetch(Fetching& piece, const std::vector<Run>& runs) {
    const Objects& objects = *piece.layout.objects;
    int64_t bytes = std::max<int64_t>(objects.table_bytes, 1);
    int64_t start = objects.table_bytes && objects.is_table_last ? -bytes : 0;
    std::vector<Fetcher::Wanted> wanted;
    for (const Run& run : runs) wanted.push_back({run.object, start, start + bytes, nullptr});
    auto delivery = piece.fetch(wanted, runs, true);
    std::vector<Opened> opened;
    for (const auto& [table, count, size, version] : delivery->each) {
        const Run& run = runs[opened.size()];
        piece.naming(run, [&, table = table, count = count, size = size] {
            bool has_table = size >= 0 && objects.table_bytes;
            if (has_table) objects.table_offset(std::min(size, count)), objects.check_table(table);
            piece.resolve(run, size, has_table ? table : nullptr);
        });
        opened.push_back({run, size, version});
    }
    fetch_opened(piece, opened, {});
}

}  // namespace

Allowance::Share::Share(Allowance& whole, int64_t bytes) : whole_(whole), bytes_(bytes) {
    std::unique_lock lock(whole.mutex_);
    auto fits = [&] { return !whole.taken_ || whole.taken_ + bytes <= whole.bytes; };
    while (!whole.freed_.wait_for(lock, poll_interval, fits)) lock.unlock(), checkpoint(), lock.lock();
    whole.taken_ += bytes;
    if (whole.taken_ < whole.bytes) whole.freed_.notify_one();
}

Allowance::Share::~Share() {
    std::lock_guard lock(whole_.mutex_);
    whole_.taken_ -= bytes_;
    whole_.freed_.notify_one();
}

Claims::Claim::Claim(Claims& all, const Read& read) : all_(all) {
    if (!all.are_needed || !read.use_cache || read.plan.layout.filters.empty()) return;
    Box box;
    for (int64_t chunk = 0; chunk < read.chunks; ++chunk)
        if (int64_t key = read.describe(chunk, box); !box.whole) chunks_.emplace_back(&read.plan.layout, key);
    auto are_free = [&] {
        auto is_cached = [&](auto chunk) { return read.cached(chunk.second) != nullptr; };
        chunks_.erase(std::remove_if(chunks_.begin(), chunks_.end(), is_cached), chunks_.end());
        return std::none_of(chunks_.begin(), chunks_.end(), [&](auto chunk) { return all.chunks_.count(chunk); });
    };
    std::unique_lock lock(all.mutex_);
    while (!all.released_.wait_for(lock, poll_interval, are_free)) lock.unlock(), checkpoint(), lock.lock();
    all.chunks_.insert(chunks_.begin(), chunks_.end());
}

Claims::Claim::~Claim() {
    if (chunks_.empty()) return;
    std::lock_guard lock(all_.mutex_);
    for (auto chunk : chunks_) all_.chunks_.erase(chunk);
    all_.released_.notify_all();
}

bool is_fetched_whole(const Layout& layout) {
    constexpr int64_t most_unfiltered_bytes = 1 << 20;  // a part of a smaller chunk is not worth a second round trip
    return !layout.objects->table_bytes && (!layout.filters.empty() || layout.chunk_bytes <= most_unfiltered_bytes);
}

void fetch_runs(Located& located, const std::vector<Run>& runs, Shared& shared, Budget budget) {
    const Layout& layout = located.plan.layout;
    require(layout.fetcher != nullptr, "only a local file is read in place");
    bool is_remote = layout.fetcher->is_remote();
    Read all = located.read({0, located.plan.chunks(), 0}, {});
    Claims::Claim claim(shared.claims, all);
    Fetching piece{located, shared, budget, !is_remote || all.transfer.is_fold()};
    std::vector<Opened> known;
    std::vector<Run> whole, closed;
    for (const Run& run : runs) {
        if (!layout.objects) known.push_back({run, layout.snapshot->size()});
        else if (located.locations[run.first].bytes >= 0) known.push_back({run});
        else (shared.sink.needs == Sink::bytes && is_fetched_whole(layout) ? whole : closed).push_back(run);
    }
    fetch_opened(piece, known, whole);
    if (!closed.empty()) {
        int64_t at_once =
            std::clamp<int64_t>(shared.stored.bytes / 4 / (layout.objects->table_bytes + 1), 1, requests_in_flight);
        int64_t count = closed.size(), group = piece.is_in_turn ? at_once : 1;
        auto task = [&](int64_t turn, int) {
            open_and_fetch(piece,
                           {closed.begin() + turn * group, closed.begin() + std::min(count, (turn + 1) * group)});
        };
        if (is_remote) parallel_waits(ceil_div(count, group), int(at_once / group), std::ref(task));
        else parallel_for(ceil_div(count, group), 1, std::ref(task));
    }
    if (piece.met_absence) layout.fetcher->confirm();
}

}  // namespace slabwise
