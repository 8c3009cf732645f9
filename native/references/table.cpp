#include "references/table.h"

#include <algorithm>
#include <queue>

#include "base/failure.h"

namespace slabwise::references {
namespace {

// An entry starts with a byte. Three bits count the bytes that it adds to the last name, and three those that it drops.
// Two say whether it has a source of its own, and an offset other than the last one's end. A long count follows.
constexpr size_t long_count = 7, has_source = 64, has_offset = 128;
constexpr size_t page_bytes = 599, most_number_bytes = 32;
constexpr size_t most_waiting = 1 << 16, most_waiting_bytes = 1 << 22;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

size_t shared_bytes(std::string_view one, std::string_view other) {
    return size_t(std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin());
}

void put(std::string& page, uint64_t number) {
    for (; number >= 128; number >>= 7) page.push_back(char(number | 128));
    page.push_back(char(number));
}

uint64_t take(const std::string& page, size_t& at) {
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        uint8_t byte = uint8_t(page[at++]);
        number |= uint64_t(byte & 127) << shift;
        if (byte < 128) return number;
    }
}

size_t take_count(const std::string& page, size_t& at, size_t bits) {
    return (bits & long_count) == long_count ? take(page, at) : bits & long_count;
}

void put_difference(std::string& page, int64_t value, uint64_t expected) {
    uint64_t difference = uint64_t(value) - expected;
    put(page, difference << 1 ^ (0 - (difference >> 63)));
}

int64_t take_difference(const std::string& page, size_t& at, uint64_t expected) {
    uint64_t folded = take(page, at);
    return int64_t(expected + (folded >> 1 ^ (0 - (folded & 1))));
}

uint64_t end_of(const Reference& reference) { return uint64_t(reference.offset) + uint64_t(reference.bytes); }

std::string_view first_name(const std::string& page) {
    size_t at = 1, length = take_count(page, at, uint8_t(page[0]));
    return std::string_view(page).substr(at, length);
}

}  // namespace

bool precedes(std::string_view one, std::string_view other) {
    size_t first = shared_bytes(one, other), ours = first, theirs = first;
    while (ours < one.size() && is_digit(one[ours])) ++ours;
    while (theirs < other.size() && is_digit(other[theirs])) ++theirs;
    if (ours != theirs) return ours < theirs;
    return first < other.size() && (first == one.size() || uint8_t(one[first]) < uint8_t(other[first]));
}

bool Cursor::next() {
    if (page_ < pages_->size() && at_ == (*pages_)[page_].size()) ++page_, at_ = 0;
    if (page_ == pages_->size()) return has_one_ = false;
    const std::string& page = (*pages_)[page_];
    if (at_ == 0) name.clear(), reference = {};
    size_t head = uint8_t(page[at_++]), own = take_count(page, at_, head);
    name.resize(name.size() - take_count(page, at_, head >> 3));
    name.append(page, at_, own), at_ += own;
    if (head & has_source) reference.source = take_difference(page, at_, uint64_t(reference.source));
    reference.offset = head & has_offset ? take_difference(page, at_, end_of(reference)) : int64_t(end_of(reference));
    reference.bytes = take_difference(page, at_, uint64_t(reference.bytes));
    return has_one_ = true;
}

bool Cursor::seek(std::string_view wanted) {
    auto is_after = [](std::string_view sought, const std::string& page) { return precedes(sought, first_name(page)); };
    bool is_near = has_one_ && !precedes(wanted, name) &&
                   (page_ + 1 == pages_->size() || is_after(wanted, (*pages_)[page_ + 1]));
    if (!is_near) {
        auto after = std::upper_bound(pages_->begin(), pages_->end(), wanted, is_after);
        page_ = size_t(std::max<ptrdiff_t>(after - pages_->begin() - 1, 0)), at_ = 0;
        next();
    }
    while (has_one_ && precedes(name, wanted)) next();
    return has_one_;
}

int64_t Table::Run::append(std::string_view name, const Reference& reference) {
    // Pages of one size take the places of those that a merge frees.
    size_t shared = shared_bytes(name, last_name);
    bool is_first = pages.empty() || pages.back().size() + most_number_bytes + name.size() - shared > page_bytes;
    if (is_first) pages.emplace_back().reserve(page_bytes), last_name.clear(), last = {}, shared = 0;
    std::string& page = pages.back();
    size_t own = name.size() - shared, dropped = last_name.size() - shared;
    bool is_elsewhere = reference.source != last.source, is_apart = uint64_t(reference.offset) != end_of(last);
    size_t head = std::min(own, long_count) | std::min(dropped, long_count) << 3;
    page.push_back(char(head | is_elsewhere * has_source | is_apart * has_offset));
    if (own >= long_count) put(page, own);
    if (dropped >= long_count) put(page, dropped);
    page.append(name.substr(shared));
    if (is_elsewhere) put_difference(page, reference.source, uint64_t(last.source));
    if (is_apart) put_difference(page, reference.offset, end_of(last));
    put_difference(page, reference.bytes, uint64_t(last.bytes));
    last_name = name, last = reference;
    return is_first ? int64_t(page.capacity() + sizeof page) : 0;
}

void Table::hold(int64_t bytes) {
    require(!is_finished_, "the table is finished");
    if ((held_bytes_ += bytes) > limits.held_bytes)
        damaged("needs more memory than the limit of " + with_commas(limits.held_bytes) + " bytes");
}

void Table::add(std::string_view name, const Reference& reference) {
    if (++count_ > limits.references)
        damaged("has more references than the limit of " + with_commas(limits.references));
    bool is_document = name.empty() || !is_digit(name.back());
    hold(is_document ? int64_t(name.size()) + 256 : 0);  // Python keeps a few objects for each
    if (is_document) documents.emplace_back(name);
    waiting_.push_back({uint32_t(waiting_names_.size()), uint32_t(name.size()), reference});
    waiting_names_.append(name);
    if (waiting_.size() == most_waiting || waiting_names_.size() >= most_waiting_bytes) flush();
}

void Table::flush() {
    if (waiting_.empty()) return;
    auto name = [&](const Waiting& each) { return std::string_view(waiting_names_).substr(each.start, each.length); };
    auto in_order = [&](const Waiting& one, const Waiting& other) { return precedes(name(one), name(other)); };
    auto sorted_end = std::is_sorted_until(waiting_.begin(), waiting_.end(), in_order);
    std::stable_sort(sorted_end, waiting_.end(), in_order);
    std::inplace_merge(waiting_.begin(), sorted_end, waiting_.end(), in_order);
    if (!runs_.back().pages.empty() && !precedes(runs_.back().last_name, name(waiting_.front()))) runs_.emplace_back();
    for (size_t at = 0; at < waiting_.size(); ++at)
        if (at + 1 == waiting_.size() || name(waiting_[at]) != name(waiting_[at + 1]))
            hold(runs_.back().append(name(waiting_[at]), waiting_[at].reference));
    waiting_.clear(), waiting_names_.clear();
}

void Table::finish() {
    flush();
    waiting_ = std::vector<Waiting>(), slots_ = std::vector<uint32_t>(), waiting_names_.shrink_to_fit();
    is_finished_ = true;
    if (runs_.size() == 1) return;
    std::vector<Cursor> cursors;
    auto comes_later = [&](size_t one, size_t other) {  // of equal names, the last run's comes first
        const std::string &ours = cursors[one].name, &theirs = cursors[other].name;
        return ours == theirs ? one < other : precedes(theirs, ours);
    };
    std::priority_queue<size_t, std::vector<size_t>, decltype(comes_later)> queue(comes_later);
    for (const Run& run : runs_) cursors.emplace_back(run.pages).next(), queue.push(cursors.size() - 1);
    Run merged;
    while (!queue.empty()) {
        size_t run = queue.top();
        Cursor& cursor = cursors[run];
        queue.pop();
        if (merged.pages.empty() || merged.last_name != cursor.name) merged.append(cursor.name, cursor.reference);
        size_t page = cursor.page();
        if (cursor.next()) queue.push(run);
        if (cursor.page() != page) std::string().swap(runs_[run].pages[page]);  // so the set is never held twice
    }
    runs_.resize(1), runs_[0] = std::move(merged);
}

Cursor Table::cursor() const {
    require(is_finished_, "the table is not finished");
    return Cursor(runs_[0].pages);
}

std::string_view Table::source(int64_t number) const {
    require(number > 0 && number < sources(), "there is no such source");
    size_t start = source_ends_[size_t(number) - 1];
    return std::string_view(source_names_).substr(start, source_ends_[size_t(number)] - start);
}

uint32_t& Table::slot_of(std::string_view name) {
    size_t mask = slots_.size() - 1, at = std::hash<std::string_view>()(name) & mask;
    while (slots_[at] && source(slots_[at]) != name) at = (at + 1) & mask;
    return slots_[at];
}

int64_t Table::number_of(std::string_view name) {
    if (last_source_ && source(last_source_) == name) return last_source_;
    if (slots_.size() < 2 * source_ends_.size()) {
        slots_.assign(std::max<size_t>(2 * slots_.size(), 64), 0);
        for (int64_t number = 1; number < sources(); ++number) slot_of(source(number)) = uint32_t(number);
    }
    uint32_t& slot = slot_of(name);
    if (!slot) {
        hold(int64_t(name.size()) + 24);
        slot = uint32_t(sources());
        source_ends_.push_back(source_names_.append(name).size());
    }
    return last_source_ = slot;
}

Reference Table::embed(std::string_view data) {
    hold(int64_t(data.size()));
    embedded.insert(embedded.end(), data.begin(), data.end());
    return {embedded_source, int64_t(embedded.size() - data.size()), int64_t(data.size())};
}

}  // namespace slabwise::references
