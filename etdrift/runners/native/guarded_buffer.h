// Memory that shows an access outside it:  guard pages | canaries | the buffer | canaries | guard pages
#pragma once

#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>

#include "wire.h"

namespace etdrift {

// Of the watched call that is under way.
inline volatile Word current_instruction = -1;

class GuardedBuffer {
 public:
  // It starts as zeros, like the arenas of ExecuTorch's `Module`.
  GuardedBuffer(Role role, Word index, size_t size) : role_(role), index_(index), size_(size) {
    const size_t padded = round_up(size + kReadPast, kAlignment);
    usable_ = round_up(padded + kAlignment, sysconf(_SC_PAGESIZE));
    void* mapping = mmap(nullptr, mapped(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    start_ = static_cast<uint8_t*>(mapping) + kGuard;
    if (mapping == MAP_FAILED || mprotect(start_, usable_, PROT_READ | PROT_WRITE)) {
      fprintf(stderr, "cannot map a buffer of %zu bytes\n", size);
      _exit(EXIT_FAILURE);
    }
    data_ = start_ + usable_ - padded;
    std::fill(start_, data_, kCanaryByte);
    std::fill(data_ + size_, start_ + usable_, kCanaryByte);
    all_.push_back(this);
  }

  ~GuardedBuffer() {
    all_.erase(std::find(all_.begin(), all_.end(), this));
    munmap(start_ - kGuard, mapped());
  }

  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  static std::optional<Verdict> dead_canary() {
    for (const auto* buffer : all_) {
      uint8_t* const end = buffer->data_ + buffer->size_;
      if (auto found = buffer->written_in(end, buffer->start_ + buffer->usable_)) return found;
      if (auto found = buffer->written_in(buffer->start_, buffer->data_)) return found;
    }
    return std::nullopt;
  }

  static void report_guard_pages() {
    struct sigaction action = {};
    action.sa_sigaction = on_segfault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);
  }

 private:
  static constexpr size_t kReadPast = 16;  // XNN_EXTRA_BYTES, which XNNPACK may read past a tensor
  static constexpr size_t kAlignment = 16;  // what ExecuTorch plans tensors at
  static constexpr size_t kGuard = 1 << 20;  // wide, since a wrong stride overshoots by rows
  static constexpr uint8_t kCanaryByte = 0xA5;
  static inline std::vector<const GuardedBuffer*> all_;

  static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
  size_t mapped() const { return usable_ + 2 * kGuard; }

  std::optional<Verdict> written_in(const uint8_t* from, const uint8_t* to) const {
    while (from < to && *from == kCanaryByte) ++from;
    while (from < to && to[-1] == kCanaryByte) --to;
    if (from == to) return std::nullopt;
    return Verdict{kCanary, role_, index_, from - data_, to - 1 - data_, current_instruction};
  }

  // A fault elsewhere comes again with no handler, and ends the process as the crash that it is.
  static void on_segfault(int, siginfo_t* info, void*) {
    const auto* address = static_cast<const uint8_t*>(info->si_addr);
    for (const auto* buffer : all_) {
      if (address >= buffer->start_ - kGuard && address < buffer->start_ + buffer->usable_ + kGuard) {
        const Word offset = address - buffer->data_;
        const Verdict verdict{kGuardPage, buffer->role_, buffer->index_, offset, offset, current_instruction};
        send(&verdict, sizeof verdict);
        _exit(EXIT_SUCCESS);
      }
    }
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
  }

  const Role role_;
  const Word index_;
  const size_t size_;
  size_t usable_;
  uint8_t* start_;
  uint8_t* data_;
};

}  // namespace etdrift
