// The kernels as a program, for a processor on which JAX does not run here. It stands in for XLA, and answers the
// calls that `emulation.py` writes to its standard input.

#include <cstdio>
#include <deque>
#include <map>

#include "../../nasjax/kernels/cpp/handlers.cc"

namespace {

template <typename T>
std::vector<T> Read() {
  int64_t bytes;
  if (std::fread(&bytes, sizeof bytes, 1, stdin) != 1) std::_Exit(0);
  std::vector<T> values(bytes / sizeof(T));
  if (bytes && std::fread(values.data(), bytes, 1, stdin) != 1) std::_Exit(1);
  return values;
}

void Write(const void* data, int64_t bytes) {
  std::fwrite(&bytes, sizeof bytes, 1, stdout);
  std::fwrite(data, 1, bytes, stdout);
}

// Each is its type and shape, and then its values.
struct Received {
  Received() {
    for (int64_t left = Read<int64_t>()[0]; left > 0; --left) {
      auto& form = forms.emplace_back(Read<int64_t>());
      void* data = values.emplace_back(Read<float>()).data();
      const int64_t rank = form.size() - 1;
      buffers.push_back({XLA_FFI_Buffer_STRUCT_SIZE, nullptr, XLA_FFI_DataType(form[0]), data, rank, form.data() + 1});
      pointers.push_back(&buffers.back());
    }
  }
  std::deque<std::vector<int64_t>> forms;
  std::deque<std::vector<float>> values;
  std::deque<XLA_FFI_Buffer> buffers;
  std::vector<void*> pointers;
};

std::string error;

XLA_FFI_Api TwoThreads() {
  XLA_FFI_Api api{};
  api.struct_size = XLA_FFI_Api_STRUCT_SIZE;
  api.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* given) { return (XLA_FFI_Error*)&(error = given->message); };
  api.XLA_FFI_ThreadPool_NumThreads = [](XLA_FFI_ThreadPool_NumThreads_Args* given) -> XLA_FFI_Error* {
    *given->num_threads = 2;
    return nullptr;
  };
  api.XLA_FFI_ThreadPool_Schedule = [](XLA_FFI_ThreadPool_Schedule_Args* given) -> XLA_FFI_Error* {
    std::thread(given->task, given->data).detach();
    return nullptr;
  };
  return api;
}

}  // namespace

int main() {
  using namespace nasjax;
  const std::map<std::string, XLA_FFI_Handler*> handlers{
      {"nasjax_forward", nasjax_forward},           {"nasjax_backward", nasjax_backward},
      {"nasjax_tape_forward", nasjax_tape_forward}, {"nasjax_tape_backward", nasjax_tape_backward},
      {"nasjax_split", nasjax_split},               {"nasjax_join", nasjax_join},
      {"nasjax_muon", nasjax_muon}};
  const XLA_FFI_Api api = TwoThreads();
  Write(&kLanes, sizeof kLanes);
  while (std::fflush(stdout) == 0) {
    const auto name = Read<char>();
    auto settings = Read<int32_t>();
    Received operands, results;
    std::vector<XLA_FFI_ArgType> operand_types(operands.pointers.size(), XLA_FFI_ArgType_BUFFER);
    std::vector<XLA_FFI_RetType> result_types(results.pointers.size(), XLA_FFI_RetType_BUFFER);
    // Pairs of an operand and the result that is the same memory.
    const auto aliases = Read<int64_t>();
    for (size_t at = 0; at < aliases.size(); at += 2) {
      operands.buffers[aliases[at]].data = results.buffers[aliases[at + 1]].data;
    }
    XLA_FFI_AttrType type = XLA_FFI_AttrType_ARRAY;
    XLA_FFI_ByteSpan key{"settings", 8}, *keys = &key;
    XLA_FFI_Array numbers{XLA_FFI_DataType_S32, settings.size(), settings.data()};
    void* attribute = &numbers;

    XLA_FFI_CallFrame frame{};
    frame.struct_size = XLA_FFI_CallFrame_STRUCT_SIZE, frame.api = &api, frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
    frame.args = {XLA_FFI_Args_STRUCT_SIZE, nullptr, int64_t(operand_types.size()), operand_types.data(),
                  operands.pointers.data()};
    frame.rets = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, int64_t(result_types.size()), result_types.data(),
                  results.pointers.data()};
    frame.attrs = {XLA_FFI_Attrs_STRUCT_SIZE, nullptr, 1, &type, &keys, &attribute};
    error.clear();
    handlers.at({name.begin(), name.end()})(&frame);
    Write(error.data(), error.size());
    for (const auto& values : results.values) Write(values.data(), sizeof(float) * values.size());
  }
}
