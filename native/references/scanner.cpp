#include "references/scanner.h"

#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/failure.h"

namespace slabwise::references {
namespace {

constexpr std::string_view base64_mark = "base64:", whitespace = " \n\r\t";
constexpr int64_t largest_number = int64_t(1) << 61;  // so that an offset and a length add up

// In place. Line breaks are skipped, since some encoders wrap their output.
bool decode_base64(std::string& text, size_t start) {
    static const auto values = [] {
        std::array<int8_t, 256> table;
        std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        table.fill(-1);
        for (size_t at = 0; at < letters.size(); ++at) table[uint8_t(letters[at])] = int8_t(at);
        return table;
    }();
    size_t count = 0, padding = 0;
    uint32_t bits = 0, held = 0;
    for (char letter : std::string_view(text).substr(start)) {
        if (int value = values[uint8_t(letter)]; value >= 0 && !padding) {
            bits = bits << 6 | uint32_t(value), held += 6;
            if (held >= 8) held -= 8, text[count++] = char(bits >> held);
        } else if (letter == '=') {
            ++padding;
        } else if (whitespace.find(letter) == whitespace.npos) {
            return false;
        }
    }
    text.resize(count);
    return held < 6 && padding == held / 2;
}

void append_utf8(std::string& text, uint32_t code) {
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    text.push_back(char(more ? 0xFF80u >> more | code >> 6 * more : code));
    while (more--) text.push_back(char(0x80 | (code >> 6 * more & 0x3F)));
}

std::string not_a_reference(const std::string& name) {
    std::string shown = name.substr(0, 200);
    for (char& letter : shown) letter = letter >= ' ' && letter <= '~' ? letter : '?';
    return "is damaged: its reference '" + shown +
           "' is not text, valid base64, [url] or [url, offset, length] with whole numbers from 0";
}

class Scanner {
public:
    Scanner(const NextBlock& next_block, const Limits& limits) : next_block_(next_block), limits_(limits) {}

    // Only the end tells the version, since "version" may come last.
    Scanned run() {
        Scanned found{std::make_unique<Table>(limits_), {}, {}};
        auto inner = std::make_unique<Table>(limits_);
        bool has_refs = false;
        members([&](const std::string& name) {
            if (name == "refs" && peek() == '{') {
                has_refs = true;
                members([&](const std::string& key) {
                    if (!reference(*inner, key)) damaged(not_a_reference(key));
                });
            } else if (name == "version" || name == "templates" || name == "gen" || name == "slabwise") {
                verbatim(found.fields[name]);
            } else if (!reference(*found.table, name) && found.fault.empty()) {
                found.fault = not_a_reference(name);
            }
        });
        if (skip_space()) invalid("more follows its last brace");
        if (has_refs) found.fields.emplace("version", "1");
        if (found.fields.count("version")) found.table = std::move(inner), found.fault.clear();
        return found;
    }

private:
    [[noreturn]] void invalid(const std::string& why) const {
        damaged("is damaged: it is not valid JSON at byte " + with_commas(passed_ - (end_ - at_)) + ", where " + why);
    }

    bool has_more() {
        if (at_ != end_) return true;
        std::string_view block = next_block_();
        at_ = block.data(), end_ = at_ + block.size(), passed_ += int64_t(block.size());
        return at_ != end_;
    }

    void need_more() {
        if (!has_more()) damaged("ends at byte " + with_commas(passed_) + ", inside its JSON. Was it copied in full?");
    }

    char take() { return need_more(), *at_++; }

    bool skip_space() {
        for (; has_more(); ++at_)
            if (*at_ != ' ' && *at_ != '\n' && *at_ != '\r' && *at_ != '\t') return true;
        return false;
    }

    char peek() { return skip_space(), need_more(), *at_; }
    bool accept(char letter) { return peek() == letter && ++at_; }

    void expect(char letter) {
        if (!accept(letter)) invalid(std::string("'") + letter + "' should stand");
    }

    static void check_length(const std::string& text, int64_t most) {
        if (int64_t(text.size()) > most)
            damaged("has a name or a value that is longer than the limit of " + with_commas(most) + " bytes");
    }

    template <class Member>
    void members(Member member) {
        std::string name;
        expect('{');
        if (accept('}')) return;
        do {
            string(name, limits_.name_bytes), expect(':'), member(name);
        } while (accept(','));
        expect('}');
    }

    void string(std::string& text, int64_t most) {
        expect('"'), text.clear();
        for (size_t after_high = 0, high = 0;;) {
            need_more();
            size_t span = std::min<size_t>(size_t(end_ - at_), 256);  // or each escape would search on to the end
            auto* quote = static_cast<const char*>(std::memchr(at_, '"', span));
            span = quote ? size_t(quote - at_) : span;
            auto* escape = static_cast<const char*>(std::memchr(at_, '\\', span));
            span = escape ? size_t(escape - at_) : span;
            text.append(at_, span), at_ += span + (quote || escape);
            check_length(text, most);
            if (!escape && quote) return;
            if (!escape) continue;
            uint32_t code = escaped();
            if (code >> 10 == 0x37 && high && after_high == text.size())  // the second of a pair of surrogates
                text.resize(text.size() - 3), code = uint32_t(0x10000 + ((high & 0x3FF) << 10)) + (code & 0x3FF);
            append_utf8(text, code);
            high = code >> 10 == 0x36 ? code : 0, after_high = text.size();
        }
    }

    uint32_t escaped() {
        constexpr std::string_view letters = "\"\\/bfnrt", meanings = "\"\\/\b\f\n\r\t";
        char letter = take();
        if (size_t at = letters.find(letter); at != letters.npos) return uint32_t(meanings[at]);
        uint32_t code = 0;
        if (letter == 'u') {
            char digits[] = {take(), take(), take(), take()};
            if (std::from_chars(digits, digits + 4, code, 16).ptr == digits + 4) return code;
        }
        invalid("a backslash starts no escape");
    }

    // Any value as it is spelled. Whoever needs it parses it, and so finds its faults.
    void verbatim(std::string& text) {
        text.clear();
        if (std::strchr(",:]}", peek())) invalid("a value should stand");
        bool is_quoted = false;
        for (int64_t depth = 0;; check_length(text, limits_.value_bytes)) {
            need_more();
            if (!is_quoted && !depth && std::strchr(",]} \n\r\t", *at_)) return;
            char letter = text.append(1, *at_++).back();
            if (letter == '"') is_quoted = !is_quoted;
            else if (is_quoted && letter == '\\') text.push_back(take());
            else if (!is_quoted) depth += (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
            if (!is_quoted && !depth && std::strchr("\"]}", letter)) return;
        }
    }

    // A table library may have written 12 as 12.0.
    std::optional<int64_t> whole_number() {
        if (char first = peek(); first < '0' || first > '9') return verbatim(text_), std::nullopt;
        int64_t number = 0;
        for (; need_more(), *at_ >= '0' && *at_ <= '9'; ++at_)
            number = number > largest_number / 10 ? largest_number : number * 10 + (*at_ - '0');
        bool has_more_digits = *at_ == '.' || *at_ == 'e' || *at_ == 'E';
        if (has_more_digits) verbatim(text_);
        bool is_whole = !has_more_digits || (text_[0] == '.' && text_.find_first_not_of('0', 1) == text_.npos);
        return is_whole && number < largest_number ? std::optional(number) : std::nullopt;
    }

    // False for a value of another form, which has been skipped.
    bool reference(Table& table, const std::string& name) {
        if (accept('[')) return range(table, name);
        if (peek() == '"') {
            string(text_, limits_.value_bytes);
            bool is_base64 = text_.compare(0, base64_mark.size(), base64_mark) == 0;
            if (is_base64 && !decode_base64(text_, base64_mark.size())) return false;
        } else if (verbatim(text_), text_[0] != '{') {
            return false;
        }
        return table.add(name, table.embed(text_)), true;
    }

    bool range(Table& table, const std::string& name) {
        if (accept(']')) return false;
        bool is_valid = peek() == '"';
        is_valid ? string(source_, limits_.name_bytes) : verbatim(text_);
        int64_t numbers[] = {0, whole_source}, count = 0;
        for (; accept(','); ++count) {
            std::optional<int64_t> number = whole_number();
            if ((is_valid = is_valid && number && count < 2)) numbers[count] = *number;
        }
        expect(']');
        if (!is_valid || count == 1) return false;
        return table.add(name, {table.number_of(source_), numbers[0], numbers[1]}), true;
    }

    const NextBlock& next_block_;
    const Limits limits_;
    const char *at_ = nullptr, *end_ = nullptr;
    int64_t passed_ = 0;  // up to the end of the block
    std::string text_, source_;
};

}  // namespace

Scanned scan(const NextBlock& next_block, const Limits& limits) { return Scanner(next_block, limits).run(); }

}  // namespace slabwise::references
