// A node holds n children between n + 1 keys; child i has the chunks from key i up to key i + 1. It has no checksum, so
// whatever can be checked against something else is: damage must not pass for an unwritten chunk.
#include "index/btree1.h"

#include <utility>

#include "base/per_process.h"

namespace slabwise {
namespace {

constexpr int64_t usual_children = 64, leaves_per_task = 64, batch_bytes = 512 << 10, past_any_file = int64_t(1) << 62;
constexpr int64_t level_at = 5, count_at = 6, siblings_at = 8;  // in a node
constexpr int64_t mask_at = 4, offsets_at = 8;                  // in a key, which starts with the stored size

struct Visit {
    int64_t address;
    int64_t low, high;    // the ranks of the keys around it in its parent
    int64_t first, stop;  // the wanted keys that it should hold
};

// A node above the leaves. Scattered reads pass through the same few again and again.
struct Branch {
    int64_t level;
    std::vector<int64_t> ranks, children;  // one rank more than children
};

auto& branches() { return PerProcess<Lru<const Branch, 8 << 20>>::get(); }

// Goes down a level at a time, so that a remote file costs a round trip for each level and not for each node.
class Search {
public:
    Search(const BTree1& tree, const Source& file, const BTree1::ReadRows& read_rows, const int64_t* keys, Location* found)
        : tree_(tree),
          file_(file),
          read_rows_(read_rows),
          keys_(keys),
          found_(found),
          header_bytes_(siblings_at + 2 * tree.address_bytes),
          key_bytes_(offsets_at + tree.ranks.key_bytes() + 8),  // the last offset is the element's
          entry_bytes_(key_bytes_ + tree.address_bytes) {}

    void run(int64_t count) {
        require(tree_.root >= 0 && tree_.base >= 0 && tree_.base < past_any_file && tree_.address_bytes > 0,
                "impossible tree");
        for (int64_t i = 0; i < count; ++i) {
            require(keys_[i] >= (i ? keys_[i - 1] : 0) && keys_[i] < past_any_file, "the keys do not ascend");
            found_[i] = {-1, 0, 0};
        }
        std::vector<Visit> visits{{tree_.root, 0, 0, 0, count}};
        for (; !visits.empty(); --level_, is_root_ = false) {
            batch_stop_ = 0;
            file_.hint_if_cold(visits.size(), [&](int64_t i) { return std::pair(visits[i].address, node_bytes(room_)); });
            for (size_t i = 0; i < visits.size(); ++i) {
                auto branch = is_root_ || level_ ? branches().find(tree_.token, visits[i].address) : nullptr;
                if (!branch && !open(visits, i)) return;
                if (!branch && level_) branch = keep_branch(visits[i].address);
                if (branch) descend(visits[i], *branch);
                else match(visits[i]);
            }
            visits = std::exchange(below_, {});
        }
    }

private:
    int64_t node_bytes(int64_t children) const { return header_bytes_ + children * entry_bytes_ + key_bytes_; }
    int64_t bytes_to_read(int64_t address) const {
        return std::clamp(file_.size - address, node_bytes(0), node_bytes(room_));
    }

    const uint8_t* read(const std::vector<Visit>& visits, size_t i) {
        int64_t row_bytes = std::min(node_bytes(room_), std::max(file_.size, node_bytes(0))), address = visits[i].address;
        try {
            if (!read_rows_) {
                file_.read(address, bytes_to_read(address), rows_.reserve(row_bytes));
                return rows_.data();
            }
            if (i >= batch_stop_) {
                std::vector<int64_t> offsets, sizes;
                batch_first_ = i, batch_stop_ = std::min<size_t>(visits.size(), i + ceil_div(batch_bytes, row_bytes));
                for (size_t next = i; next < batch_stop_; ++next) {
                    offsets.push_back(visits[next].address), sizes.push_back(bytes_to_read(offsets.back()));
                    file_.check(offsets.back(), sizes.back());
                }
                read_rows_(offsets, sizes, row_bytes, rows_.reserve(offsets.size() * row_bytes));
            }
            return rows_.data() + (i - batch_first_) * row_bytes;
        } catch (const Failure& failure) {
            bad_index(std::string("a node ") + failure.what());
        }
    }

    // Makes a node the current one. False for the root of an empty tree.
    bool open(const std::vector<Visit>& visits, size_t i) {
        for (;; room_ = children_, batch_stop_ = 0) {
            node_ = read(visits, i);
            if (std::memcmp(node_, "TREE\1", 5))
                bad_index("there is no TREE node at byte " + with_commas(visits[i].address));
            if ((children_ = load<uint16_t>(node_ + count_at)) <= room_) break;
        }
        if (node_bytes(children_) > bytes_to_read(visits[i].address)) bad_index("a node runs past the end of the file");
        check_level(node_[level_at]);
        if (!children_ && is_root_ && !level_) return false;
        if (!children_) bad_index("a node is empty");
        if (!read_rows_) room_ = std::max(usual_children, children_);  // one wide node must not slow the rest
        ranks_.resize(children_);
        for (int64_t child = 0; child < children_; ++child) {
            ranks_[child] = tree_.ranks.of(entry(child) + offsets_at);
            check_order(ranks_[child], child ? ranks_[child - 1] : previous_rank_);
            if (address_of(child) < 0) bad_index("an entry has no address");
        }
        return true;
    }

    const uint8_t* entry(int64_t child) const { return node_ + header_bytes_ + child * entry_bytes_; }
    int64_t address_of(int64_t child) const { return address_at(entry(child) + key_bytes_); }

    // From the start of the file; negative for the undefined address.
    int64_t address_at(const uint8_t* field) const {
        uint64_t stored = UINT64_MAX, undefined = UINT64_MAX;
        if (tree_.address_bytes >= 8) {
            stored = load<uint64_t>(field);
        } else {
            undefined >>= 64 - 8 * tree_.address_bytes;
            std::memcpy(&stored, field, tree_.address_bytes), stored &= undefined;
        }
        return stored == undefined ? -1 : int64_t(std::min<uint64_t>(stored, past_any_file)) + tree_.base;
    }

    void check_level(int64_t level) {
        if (is_root_ && (level_ = level) > tree_.most_levels)
            bad_index("it has " + std::to_string(level) + " levels; the limit is " + std::to_string(tree_.most_levels));
        if (level != level_) bad_index("a node is at the wrong level");
    }

    static void check_order(int64_t rank, int64_t before) {
        if (rank < before || (rank == before && rank % 2 == 0)) bad_index("its keys are out of order");
    }

    void check_ends(const Visit& visit, int64_t first, int64_t last) const {
        if (!is_root_ && (first != visit.low || last != visit.high)) bad_index("a node disagrees with its parent");
    }

    int64_t closing_rank() const {
        int64_t last = tree_.ranks.of(entry(children_) + offsets_at);
        if (last < ranks_.back()) bad_index("its keys are out of order");
        return last;
    }

    std::shared_ptr<const Branch> keep_branch(int64_t address) const {
        Branch branch{level_, ranks_, {}};
        branch.ranks.push_back(closing_rank());
        for (int64_t child = 0; child < children_; ++child) branch.children.push_back(address_of(child));
        int64_t bytes = (branch.ranks.capacity() + branch.children.capacity()) * sizeof(int64_t);
        return branches().put(tree_.token, address, std::make_shared<const Branch>(std::move(branch)), bytes);
    }

    // What lies before the first key or after the last goes to the nearest child too, which confirms that key.
    void descend(const Visit& visit, const Branch& branch) {
        const auto& [level, ranks, children] = branch;
        check_level(level);
        check_ends(visit, ranks.front(), ranks.back());
        for (int64_t first = visit.first, stop; first < visit.stop; first = stop) {
            size_t child = std::upper_bound(ranks.begin() + 1, ranks.end() - 1, 2 * keys_[first]) - ranks.begin() - 1;
            stop = child == children.size() - 1 ? visit.stop : first;
            while (stop < visit.stop && 2 * keys_[stop] < ranks[child + 1]) ++stop;
            below_.push_back({children[child], ranks[child], ranks[child + 1], first, stop});
        }
    }

    void match(const Visit& visit) {
        bool has_all = true;
        for (int64_t key = visit.first, child = 0; key < visit.stop; ++key) {
            while (child < children_ - 1 && ranks_[child] < 2 * keys_[key]) ++child;
            if (ranks_[child] == 2 * keys_[key])
                found_[key] = {address_of(child), load<uint32_t>(entry(child)), load<uint32_t>(entry(child) + mask_at)};
            else has_all = false;
        }
        previous_rank_ = ranks_.back();
        if (has_all) return;
        int64_t last = closing_rank();
        check_ends(visit, ranks_.front(), last);
        if (2 * keys_[visit.stop - 1] > last && address_at(node_ + siblings_at + tree_.address_bytes) >= 0)
            bad_index("its last leaf has a sibling");
    }

    const BTree1& tree_;
    const Source& file_;
    const BTree1::ReadRows& read_rows_;
    const int64_t* keys_;
    Location* found_;
    const int64_t header_bytes_, key_bytes_, entry_bytes_;

    int64_t room_ = usual_children;  // how many children a read allows for
    Scratch rows_;
    size_t batch_first_ = 0, batch_stop_ = 0;  // the visits whose nodes are in rows_

    bool is_root_ = true;
    int64_t level_ = 0, previous_rank_ = INT64_MIN;  // the latter of the leaf before
    std::vector<Visit> below_;

    const uint8_t* node_ = nullptr;
    int64_t children_ = 0;
    std::vector<int64_t> ranks_;
};

}  // namespace

void BTree1::search(const Source& file, const int64_t* keys, int64_t count, Location* found, int threads,
                    const Poll& poll) const {
    if (!count) return;
    // Each share of the keys has a search of its own from the root.
    int64_t leaves = std::clamp<int64_t>((keys[count - 1] - keys[0]) / usual_children, 1, count);
    int64_t share = ceil_div(count, ceil_div(leaves, leaves_per_task));
    auto task = [&](int64_t index, int) {
        int64_t first = index * share;
        Search(*this, file, nullptr, keys + first, found + first).run(std::min(share, count - first));
    };
    parallel_for(ceil_div(count, share), threads, std::ref(task), poll);
}

void BTree1::search(int64_t file_bytes, const ReadRows& read_rows, const int64_t* keys, int64_t count,
                    Location* found) const {
    if (count) Search(*this, {-1, nullptr, file_bytes}, read_rows, keys, found).run(count);
}

}  // namespace slabwise
