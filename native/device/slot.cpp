#include "device/slot.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"

namespace slabwise::device {
namespace {

constexpr int64_t widest = 16, most_jobs = 65535, spare_bytes = 256;  // the last, for aligning the tables
constexpr int64_t bytes_per_call = 512 << 10;  // a shorter copy costs the driver more than the bus

// A box's loops, in the form in which the kernel runs them.
struct Walk {
    struct Level {
        int64_t count, from_step, to_step;
        const Loop* picks;
    };

    void add(Level level) {
        if (level.count == 1) return;
        if (Level* outer = rank ? &levels[rank - 1] : nullptr; outer && !outer->picks && !level.picks &&
                                                               outer->from_step == level.count * level.from_step &&
                                                               outer->to_step == level.count * level.to_step)
            level.count *= outer->count, --rank;
        levels[rank++] = level;
    }

    Level levels[Box::max_rank + 1];
    int rank = 0;
};

}  // namespace

bool is_one_run(const Box& box, int64_t from_bytes, int64_t to_bytes) {
    const Loop& line = box.loops[0];
    return box.elements() == 1 ||
           (box.rank == 1 && !line.offsets && line.from_step == from_bytes && line.to_step == to_bytes);
}

Slot::Slot(Driver& driver, uint8_t* host, Buffer stage, int64_t start, int64_t bytes, int64_t scratch_bytes)
    : driver(driver),
      stage(stage),
      host_(host),
      start_(start),
      bytes_(bytes),
      scratch_bytes_(scratch_bytes),
      queue_(driver.lend()) {}

Slot::~Slot() {
    try {
        if (is_under_way_) wait();
        driver.take_back(std::move(queue_));
    } catch (const std::exception&) {  // a queue that has failed is not used again
    }
}

int64_t Slot::table_bytes(const Box& box) {
    int64_t axes = box.rank + 2;
    for (int level = 0; level < box.rank; ++level) axes += box.loops[level].offsets ? box.loops[level].count : 0;
    return widest + sizeof(Verdict) + sizeof(Store) + axes * sizeof(Axis);
}

bool Slot::has_room(int64_t bytes, int64_t scratch_bytes) const {
    return used_ + table_bytes_ + bytes + spare_bytes <= bytes_ && int64_t(jobs_.size()) < most_jobs &&
           (!scratch_bytes || scratch_used_ + scratch_bytes <= scratch_bytes_);
}

int64_t Slot::reserve(int64_t bytes, int64_t like) {
    used_ += (like - used_) & (widest - 1);
    require(bytes <= bytes_ - used_, "a slot is full");
    return start_ + (used_ += bytes) - bytes;
}

int64_t Slot::reserve_scratch(int64_t bytes) {
    scratch_used_ += -scratch_used_ & (widest - 1);
    require(bytes <= scratch_bytes_ - scratch_used_, "a slot's scratch is full");
    return start_ + bytes_ + (scratch_used_ += bytes) - bytes;
}

void Slot::begin(const Job& job, Buffer result) {
    has_many_results_ |= !is_empty() && result != result_;
    result_ = result, table_bytes_ += sizeof(Verdict);
    jobs_.push_back(job);
}

void Slot::add_block(Kernel kernel, Block block) {
    block.job = uint16_t(jobs_.size() - 1);
    blocks_[kernel].push_back(block);
    table_bytes_ += sizeof block, needs_kernels_ = has_verdicts_ = true;
}

void Slot::add_store(const Origin& origin, const Box& box) {
    const Transfer& transfer = jobs_.back().transfer;
    const bool is_cast = transfer.from_kind, is_picked = origin.layout == Origin::as_in_box;
    int64_t unit = is_cast ? transfer.from_bytes : std::max<int64_t>(transfer.swapped_unit, 1);
    int64_t from = is_picked ? box.from : 0, words = box.elements() * (transfer.from_bytes / unit);

    Walk walk;
    int64_t packed_step = origin.layout == Origin::packed ? words * unit : 0;
    for (int level = 0; level < box.rank; ++level) {
        const Loop& loop = box.loops[level];
        packed_step /= loop.count;
        walk.add({loop.count, is_picked ? loop.from_step : packed_step, loop.to_step, loop.offsets ? &loop : nullptr});
    }
    walk.add({transfer.from_bytes / unit, unit, unit, nullptr});

    // A bit that is set in any offset limits how wide a word can be.
    int64_t from_bits = (driver.start_of(source_ ? source_ : stage) + origin.offset + from) | origin.block_bytes;
    int64_t to_bits = driver.start_of(result_) + box.to;
    if (origin.shuffled_by > 1) from_bits |= from | 8;
    Walk::Level* line = walk.rank ? &walk.levels[walk.rank - 1] : nullptr;
    const bool is_run = transfer.is_copy() && line && !line->picks && line->from_step == 1 && line->to_step == 1;
    const bool is_plain = transfer.is_copy() && walk.rank == is_run && origin.shuffled_by == 1 && !source_;
    if (axes_.empty()) axes_.emplace_back();  // so that no list of picks starts at 0
    const size_t first_axis = axes_.size();
    axes_.resize(first_axis + walk.rank);
    for (int level = 0; level < walk.rank; ++level) {
        auto [count, from_step, to_step, picks] = walk.levels[level];
        axes_[first_axis + level] = {from_step, to_step, int(count), picks ? int(axes_.size()) : 0};
        for (int64_t i = 0; picks && i < count; ++i) {
            axes_.push_back({is_picked ? picks->from(i) : i * from_step, picks->to(i), 0, 0});
            from_bits |= axes_.back().from_step, to_bits |= axes_.back().to_step;
        }
        if (is_run && level == walk.rank - 1) from_bits |= count;
        else if (!picks) from_bits |= from_step, to_bits |= to_step;
    }
    if (is_run) {
        int64_t bits = from_bits | to_bits | widest;
        unit = bits & -bits, words /= unit;
        axes_[first_axis + walk.rank - 1] = {unit, unit, int(line->count / unit), 0};
    }
    const int64_t to_unit = is_cast ? transfer.to_bytes : unit;
    // The host only swaps the bytes of such a cast, and so keeps every bit of a NaN.
    const bool converts = transfer.from_kind != transfer.to_kind || unit != to_unit;
    require(words < 1 << 30, "a box is too large");
    stores_.push_back({origin.offset, from, box.to, int(first_axis), walk.rank, int(words), int(groups_),
                       int(jobs_.size() - 1), int(unit), int(to_unit), converts ? transfer.from_kind : 0,
                       transfer.to_kind, transfer.swaps_from || transfer.swapped_unit, transfer.swaps_to,
                       from_bits % unit == 0 && to_bits % to_unit == 0, int(origin.shuffled_by),
                       int(origin.block_bytes), int(origin.chunk_bytes), 0});
    groups_ += ceil_div(words, WORDS_PER_GROUP);
    table_bytes_ += sizeof(Store) + (axes_.size() - first_axis + (first_axis == 1)) * sizeof(Axis);
    has_verdicts_ |= converts, needs_kernels_ |= !is_plain;
    if (needs_kernels_) return;
    Copy copy{origin.offset + from, result_, box.to, words * unit}, *last = copies_.empty() ? nullptr : &copies_.back();
    if (last && last->result == copy.result && last->from + last->bytes == copy.from &&
        last->to + last->bytes == copy.to)
        last->bytes += copy.bytes;
    else copies_.push_back(copy);
}

void Slot::fetch(Buffer from, int64_t offset, int64_t bytes, std::function<void(const uint8_t*)> then) {
    require(has_room(bytes), "a slot is full");
    fetch_ = {from, offset, bytes, start_ + ((bytes_ - bytes) & -widest), std::move(then)};
    moved_bytes += bytes;
}

Slot::Mark Slot::mark() const {
    Mark mark{used_, scratch_used_,  table_bytes_,  moved_bytes,       jobs_.size(),
              {},    needs_kernels_, has_verdicts_, has_many_results_, result_};
    for (int kernel = 0; kernel < store; ++kernel) mark.blocks[kernel] = blocks_[kernel].size();
    return mark;
}

void Slot::go_back(const Mark& mark) {
    used_ = mark.used, scratch_used_ = mark.scratch_used, table_bytes_ = mark.table_bytes;
    moved_bytes = mark.moved_bytes, needs_kernels_ = mark.needs_kernels, has_verdicts_ = mark.has_verdicts;
    has_many_results_ = mark.has_many_results, result_ = mark.result;
    jobs_.erase(jobs_.begin() + mark.jobs, jobs_.end());
    for (int kernel = 0; kernel < store; ++kernel) blocks_[kernel].resize(mark.blocks[kernel]);
}

template <class Entry>
int64_t Slot::append(const std::vector<Entry>& table) {
    int64_t bytes = table.size() * sizeof(Entry), at = reserve(bytes, (used_ + 7) / 8 * 8);
    if (bytes) std::memcpy(on_host(at), table.data(), bytes);
    return at;
}

void Slot::launch_kernels() {
    int64_t tables[kernel_count], verdict_bytes = has_verdicts_ * jobs_.size() * sizeof(Verdict);
    for (int kernel = 0; kernel < store; ++kernel) tables[kernel] = append(blocks_[kernel]);
    tables[store] = append(stores_), append(axes_);
    verdicts_ = reserve(verdict_bytes);
    std::memset(on_host(verdicts_), 0, verdict_bytes);
    queue_->upload(stage, start_, host_, used_);
    for (int kernel = 0; kernel < kernel_count; ++kernel)
        if (int64_t count = kernel == store ? stores_.size() : blocks_[kernel].size())
            queue_->launch(Kernel(kernel), kernel == store ? groups_ : count,
                           {stage, tables[kernel], count, verdicts_, source_ ? source_ : stage, result_});
    if (verdict_bytes) queue_->download(on_host(verdicts_), stage, verdicts_, verdict_bytes);
}

void Slot::send() {
    Entered entered(*queue_);
    is_under_way_ = true;
    if (needs_kernels_ || (!has_many_results_ && int64_t(copies_.size()) > 2 + used_ / bytes_per_call))
        launch_kernels();
    else
        for (const Copy& copy : copies_) queue_->upload(copy.result, copy.to, on_host(copy.from), copy.bytes);
    if (fetch_) queue_->download(on_host(fetch_->to), fetch_->from, fetch_->offset, fetch_->bytes);
}

void Slot::judge(std::vector<Fault>& faults) const {
    for (size_t number = 0; has_verdicts_ && number < jobs_.size(); ++number) try {
            auto verdict = load<Verdict>(on_host(verdicts_) + number * sizeof(Verdict));
            if (verdict.finding == SOUND) continue;
            if (verdict.finding == DAMAGED)
                damaged("is damaged: its compressed data is invalid, has the wrong size, or fails its checksum");
            uint8_t cast[8];  // the host's own cast then names the value
            jobs_[number].transfer.run({1, 0, 0, nullptr, nullptr}, nullptr, 0,
                                       reinterpret_cast<const uint8_t*>(&verdict.misfit), cast);
            throw DriverFailure("The device casts a value differently from the host.");
        } catch (Failure& failure) {
            failure.chunk = jobs_[number].chunk, failure.object = jobs_[number].object;
            faults.push_back({jobs_[number].item, std::make_exception_ptr(failure)});
        }
}

void Slot::wait() {
    Entered entered(*queue_);
    queue_->wait();
    is_under_way_ = false;
}

void Slot::settle(std::vector<Fault>& faults) {
    wait();
    judge(faults);
    if (fetch_) fetch_->then(on_host(fetch_->to));
    go_back({0, 0, 0, moved_bytes, 0, {}, false, false, false, 0});
    stores_.clear(), axes_.clear(), copies_.clear(), fetch_.reset();
    source_ = 0, groups_ = 0;
}

}  // namespace slabwise::device
