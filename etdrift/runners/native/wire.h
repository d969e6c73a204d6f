// The runner's end of its two pipes. Every number is a 64-bit word, and every list starts with its length.
// etdrift/runners/native/wire.py is the other end.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

namespace etdrift {

using Word = int64_t;

enum Status : Word { kDone, kRefused, kGuardPage, kCanary, kStrayWrite };
enum Role : Word { kArena, kInput, kOutput };
enum Phase : Word { kLoadProgram, kLoadData, kLoadMethod, kSetInput, kSetOutput, kExecute };
enum ValueKind : Word { kNone, kTensor, kInt, kDouble, kBool, kText };

// Starts each reply. A refusal has its phase in `role`, and its error code in `first`.
struct Verdict {
  Word status = kDone;
  Word role = 0;
  Word index = 0;  // an arena's memory id, or the position of an input or output
  Word first = 0;  // byte offsets from the buffer's start
  Word last = 0;
  Word instruction = -1;  // known only in a watched call
};

// A copy of stdout, which is then left to whatever kernels print.
inline int reply_pipe = -1;

// False when the other end has closed the pipe.
inline bool receive(void* data, size_t size) {
  for (auto* at = static_cast<char*>(data); size;) {
    const ssize_t count = read(STDIN_FILENO, at, size);
    if (count <= 0) return false;
    at += count;
    size -= count;
  }
  return true;
}

inline Word receive_word() {
  Word word;
  if (!receive(&word, sizeof word)) _exit(EXIT_FAILURE);
  return word;
}

template <typename Item>
std::vector<Item> receive_words() {
  std::vector<Item> items(receive_word());
  for (auto& item : items) item = static_cast<Item>(receive_word());
  return items;
}

inline std::string receive_text(Word size) {
  std::string text(size, '\0');
  if (!receive(text.data(), text.size())) _exit(EXIT_FAILURE);
  return text;
}

// Safe in a signal handler.
inline void send(const void* data, size_t size) {
  for (auto* at = static_cast<const char*>(data); size;) {
    const ssize_t count = write(reply_pipe, at, size);
    if (count <= 0) _exit(EXIT_FAILURE);
    at += count;
    size -= count;
  }
}

inline void send_word(Word word) { send(&word, sizeof word); }

template <typename Items>
void send_words(const Items& items) {
  send_word(items.size());
  for (const auto item : items) send_word(item);
}

inline void send_bytes(const void* data, size_t size) {
  send_word(size);
  send(data, size);
}

}  // namespace etdrift
