// Executes an ExecuTorch program in guarded memory, one call for each request on stdin.
// Usage: runner PROGRAM DATA THREADS SHARED_ARENA, where DATA may be empty and SHARED_ARENA 0.
// Or: runner --core, which prints what XNNPACK chooses its kernels by.
#include <executorch/extension/data_loader/file_data_loader.h>
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/extension/tensor/tensor_ptr.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>
#include <sys/auxv.h>
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <deque>
#include <map>

#include "arenas.h"

// The wheels export these two, and leave out their header.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

// And these of cpuinfo, which XNNPACK asks. The structure that the second gives starts with the core's number.
extern "C" bool cpuinfo_initialize();
extern "C" const uint32_t* cpuinfo_get_uarch(uint32_t index);

namespace etdrift {
namespace {

namespace aten = executorch::aten;
namespace extension = executorch::extension;
namespace runtime = executorch::runtime;
using runtime::Error;
using runtime::EValue;

// A verdict other than kDone is thrown, and becomes the whole reply.
void require(Error error, Phase phase, Word index = 0) {
  if (error != Error::Ok) throw Verdict{kRefused, phase, index, static_cast<Word>(error), 0, current_instruction};
}

template <typename Value>
std::unique_ptr<Value> required(runtime::Result<Value>&& result, Phase phase) {
  require(result.error(), phase);
  return std::make_unique<Value>(std::move(result.get()));
}

// A kernel's scratch memory starts with the call's pattern, as the arenas do.
class PatternedAllocator : public extension::MallocMemoryAllocator {
 public:
  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    void* memory = MallocMemoryAllocator::allocate(size, alignment);
    return memory && pattern ? memset(memory, *pattern, size) : memory;
  }

  std::optional<uint8_t> pattern;
};

struct Input {
  EValue value;
  extension::TensorPtr tensor;
  std::unique_ptr<GuardedBuffer> buffer;
  std::string bytes;  // as they were given
  aten::ArrayRef<char> text;

  explicit Input(Word index) {
    switch (receive_word()) {
      case kTensor:
        receive_tensor(index);
        break;
      case kInt:
        value = EValue(receive_word());
        break;
      case kBool:
        value = EValue(receive_word() != 0);
        break;
      case kDouble: {
        double number;
        receive(&number, sizeof number);
        value = EValue(number);
        break;
      }
      case kText:
        bytes = receive_text(receive_word());
        text = {bytes.data(), bytes.size()};
        value = EValue(&text);
    }
  }

  bool was_written() const { return buffer && memcmp(buffer->data(), bytes.data(), bytes.size()); }

 private:
  void receive_tensor(Word index) {
    const auto type = static_cast<aten::ScalarType>(receive_word());
    auto sizes = receive_words<aten::SizesType>();
    auto dim_order = receive_words<aten::DimOrderType>();
    bytes = receive_text(receive_word());
    buffer = std::make_unique<GuardedBuffer>(kInput, index, bytes.size());
    memcpy(buffer->data(), bytes.data(), bytes.size());
    tensor = extension::make_tensor_ptr(sizes, buffer->data(), dim_order, {}, type);
    value = EValue(*tensor);
  }
};

struct Request {
  std::string method;
  Word pattern;  // negative leaves the memory as the last call left it
  std::vector<Span> scratch;
  std::vector<std::vector<Span>> allowed_writes;  // for each instruction, or empty for no watch
  std::deque<Input> inputs;  // which never moves them

  explicit Request(Word name_size)
      : method(receive_text(name_size)), pattern(receive_word()), scratch(receive_spans()) {
    for (Word count = receive_word(); count--;) allowed_writes.push_back(receive_spans());
    for (Word index = 0, count = receive_word(); index < count; ++index) inputs.emplace_back(index);
  }
};

void send_value(const EValue& value) {
  if (value.isTensor()) {
    const auto& tensor = value.toTensor();
    send_word(kTensor);
    send_word(static_cast<Word>(tensor.scalar_type()));
    send_words(tensor.sizes());
    send_words(tensor.dim_order());
    send_bytes(tensor.const_data_ptr(), tensor.nbytes());
  } else if (value.isInt() || value.isBool()) {
    send_word(value.isInt() ? kInt : kBool);
    send_word(value.isInt() ? value.toInt() : value.toBool());
  } else if (value.isDouble()) {
    const double number = value.toDouble();
    send_word(kDouble);
    send(&number, sizeof number);
  } else if (value.isString()) {
    send_word(kText);
    send_bytes(value.toString().data(), value.toString().size());
  } else {
    send_word(kNone);
  }
}

class LoadedMethod {
 public:
  LoadedMethod(const runtime::Program& program, const char* name, const runtime::NamedDataMap* data, Arenas arenas)
      : arenas_(std::move(arenas)),
        spans_(spans_of(arenas_)),
        planned_({spans_.data(), spans_.size()}),
        memory_(&permanent_, &planned_, &temporary_),
        method_(required(program.load_method(name, &memory_, nullptr, data), kLoadMethod)) {
    const auto meta = method_->method_meta();
    for (size_t index = 0; index < meta.num_outputs(); ++index) {
      if (!method_->get_output(index).isTensor()) continue;
      const auto tensor = required(meta.output_tensor_meta(index), kSetOutput);
      if (tensor->is_memory_planned()) continue;
      auto& buffer = outputs_.emplace_back(kOutput, index, tensor->nbytes());
      require(method_->set_output_data_ptr(buffer.data(), buffer.size(), index), kSetOutput, index);
    }
  }

  void call(const Request& request) {
    temporary_.pattern.reset();
    if (request.pattern >= 0) {
      temporary_.pattern = request.pattern;
      fill(arenas_, request.scratch, request.pattern);
      for (const auto& output : outputs_) memset(output.data(), request.pattern, output.size());
    }
    for (size_t index = 0; index < request.inputs.size(); ++index) {
      require(method_->set_input(request.inputs[index].value, index), kSetInput, index);
    }
    const auto started = std::chrono::steady_clock::now();
    const Error error = request.allowed_writes.empty() ? method_->execute() : step(request.allowed_writes);
    const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - started;
    if (const auto fault = GuardedBuffer::dead_canary()) throw *fault;
    require(error, kExecute);

    const Verdict done;
    send(&done, sizeof done);
    send_word(elapsed.count());
    std::vector<Word> written;
    for (size_t index = 0; index < request.inputs.size(); ++index) {
      if (request.inputs[index].was_written()) written.push_back(index);
    }
    send_words(written);
    send_word(method_->outputs_size());
    for (size_t index = 0; index < method_->outputs_size(); ++index) send_value(method_->get_output(index));
  }

 private:
  static std::vector<runtime::Span<uint8_t>> spans_of(const Arenas& arenas) {
    std::vector<runtime::Span<uint8_t>> spans;
    for (const auto& arena : arenas) spans.emplace_back(arena->data(), arena->size());
    return spans;
  }

  Error step(const std::vector<std::vector<Span>>& allowed_writes) {
    Watch watch(arenas_);
    for (size_t instruction = 0; instruction < allowed_writes.size(); ++instruction) {
      current_instruction = instruction;
      if (const Error error = method_->step(); error != Error::Ok) return error;
      if (const auto fault = GuardedBuffer::dead_canary()) throw *fault;
      if (const auto fault = watch.stray_write(allowed_writes[instruction])) throw *fault;
    }
    current_instruction = -1;
    return method_->reset_execution();
  }

  Arenas arenas_;
  std::deque<GuardedBuffer> outputs_;  // of those that the plan leaves to the caller
  std::vector<runtime::Span<uint8_t>> spans_;
  runtime::HierarchicalAllocator planned_;
  extension::MallocMemoryAllocator permanent_;
  PatternedAllocator temporary_;
  runtime::MemoryManager memory_;
  std::unique_ptr<runtime::Method> method_;
};

class LoadedProgram {
 public:
  LoadedProgram(const char* path, const char* data_path, Word shared_arena)
      : shared_arena_(shared_arena),
        file_(required(extension::FileDataLoader::from(path), kLoadProgram)),
        program_(required(
            runtime::Program::load(file_.get(), runtime::Program::Verification::InternalConsistency),
            kLoadProgram)) {
    if (*data_path) {
      data_file_ = required(extension::FileDataLoader::from(data_path), kLoadData);
      data_ = required(extension::FlatTensorDataMap::load(data_file_.get()), kLoadData);
    }
  }

  LoadedMethod& method(const std::string& name) {
    auto& loaded = methods_[name];
    if (!loaded) loaded = std::make_unique<LoadedMethod>(*program_, name.c_str(), data_.get(), arenas_of(name));
    return *loaded;
  }

 private:
  Arenas arenas_of(const std::string& name) {
    const auto meta = required(program_->method_meta(name.c_str()), kLoadMethod);
    Arenas arenas;
    for (Word id = 1; id <= Word(meta->num_memory_planned_buffers()); ++id) {
      const auto size = required(meta->memory_planned_buffer_size(id - 1), kLoadMethod);
      const bool reused = id == shared_arena_ && shared_;
      arenas.push_back(reused ? shared_ : std::make_shared<GuardedBuffer>(kArena, id, *size));
      if (id == shared_arena_) shared_ = arenas.back();
    }
    return arenas;
  }

  const Word shared_arena_;
  std::shared_ptr<GuardedBuffer> shared_;
  std::unique_ptr<extension::FileDataLoader> file_, data_file_;
  std::unique_ptr<runtime::Program> program_;
  std::unique_ptr<extension::FlatTensorDataMap> data_;
  std::map<std::string, std::unique_ptr<LoadedMethod>> methods_;
};

void serve(const char* path, const char* data_path, Word shared_arena) {
  std::optional<LoadedProgram> program;
  for (Word name_size; receive(&name_size, sizeof name_size);) {
    const Request request(name_size);
    try {
      if (!program) program.emplace(path, data_path, shared_arena);
      program->method(request.method).call(request);
    } catch (const Verdict& verdict) {
      send(&verdict, sizeof verdict);
      current_instruction = -1;
    }
  }
}

int print_core() {
  if (!cpuinfo_initialize()) return EXIT_FAILURE;
  printf("core %x %lx %lx\n", *cpuinfo_get_uarch(0), getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace etdrift

int main(int count, char** arguments) {
  if (count == 2 && !strcmp(arguments[1], "--core")) return etdrift::print_core();
  if (count != 5) return EXIT_FAILURE;
  const rlimit no_core_files = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  etdrift::reply_pipe = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  etdrift::GuardedBuffer::report_guard_pages();
  executorch::runtime::runtime_init();
  executorch::extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(atoi(arguments[3]));
  etdrift::serve(arguments[1], arguments[2], atoi(arguments[4]));
}
