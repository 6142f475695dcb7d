// Stands in front of accelerate's Python kernels, and sends them only the calls that may be worth taking.
// When in doubt it sends a call, as the Python side decides afresh and works without the gate too.

#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <limits>

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::ScalarType;
using Arguments = c10::ArrayRef<c10::IValue>;

// Numbered as in torch/sizes.py.
enum Size { FIRST, STRIDED, PIECES, PADDED, SHAPED, RESIZED, TILED, REPEATED, BORDERS, STACKED };

std::atomic<bool> is_open{false};
std::atomic<double> min_bytes[2][2];  // by whether the operator is counted, then whether the device is a GPU
thread_local bool counting = false;  // a call that another counted one makes, as `tile` does `repeat`, is not counted

double bytes_of(const at::Tensor& tensor) {
  return tensor.defined() ? double(tensor.numel()) * tensor.itemsize() : 0;
}

bool is_dense_copy(const at::Tensor& out, const at::Tensor& source) {
  if (!source.defined() || out.sizes() != source.sizes()) return false;
  if (out.is_contiguous()) return source.is_contiguous();
  return out.is_non_overlapping_and_dense() && out.strides() == source.strides();
}

double bytes_repeated(const at::Tensor& tensor, Arguments arguments) {
  if (arguments[1].isInt()) return bytes_of(tensor) * arguments[1].toInt();
  if (!arguments[3].isInt() || !tensor.numel()) return bytes_of(tensor);
  const int64_t rank = tensor.dim(), axis = arguments[2].isInt() ? arguments[2].toInt() : rank;
  return bytes_of(tensor) / (-rank <= axis && axis < rank ? tensor.size(axis) : tensor.numel()) * arguments[3].toInt();
}

// Nothing for dense, aligned pieces of few axes.
double bytes_joined(Arguments pieces, int64_t most_axes) {
  double total = 0;
  bool is_fast = true;
  for (const auto& each : pieces) {
    const at::Tensor& piece = each.toTensor();
    if (!piece.defined()) return 0;
    total += bytes_of(piece);
    is_fast &= piece.dim() <= most_axes && piece.is_contiguous() && piece.storage_offset() * piece.itemsize() % 16 == 0;
  }
  return is_fast ? 0 : total;
}

double bytes_moved(Size size, Arguments arguments) {
  if (size == PIECES || size == STACKED) return bytes_joined(arguments[0].toListRef(), size == STACKED ? 3 : 4);
  const at::Tensor& first = arguments[0].toTensor();
  if (size == BORDERS && at::globalContext().deterministicAlgorithms()) return std::numeric_limits<double>::max();
  if (size == FIRST || size == BORDERS || !first.defined()) return bytes_of(first);
  if (size == STRIDED) return is_dense_copy(first, arguments[1].toTensor()) ? 0 : bytes_of(first);
  if (size == REPEATED) return bytes_repeated(first, arguments);
  if (!arguments[1].isIntList()) return 0;
  const auto numbers = arguments[1].toListRef();
  const size_t rank = first.dim(), count = numbers.size();
  double total = first.itemsize();
  if (size == PADDED) {
    bool pads = false;
    for (const auto& number : numbers) pads |= number.toInt() != 0;
    for (size_t i = 0; i < rank; ++i) {
      const double added = 2 * i + 1 < count ? double(numbers[2 * i].toInt()) + numbers[2 * i + 1].toInt() : 0;
      total *= first.size(rank - 1 - i) + added;
    }
    return pads ? total : 0;
  }
  for (const auto& number : numbers) total *= number.toInt();
  for (size_t axis = 0; size == RESIZED && axis + count < rank; ++axis) total *= first.size(axis);
  return total;
}

bool has_common_dtype(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  const ScalarType type = tensor.scalar_type();
  return type <= ScalarType::Bool ? type != ScalarType::ComplexHalf : type == ScalarType::BFloat16;
}

// Whether nothing about the arguments of a counted operator could keep the call from being counted.
bool is_usual(const c10::FunctionSchema& schema, Size size, Arguments arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  if (!has_common_dtype(first)) return false;
  const bool borders = size == PADDED && arguments[2].toStringView() != "constant";
  if (borders && (first.scalar_type() == ScalarType::Bool || !first.numel() || !arguments[1].isIntList())) return false;
  for (size_t i = 0; borders && i < arguments[1].toListRef().size(); ++i) {
    if (arguments[1].toListRef()[i].toInt() < 0) return false;
  }
  if (schema.returns()[0].alias_info()) {  // in place, or with `out`
    const at::Tensor& out = arguments.back().isTensor() ? arguments.back().toTensor() : first;
    return out.defined() && !first.requires_grad() && !out.requires_grad() && out.sizes() == first.sizes();
  }
  if (!first.requires_grad() || !(borders || arguments[1].isTensor())) return true;
  return !at::SavedTensorDefaultHooks::get_hooks(true) && !at::globalContext().deterministicAlgorithms();
}

// Python's own functions, in the order in which gate.py hands them over. A Python kernel would cost twice as much.
struct Interpreter {
  int (*acquire_lock)();
  void (*release_lock)(int);
  void* (*call)(void*);
  void (*drop)(void*);
  void (*fetch_error)(void**, void**, void**);
  void (*restore_error)(void*, void*, void*);
} interpreter;
thread_local void* pending_error[3];

void call_python(void* function) {
  const int state = interpreter.acquire_lock();
  void* result = interpreter.call(function);
  if (result) {
    interpreter.drop(result);
  } else {
    interpreter.fetch_error(&pending_error[0], &pending_error[1], &pending_error[2]);
  }
  interpreter.release_lock(state);
  if (!result) {  // as on Ctrl-C. torch knows how to carry the error of a Python kernel out to the caller.
    c10::Stack stack;
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("lucid_triton_gate::raise_pending", "");
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), &stack);
  }
}

struct Place {
  bool at_autograd;
  DispatchKey python;
  void* counter;  // the Python function that counts a small call, or null for an operator that is not counted

  // Calls `next` with the keys to go on by. The other functions are asked only of dense tensors in an open block.
  template <class Bytes, class IsUsual, class IsInference, class Next>
  void route(DispatchKeySet keys, Bytes bytes, IsUsual is_usual, IsInference is_inference, Next next) const {
    const DispatchKey here = at_autograd ? DispatchKey::AutogradOther : DispatchKey::BackendSelect;
    const DispatchKeySet below = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, here);
    const DispatchKeySet onward = at_autograd ? below.add(here) : below;  // as in dispatcher.py
    const DispatchKeySet device = below.remove(DispatchKey::ADInplaceOrView).remove(DispatchKey::BackendSelect);
    const bool on_gpu = device == DispatchKeySet(DispatchKey::CUDA), counted = counter != nullptr;
    if (!is_open || !(on_gpu || device == DispatchKeySet(DispatchKey::CPU))) return next(onward);

    const bool counts = counted && !counting && (at_autograd || c10::InferenceMode::is_enabled() || is_inference());
    if (bytes() >= min_bytes[counted][on_gpu] || (counts && !is_usual())) return next(below.add(python));
    if (!counts) return next(onward.remove(DispatchKey::BackendSelect));
    {
      struct Counting {
        Counting() { counting = true; }
        ~Counting() { counting = false; }
      } scope;
      next(onward.remove(DispatchKey::BackendSelect));
    }
    call_python(counter);
  }
};

struct Gate final : c10::OperatorKernel {
  Gate(Place place, Size size) : place(place), size(size) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
    const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    place.route(
        keys,
        [&] { return bytes_moved(size, arguments); },
        [&] { return is_usual(op.schema(), size, arguments); },
        [&] { return arguments[0].toTensor().is_inference(); },
        [&](DispatchKeySet next) { op.redispatchBoxed(next, stack); });
  }

  const Place place;
  const Size size;
};

// For `tile` and `repeat`, where packing the arguments for the general gate would cost as much as a tiny op.
torch::CppFunction tile_gate(const std::string& name, Place place) {
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), "");
  const auto op = handle.typed<at::Tensor(const at::Tensor&, c10::SymIntArrayRef)>();
  return torch::CppFunction([=](DispatchKeySet keys, const at::Tensor& tensor, c10::SymIntArrayRef counts) {
    at::Tensor result;
    const auto bytes = [&] {
      double total = bytes_of(tensor);
      for (const auto& count : counts) total *= count.maybe_as_int().value_or(0);
      return total;
    };
    place.route(
        keys,
        bytes,
        [&] { return has_common_dtype(tensor); },
        [&] { return tensor.is_inference(); },
        [&](DispatchKeySet next) { result = op.redispatch(next, tensor, counts); });
    return result;
  });
}

}  // namespace

// The library is never destroyed, because torch cannot remove a kernel safely while other threads dispatch.
extern "C" bool guard(const char* name, const char* key_name, const char* python_key, int size, void* counter) try {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  const DispatchKey key = c10::parseDispatchKey(key_name);
  const Place place{key != DispatchKey::BackendSelect, c10::parseDispatchKey(python_key), counter};
  auto gate = size == TILED ? tile_gate(name, place)
                            : torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Gate>(place, Size(size)));
  library->impl(name, torch::dispatch(key, std::move(gate)));
  return true;
} catch (const std::exception&) {  // a version of torch in which the operator has another signature
  return false;
}

extern "C" void use_interpreter(const Interpreter* functions) {
  interpreter = *functions;
}

extern "C" void raise_pending() {
  interpreter.restore_error(pending_error[0], pending_error[1], pending_error[2]);
}

extern "C" void configure(bool open, double cpu, double cuda, double counted_cpu, double counted_cuda) {
  min_bytes[0][0] = cpu;
  min_bytes[0][1] = cuda;
  min_bytes[1][0] = counted_cpu;
  min_bytes[1][1] = counted_cuda;
  is_open = open;
}
