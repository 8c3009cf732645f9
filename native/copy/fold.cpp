#include "copy/fold.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/numbers.h"
#include "base/vector.h"

namespace slabwise {
namespace {

template <class Value, bool greatest, bool skip_nan>
struct Extreme {
    using State = Value;
    static State blank(State state) { return state; }
    static State add(State state, Value value) {
        bool wins = greatest ? value > state : value < state;
        return (wins | (skip_nan ? state != state : value != value)) ? value : state;
    }
    static State merge(State state, State other) { return add(state, other); }
};

template <class Value>
struct Sum {
    using State = uint64_t;
    static State blank(State) { return 0; }
    static State add(State state, Value value) { return state + uint64_t(int64_t(value)); }
    static State merge(State state, State other) { return state + other; }
};

template <class Value, bool is_any>
struct Truth {
    using State = uint8_t;
    static State blank(State) { return !is_any; }
    static State add(State state, Value value) { return merge(state, value != 0); }
    static State merge(State state, State other) { return is_any ? state | other : state & other; }
};

// An element that counts as one unless it is zero.
template <class From>
struct Nonzero {
    From element;
};

using slabwise::widen;

template <class From>
uint8_t widen(Nonzero<From> each) {
    return widen(each.element) != 0;
}

// Whether every element counts as 0 or 1.
template <class From>
constexpr bool is_flag = std::is_same_v<From, Bool>;
template <class From>
constexpr bool is_flag<Nonzero<From>> = true;

template <class Value, bool skip_nan>
struct Total {
    // A double has digits to spare for narrower elements. For wide ones, the error of each addition is kept.
    static constexpr bool compensated = sizeof(Value) == 8;
    static constexpr int last = compensated + skip_nan;
    struct State {
        double field[last + 1];
    };

    static State blank(State) { return {}; }
    static void add_term(State& state, double term) {
        double sum = state.field[0] + term, taken = sum - state.field[0];
        if constexpr (compensated) state.field[1] += (state.field[0] - (sum - taken)) + (term - taken);
        state.field[0] = sum;
    }
    static State add(State state, Value value) {
        double term = double(value);
        bool skipped = skip_nan && term != term;
        if constexpr (skip_nan) state.field[last] += !skipped;
        add_term(state, skipped ? 0.0 : term);
        return state;
    }
    static State merge(State state, State other) {
        add_term(state, other.field[0]);
        if constexpr (compensated) state.field[1] += other.field[1];
        if constexpr (skip_nan) state.field[last] += other.field[last];
        return state;
    }
};

template <class From, class Rule>
__attribute__((always_inline)) inline void fold_loops(const uint8_t* __restrict from, int64_t count,
                                                      uint8_t* __restrict to, int64_t to_step) {
    using State = typename Rule::State;
    auto value = [=](int64_t i) { return widen(load<From>(from + i * sizeof(From))); };
    auto fold_into = [&](uint8_t* at, int64_t i) { store(at, Rule::add(load<State>(at), value(i))); };
    if (to_step == sizeof(State)) {
        for (int64_t i = 0; i < count; ++i) fold_into(to + i * sizeof(State), i);
    } else if (to_step) {
        for (int64_t i = 0; i < count; ++i) fold_into(to + i * to_step, i);
    } else {
        State state = load<State>(to);
        int64_t done = 0;
        // The compiler may reorder integer arithmetic itself. Floats get lanes, the same on every processor.
        if (constexpr int lanes = 32; !std::is_integral_v<State> && count >= 2 * lanes) {
            State lane[lanes];
            for (State& each : lane) each = Rule::blank(state);
            for (; done + lanes <= count; done += lanes)
#pragma GCC unroll 1
                for (int k = 0; k < lanes; ++k) lane[k] = Rule::add(lane[k], value(done + k));
            for (const State& each : lane) state = Rule::merge(state, each);
        }
        // Narrow integers are summed in 16 or 32 bits for as long as those suffice, which fills the vectors better.
        if constexpr (std::is_same_v<Rule, Sum<decltype(value(0))>> && sizeof(value(0)) <= 2) {
            while (done < count) {
                std::conditional_t<is_flag<From>, uint16_t, int32_t> sum = 0;
                for (int64_t end = std::min(count, done + (1 << 15)); done < end; ++done) sum += value(done);
                state += uint64_t(int64_t(sum));
            }
        }
        for (; done < count; ++done) state = Rule::add(state, value(done));
        store(to, state);
    }
}

// `Side` is an integer or a constant, which lets the compiler work on several cells at once.
template <class From, class Rule, class Side>
__attribute__((always_inline)) inline void cell_loops(const uint8_t* __restrict from, int64_t cells, Side side,
                                                      uint8_t* __restrict to) {
    using State = typename Rule::State;
    for (int64_t cell = 0; cell < cells; ++cell, to += sizeof(State), from += side * sizeof(From)) {
        State state = load<State>(to);
        if constexpr (std::is_same_v<Rule, Sum<From>> && std::is_unsigned_v<From> && sizeof(From) <= 2 &&
                      !std::is_integral_v<Side>) {
            // Taking the cell apart by shifts keeps it in its own lane of a vector.
            constexpr size_t bytes = Side::value * sizeof(From);
            using Word = std::conditional_t<bytes == 8, uint64_t, std::conditional_t<bytes == 4, uint32_t, uint16_t>>;
            uint64_t word = load<Word>(from);
            for (int k = 0; k < side; ++k) state += word >> (8 * sizeof(From) * k) & From(-1);
        } else if constexpr (std::is_same_v<Rule, Sum<decltype(widen(From{}))>> && sizeof(From) <= 2) {
            int32_t sum = 0;
            for (int k = 0; k < side; ++k) sum += widen(load<From>(from + k * sizeof(From)));
            state += uint64_t(int64_t(sum));
        } else {
            for (int k = 0; k < side; ++k) state = Rule::add(state, widen(load<From>(from + k * sizeof(From))));
        }
        store(to, state);
    }
}

template <class From, class Rule>
void cells_portable(const uint8_t* from, int64_t cells, int64_t side, uint8_t* to) {
    cell_loops<From, Rule>(from, cells, int(side), to);
}

#ifdef SLABWISE_VECTOR
template <class From, class Rule>
SLABWISE_VECTOR void cells_vector(const uint8_t* from, int64_t cells, int64_t side, uint8_t* to) {
    if (side == 2) cell_loops<From, Rule>(from, cells, std::integral_constant<int, 2>(), to);
    else if (side == 4) cell_loops<From, Rule>(from, cells, std::integral_constant<int, 4>(), to);
    else cells_portable<From, Rule>(from, cells, side, to);
}
#endif

template <class From, class Rule>
void fold_portable(const uint8_t* from, int64_t count, uint8_t* to, int64_t to_step) {
    fold_loops<From, Rule>(from, count, to, to_step);
}

#ifdef SLABWISE_AVX2
template <class From, class Rule>
SLABWISE_AVX2 void fold_avx2(const uint8_t* from, int64_t count, uint8_t* to, int64_t to_step) {
    fold_loops<From, Rule>(from, count, to, to_step);
}
#endif

template <class From, class Rule>
void fold_grouped(const uint8_t* from, int64_t count, uint8_t* to, int64_t to_step, Groups groups) {
    using State = typename Rule::State;
    auto add = [=](int64_t i, uint8_t* row, int64_t step) {
        uint32_t group = groups.numbers[i];
        if (group >= groups.count) return;
        uint8_t* at = row + group * step;
        store(at, Rule::add(load<State>(at), widen(load<From>(from + i * sizeof(From)))));
    };
    int64_t done = 0;
    // Neighbours often share a group, and each would wait for the one before. So distant elements take turns.
    if (constexpr int lanes = 8, apart = 32; !to_step && groups.step == sizeof(State)) {
        for (; done + lanes * apart <= count; done += lanes * apart)
            for (int64_t i = done; i < done + apart; ++i)
#pragma GCC unroll 8
                for (int k = 0; k < lanes; ++k) add(i + k * apart, to, sizeof(State));
    }
    for (; done < count; ++done) add(done, to + done * to_step, groups.step);
}

template <class From, class Rule>
Fold fold_for() {
    Fold fold{fold_portable<From, Rule>, fold_grouped<From, Rule>, cells_portable<From, Rule>,
              sizeof(typename Rule::State)};
#ifdef SLABWISE_AVX2
    if (use_vectors) fold.run = fold_avx2<From, Rule>;
#endif
#ifdef SLABWISE_VECTOR
    if (use_vectors) fold.run_cells = cells_vector<From, Rule>;
#endif
    return fold;
}

template <class From>
Fold fold_named(const std::string& name) {
    using Value = decltype(widen(From{}));
    if (name == "min") return fold_for<From, Extreme<Value, false, false>>();
    if (name == "max") return fold_for<From, Extreme<Value, true, false>>();
    if (name == "total") return fold_for<From, Total<Value, false>>();
    if (name == "any") return fold_for<From, Truth<Value, true>>();
    if (name == "all") return fold_for<From, Truth<Value, false>>();
    if (name == "count") return fold_for<Nonzero<From>, Sum<uint8_t>>();
    if constexpr (std::is_integral_v<Value>) {
        if (name == "sum") return fold_for<From, Sum<Value>>();
    } else {
        if (name == "nanmin") return fold_for<From, Extreme<Value, false, true>>();
        if (name == "nanmax") return fold_for<From, Extreme<Value, true, true>>();
        if (name == "nantotal") return fold_for<From, Total<Value, true>>();
    }
    return {};
}

}  // namespace

Fold find_fold(const std::string& type, const std::string& name) {
    if (type == "f2") return fold_named<Half>(name);
    return with_type(type, [&](auto element) { return fold_named<decltype(element)>(name); });
}

}  // namespace slabwise
