// The kernel of planted.py's operator. It adds 1, and then does what `fault` says.
#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

namespace {

using namespace executorch::runtime;

enum Fault { kWritePast, kReadPast, kWriteInput, kSkipLast, kHangOnPoison, kAbort, kSpin };

void poke(KernelRuntimeContext&, Span<EValue*> arguments) {
  const auto &input = arguments[0]->toTensor(), &result = arguments[3]->toTensor();
  const auto fault = arguments[1]->toInt(), offset = arguments[2]->toInt();
  auto *from = input.mutable_data_ptr<float>(), *to = result.mutable_data_ptr<float>();
  volatile char* end = reinterpret_cast<char*>(to + result.numel());
  const bool poisoned = end[-1] == char(0xFF);
  while (fault == kHangOnPoison && poisoned) pause();
  for (ssize_t at = 0; at < result.numel() - (fault == kSkipLast); ++at) to[at] = from[at] + 1;
  if (fault == kWritePast) end[offset] = end[offset] ^ 1;
  if (fault == kReadPast) (void)char(end[offset]);
  if (fault == kWriteInput) from[input.numel() / 2] = 7;
  if (fault == kAbort) abort();
  const auto until = time(nullptr) + offset;
  while (fault == kSpin && poisoned && time(nullptr) < until) continue;
}

const auto registered = register_kernel(Kernel("planted::poke.out", poke));

}  // namespace
