// A method's planned memory, and the watch over which of its bytes each instruction changes.
#pragma once

#include <memory>

#include "guarded_buffer.h"

namespace etdrift {

using Arenas = std::vector<std::shared_ptr<GuardedBuffer>>;  // by memory id, less one

struct Span {
  Word arena, offset, size;
};

inline std::vector<Span> receive_spans() {
  std::vector<Span> spans(receive_word());
  for (auto& span : spans) span = {receive_word(), receive_word(), receive_word()};
  return spans;
}

inline void fill(const Arenas& arenas, const std::vector<Span>& spans, uint8_t pattern) {
  for (const auto& span : spans) memset(arenas.at(span.arena - 1)->data() + span.offset, pattern, span.size);
}

class Watch {
 public:
  explicit Watch(const Arenas& arenas) : arenas_(arenas) {
    for (const auto& arena : arenas) before_.emplace_back(arena->data(), arena->data() + arena->size());
  }

  // The first bytes outside `allowed` that have changed since the last look.
  std::optional<Verdict> stray_write(const std::vector<Span>& allowed) {
    for (const auto& span : allowed) {
      const uint8_t* now = arenas_.at(span.arena - 1)->data() + span.offset;
      std::copy_n(now, span.size, before_[span.arena - 1].begin() + span.offset);
    }
    for (size_t index = 0; index < arenas_.size(); ++index) {
      const uint8_t *now = arenas_[index]->data(), *before = before_[index].data();
      const Word size = before_[index].size();
      if (!size || !memcmp(now, before, size)) continue;
      Word first = 0, last = size - 1;
      while (now[first] == before[first]) ++first;
      while (now[last] == before[last]) --last;
      return Verdict{kStrayWrite, kArena, Word(index + 1), first, last, current_instruction};
    }
    return std::nullopt;
  }

 private:
  const Arenas& arenas_;
  std::vector<std::vector<uint8_t>> before_;
};

}  // namespace etdrift
