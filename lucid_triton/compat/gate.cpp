// Stands in front of accelerate's Python kernels, and sends them only the calls that may be worth taking.
// When in doubt it sends a call, as the Python side decides afresh and works without the gate too.

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <limits>
#include <set>

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using Arguments = c10::ArrayRef<c10::IValue>;

// Numbered as in aten/sizes.py.
enum Size { FIRST, PIECES, PADDED, SHAPED, RESIZED, TILED, REPEATED, BORDERS };

constexpr double NEVER = std::numeric_limits<double>::infinity(), ALWAYS = std::numeric_limits<double>::max();
std::atomic<double> cpu_min_bytes{NEVER}, cuda_min_bytes{NEVER};
std::set<std::pair<std::string, std::string>> guarded;  // operators and keys

double bytes_of(const at::Tensor& tensor) {
  return tensor.defined() ? double(tensor.numel()) * tensor.itemsize() : 0;
}

double bytes_repeated(const at::Tensor& tensor, Arguments arguments) {
  if (arguments[1].isInt()) return bytes_of(tensor) * arguments[1].toInt();
  if (!arguments[3].isInt() || !tensor.numel()) return bytes_of(tensor);
  const int64_t rank = tensor.dim(), axis = arguments[2].isInt() ? arguments[2].toInt() : rank;
  return bytes_of(tensor) / (-rank <= axis && axis < rank ? tensor.size(axis) : tensor.numel()) * arguments[3].toInt();
}

double bytes_joined(Arguments pieces) {
  double total = 0;
  for (const auto& piece : pieces) total += bytes_of(piece.toTensor());
  return total;
}

// Whether the call is, or will need, a gradient that torch refuses to run in deterministic mode.
bool sums_borders(Size size, Arguments arguments) {
  if (size != PADDED || arguments.size() < 3 || !arguments[2].isString()) return size == BORDERS;
  return arguments[2].toStringView() != "constant" && arguments[0].toTensor().requires_grad();
}

double bytes_moved(Size size, Arguments arguments) {
  if (size == PIECES) return bytes_joined(arguments[0].toListRef());
  const at::Tensor& first = arguments[0].toTensor();
  if (!first.defined()) return 0;
  if (at::globalContext().deterministicAlgorithms() && sums_borders(size, arguments)) return ALWAYS;
  if (size == FIRST || size == BORDERS) return bytes_of(first);
  if (size == REPEATED) return bytes_repeated(first, arguments);
  if (!arguments[1].isIntList()) return 0;
  const auto numbers = arguments[1].toListRef();
  const size_t rank = first.dim(), count = numbers.size();
  double total = size == TILED ? bytes_of(first) : first.itemsize();
  if (size == PADDED) {
    for (size_t i = 0; i < rank; ++i) {
      const double added = 2 * i + 1 < count ? double(numbers[2 * i].toInt()) + numbers[2 * i + 1].toInt() : 0;
      total *= first.size(rank - 1 - i) + added;
    }
    return total;
  }
  for (const auto& number : numbers) total *= number.toInt();
  for (size_t axis = 0; size == RESIZED && axis + count < rank; ++axis) total *= first.size(axis);
  return total;
}

// The limit for dense tensors that nothing below the gate intercepts. No other call is sent.
double min_bytes(DispatchKeySet below) {
  const DispatchKeySet device = below.remove(DispatchKey::ADInplaceOrView).remove(DispatchKey::BackendSelect);
  if (device == DispatchKeySet(DispatchKey::CUDA)) return cuda_min_bytes;
  return device == DispatchKeySet(DispatchKey::CPU) ? cpu_min_bytes.load() : NEVER;
}

struct Gate final : c10::OperatorKernel {
  Gate(DispatchKey key, DispatchKey python, Size size)
      : at_autograd(key != DispatchKey::BackendSelect), python(python), size(size) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
    const DispatchKey here = at_autograd ? DispatchKey::AutogradOther : DispatchKey::BackendSelect;
    const DispatchKeySet below = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, here);
    const DispatchKeySet onward = at_autograd ? below.add(here) : below;  // as in dispatcher.py
    const double least = min_bytes(below);
    const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const bool sends = least < NEVER && bytes_moved(size, arguments) >= least;
    op.redispatchBoxed(sends ? below.add(python) : onward, stack);
  }

  const bool at_autograd;
  const DispatchKey python;
  const Size size;
};

}  // namespace

extern "C" {

// The Python object that owns the kernels behind the gate. It is kept here, where a second import can find it.
void* owner = nullptr;

bool guards(const char* name, const char* key) {
  return guarded.count({name, key});
}

// The library is never destroyed, because torch cannot remove a kernel safely while other threads dispatch.
void guard(const char* name, const char* key_name, const char* python_key, int size) {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  if (!guarded.insert({name, key_name}).second) return;
  const DispatchKey key = c10::parseDispatchKey(key_name);
  auto gate = std::make_unique<Gate>(key, c10::parseDispatchKey(python_key), Size(size));
  library->impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(gate))));
}

void configure(double cpu, double cuda) {
  cpu_min_bytes = cpu;
  cuda_min_bytes = cuda;
}

}  // extern "C"
